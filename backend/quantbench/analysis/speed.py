"""Latency, throughput and speed-up from raw timings.

Calls within a round are not independent, and neither are rounds within a load. So every interval
comes from resampling whole loads, and whole rounds within them.
"""

from collections.abc import Sequence

import numpy as np

from quantbench.analysis.energy import energy_of
from quantbench.schema.evidence import Series
from quantbench.schema.result import Interval, Latency, Measurement, Verdict

# With fewer calls, even the slowest one is no safe bound on the percentile.
FEWEST_CALLS = {90: 64, 95: 130, 99: 662}
REAL_DIFFERENCE = 0.02
SAME_WITHIN = 0.05
WORTHWHILE_SPEEDUP = 1.1
_WIDEST = 4
_RESAMPLES = 2000
_AT_ONCE = 200  # which bounds the memory

ByLoad = Sequence[Sequence[float]]  # one figure for each round of each load


def measurement_of(
    series: Series, baseline: Series | None, target: str, runtime: str, file: str | None
) -> Measurement:
    """`baseline` is fp32's series from the same rounds."""
    measurement = Measurement(
        target=target,
        runtime=runtime,
        status=series.status,
        reason=series.reason,
        file=file,
        shapes=series.shapes,
        output_shapes=series.output_shapes,
        inferred_shapes=series.inferred_shapes,
        **dict(series.point),
    )
    if series.status != "ok":
        return measurement
    calls = [call for load in series.loads for turn in load for call in turn.calls_ms]
    latency = latency_of(calls)
    spread = median_interval(round_medians(series))
    rates = [[turn.calls_per_second for turn in load] for load in series.loads]
    if series.point.phase:  # it has one caller, and too few calls in a turn for their mean
        rates = [[1e3 / ms for ms in load] for load in round_medians(series)]
    throughput = median_interval([[x * series.point.units_a_call for x in load] for load in rates])
    speedup = speedup_of(series, baseline) if baseline and baseline.status == "ok" else None
    figures = {
        "samples": len(calls),
        "latency_ms": latency,
        "latency_interval_ms": Interval(
            value=latency.p50,
            low=latency.p50 * (spread.low / spread.value),
            high=latency.p50 * (spread.high / spread.value),
        ),
        "throughput": throughput.value,
        "throughput_interval": throughput,
        "speedup": speedup,
        "verdict": verdict_of(speedup) if speedup else None,
        "load_ms": series.load_ms,
        "first_call_ms": series.first_call_ms,
        "peak_memory_bytes": series.peak_memory_bytes,
        "noise": series.noise,
        "transfers_ms": series.transfers_ms,
        "device_state": series.device_state,
        "energy": energy_of(series),
        "observed": series.observed,
        "raw_ms": tuple(tuple(turn.calls_ms for turn in load) for load in series.loads),
    }
    return measurement.model_copy(update=figures)


def latency_of(calls_ms: Sequence[float]) -> Latency:
    tail = {
        f"p{percent}": float(np.percentile(calls_ms, percent)) if len(calls_ms) >= fewest else None
        for percent, fewest in FEWEST_CALLS.items()
    }
    return Latency(p50=float(np.median(calls_ms)), **tail)


def round_medians(series: Series) -> list[list[float]]:
    return [[float(np.median(turn.calls_ms)) for turn in load] for load in series.loads]


def speedup_of(series: Series, baseline: Series) -> Interval:
    """The median, over rounds, of fp32's time divided by the variant's in that same round."""
    loads = zip(round_medians(baseline), round_medians(series), strict=True)
    return median_interval([np.divide(theirs, ours).tolist() for theirs, ours in loads])


def verdict_of(speedup: Interval) -> Verdict:
    if speedup.low > 1 + REAL_DIFFERENCE:
        return "faster"
    if speedup.high < 1 - REAL_DIFFERENCE:
        return "slower"
    if speedup.low >= 1 - SAME_WITHIN and speedup.high <= 1 + SAME_WITHIN:
        return "same"
    return "unsure"


def is_unsettled(speedup: Interval) -> bool:
    """Whether its estimate promises a gain that its interval does not prove."""
    return speedup.value >= WORTHWHILE_SPEEDUP and verdict_of(speedup) != "faster"


def is_too_wide(interval: Interval) -> bool:
    """For its estimate to be worth quoting."""
    return interval.high > _WIDEST * interval.low


def relative_margin(interval: Interval) -> float:
    """How far the interval reaches from its estimate, as a share of that."""
    return max(interval.high - interval.value, interval.value - interval.low) / interval.value


def median_interval(loads: ByLoad) -> Interval:
    """The wider of two: resampling a few loads never leaves their range, and is too sure."""
    from scipy.special import stdtrit  # late, since showing a result needs no scipy

    resampled = _resampled(loads)
    if len(loads) == 1:
        return resampled
    by_load = np.log([np.median(load) for load in loads])
    error = by_load.std(ddof=1) / np.sqrt(len(loads))
    reach = float(np.exp(stdtrit(len(loads) - 1, 0.975) * error))  # Student's t
    value = resampled.value
    return Interval(
        value=value, low=min(resampled.low, value / reach), high=max(resampled.high, value * reach)
    )


def _resampled(loads: ByLoad) -> Interval:
    rng = np.random.default_rng(0)  # the same timings always give the same result
    values = np.concatenate(loads)
    sizes = np.array([len(load) for load in loads])
    starts = np.cumsum(sizes) - sizes
    medians = []
    for _ in range(_RESAMPLES // _AT_ONCE):
        picked = rng.integers(len(loads), size=(_AT_ONCE, len(loads), 1))
        rounds = rng.integers(sizes[picked], size=(_AT_ONCE, len(loads), round(sizes.mean())))
        medians.append(np.median(values[starts[picked] + rounds], axis=(1, 2)))
    low, high = np.percentile(medians, [2.5, 97.5])
    value = float(np.median(values))
    return Interval(value=value, low=min(low, value), high=max(high, value))
