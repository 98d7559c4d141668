"""A result as flat rows, for a data frame."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quantbench.schema.result import Interval, Measurement, Result, VariantResult


def row_of(result: "Result", variant: "VariantResult", timed: "Measurement") -> dict[str, object]:
    target, quality = result.target(timed.target), variant.quality_on(timed.target)
    has_fp16 = any(x.speedup_over_fp16 for each in result.variants for x in each.measurements)
    changes = quality.change_count if quality else None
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
        **(_with_bounds("speedup_over_fp16", timed.speedup_over_fp16) if has_fp16 else {}),
        **{x: getattr(quality, x, None) for x in ("samples", "metric", "value")},
        **_with_bounds("drop", quality.drop if quality else None),
        **{x: getattr(quality, x, None) for x in ("agreement", "sqnr_db")},
        "size_bytes": variant.size_bytes,
        "peak_memory_bytes": timed.peak_memory_bytes,
        **(_of_a_language_model(variant, timed) if timed.phase else {}),
        **(_of_energy(timed) if result.has_energy else {}),
        "load_ms": timed.load_ms,
        "changed": changes and changes.changed,
        "changed_of": changes and changes.total,
    }


def _of_energy(timed: "Measurement") -> dict[str, object]:
    energy = timed.energy
    return {
        **_with_bounds("joules", energy.joules if energy else None),
        "watts": energy.watts if energy else None,
    }


def _of_a_language_model(variant: "VariantResult", timed: "Measurement") -> dict[str, object]:
    quality = variant.quality_on(timed.target)
    intervals = quality.intervals if quality else {}
    return {
        "phase": timed.phase,
        "bits_per_weight": variant.bits_per_weight,
        **_with_bounds("kl", intervals.get("kl")),
        **_with_bounds("kl_p99", intervals.get("kl-p99")),
    }


def _with_bounds(name: str, interval: "Interval | None") -> dict[str, float | None]:
    columns = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
    return {column: getattr(interval, part, None) for column, part in columns.items()}
