"""A result as CSV: one line for each variant on each target at each point of the sweep."""

import csv
import io

from quantbench.result import Interval, Measurement, Result, VariantResult

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_csv(result: Result) -> str:
    lines = [_line(result, x, each) for x in result.variants for each in x.measurements]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(lines[0] if lines else ())
    writer.writerows(map(_as_text, line.values()) for line in lines)
    return text.getvalue()


def _line(result: Result, variant: VariantResult, timed: Measurement) -> dict[str, object]:
    target, quality = result.target(timed.target), variant.quality_on(timed.target)
    percentiles = ("p50", "p90", "p95", "p99")
    return {
        "model": result.model_name,
        "variant": variant.name,
        "target": target.label,
        "device": target.device,
        "batch_size": timed.batch_size,
        "axes": " ".join(f"{name}={size}" for name, size in timed.axes.items()),
        "threads": timed.threads,
        "concurrency": timed.concurrency,
        "status": timed.status,
        "reason": timed.reason,
        **{f"{each}_ms": getattr(timed.latency_ms, each, None) for each in percentiles},
        "throughput": timed.throughput,
        **_with_bounds("speedup", timed.speedup),
        "verdict": timed.verdict,
        **{x: getattr(quality, x, None) for x in ("samples", "metric", "value")},
        **_with_bounds("drop", quality.drop if quality else None),
        **{x: getattr(quality, x, None) for x in ("agreement", "sqnr_db")},
        "size_bytes": variant.size_bytes,
        "peak_memory_bytes": timed.peak_memory_bytes,
    }


def _with_bounds(name: str, interval: Interval | None) -> dict[str, float | None]:
    columns = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
    return {column: getattr(interval, part, None) for column, part in columns.items()}


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that starts as a formula does."""
    is_risky = isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA)
    return f"'{value}" if is_risky else value
