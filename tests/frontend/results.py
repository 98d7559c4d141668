"""Small made-up results, with round figures that a reader can check by eye."""

from datetime import UTC, datetime

from quantbench.schema.assets import ModelSummary, TensorInfo
from quantbench.schema.result import (
    EXACT_DB,
    DataUse,
    Interval,
    Latency,
    Limits,
    Measurement,
    Quality,
    Recommendation,
    Result,
    Target,
    VariantResult,
)
from quantbench.schema.samples import ChangeCount

CPU = Target(id="t1", runtime="onnxruntime-cpu", device="Test CPU", environment={"cores": 2})
NO_GPU = Target(id="t2", runtime="tensorrt", status="skipped", reason="No worker has a GPU.")


def changed(record, **changes):
    return record.model_copy(update=changes)


def within(value, below, above):
    return Interval(value=value, low=value - below, high=value + above)


def timed(name, ms, *, batch_size=1, threads=2, target=CPU):
    """One sample takes `ms`, and fp32 takes 10 ms. Intervals reach 10% down and 20% up."""
    latency, throughput, speedup = ms * batch_size, 1000 / ms, 10 / ms
    return Measurement(
        target=target.id,
        runtime=target.runtime,
        status="ok",
        file=f"variants/{name}.onnx",
        shapes={"input": (batch_size, 4)},
        batch_size=batch_size,
        threads=threads,
        concurrency=1,
        samples=100,
        latency_ms=Latency(p50=latency, p90=latency * 1.5, p95=None, p99=None),
        latency_interval_ms=within(latency, latency / 10, latency / 5),
        throughput=throughput,
        throughput_interval=within(throughput, throughput / 10, throughput / 5),
        speedup=within(speedup, speedup / 10, speedup / 5),
        verdict="faster" if speedup > 1.2 else "unsure",
    )


def untimed(reason, *, batch_size=1, target=CPU):
    return Measurement(
        target=target.id,
        runtime=target.runtime,
        status="skipped",
        reason=reason,
        batch_size=batch_size,
        threads=2,
        concurrency=1,
    )


def variant(name, ms, *, drop=0.0, batch_sizes=(1, 8), labels=True, classes=True):
    """fp32 is right 80% of the time."""
    exact = name == "fp32"
    quality = Quality(
        target=CPU.id, runtime=CPU.runtime, samples=500, sqnr_db=EXACT_DB if exact else 25.0
    )
    if classes:
        agreement = within(100, 0, 0) if exact else within(95, 2, 1)
        quality = changed(quality, agreement=agreement.value, agreement_interval=agreement)
    if labels:
        interval = within(0, 0, 0) if exact else within(drop, 1, 2)
        quality = changed(quality, metric="top1", value=80 - drop, drop=interval)
    return VariantResult(
        name=name,
        status="ok",
        file=f"variants/{name}.onnx",
        size_bytes=int(ms * 1_000_000),
        quality=(quality,),
        measurements=tuple(timed(name, ms, batch_size=size) for size in batch_sizes),
    )


def failed(name, reason):
    return VariantResult(name=name, status="failed", reason=reason)


def recommend(name, *, batch_size=1, confirmed=True):
    return Recommendation(
        variant=name,
        target=CPU.id,
        confirmed=confirmed,
        why=f"Use {name}: it is the fastest that keeps the accuracy.",
        batch_size=batch_size,
        threads=2,
        concurrency=1,
    )


def result(*variants, **changes):
    """A result that recommends the last of the variants that are `ok`."""
    usable = [variant.name for variant in variants if variant.status == "ok"]
    tensor = TensorInfo(name="input", dtype="float32", shape=("batch", 4))
    whole = Result(
        version="0.0",
        created_at=datetime(2026, 1, 2, 3, 4, tzinfo=UTC),
        model_name="tiny",
        model=ModelSummary(
            inputs=(tensor,),
            outputs=(tensor,),
            opset=17,
            operators={},
            parameters=16,
            size_bytes=64,
        ),
        data=DataUse(name="d", random=False, scored=500, calibration_name="c", calibrated=100),
        limits=Limits(max_drop=1.0, min_agreement=90.0, min_sqnr_db=20.0),
        spec={"sweep": {"batch_sizes": [1, 8]}},
        targets=(CPU,),
        variants=variants,
        recommendation=recommend(usable[-1]) if usable else None,
    )
    return changed(whole, **changes)


def typical(**kinds):
    """fp32 against an int8 that is twice as fast and loses half a point."""
    return result(variant("fp32", 10, **kinds), variant("int8", 5, drop=0.5, **kinds))


def on_two_runtimes():
    """With a price. The second runtime is a fifth slower, and the fastest variant is ruined."""
    other = changed(CPU, id="t2", runtime="openvino-cpu")

    def on_both(name, ms, drop, changes):
        own = variant(name, ms, drop=drop)
        count = ChangeCount(changed=changes, total=500, noun="prediction")
        quality = changed(own.quality[0], change_count=count)
        both = timed(name, ms), timed(name, 1.2 * ms, target=other)
        return changed(
            own,
            quality=(quality, changed(quality, target=other.id)),
            measurements=tuple(changed(x, load_ms=1200, peak_memory_bytes=8000**2) for x in both),
        )

    return result(
        on_both("fp32", 10, 0, 0),
        on_both("sparse-magnitude", 2, 77, 400),
        on_both("int8", 5, 0.5, 3),
        targets=(CPU, other),
        spec={"price_per_hour": 3.6},
    )
