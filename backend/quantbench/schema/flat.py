"""A result as one flat table, for a spreadsheet or a notebook."""

from quantbench.schema.result import Interval, Measurement, Result, VariantResult


def rows_of(result: Result) -> list[dict[str, object]]:
    return [_line(result, x, each) for x in result.variants for each in x.measurements]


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
