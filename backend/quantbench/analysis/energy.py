"""Joules for each sample or token, from readings of a counter."""

import math
import statistics
from collections.abc import Sequence

from quantbench.schema.evidence import Series, Stretch
from quantbench.schema.result import Energy, Interval


def energy_of(series: Series) -> Energy | None:
    """Totals and no medians: a counter moves in steps, and what one stretch misses the next has."""
    from scipy.special import stdtrit  # late, since showing a result needs no scipy

    if not (metered := series.metered):
        return None
    loads = metered.loads
    stretches = [each for load in loads for each in load]
    seconds = sum(each.seconds for each in stretches)
    independent = loads if len(loads) > 1 else [(each,) for each in stretches]
    logs = [math.log(_joules_a_call(each)) for each in independent]
    spread = stdtrit(len(logs) - 1, 0.975) * statistics.stdev(logs) / math.sqrt(len(logs))
    # Loads may agree by chance, and each still be off by as much as one step of the counter.
    lag = metered.lag_seconds * math.sqrt(len(loads)) / seconds
    value, reach = _joules_a_call(stretches) / series.point.units_a_call, math.exp(max(spread, lag))
    return Energy(
        joules=Interval(value=value, low=value / reach, high=value * reach),
        watts=sum(each.joules for each in stretches) / seconds,
        source=metered.source,
    )


def _joules_a_call(stretches: Sequence[Stretch]) -> float:
    return sum(each.joules for each in stretches) / sum(each.calls for each in stretches)
