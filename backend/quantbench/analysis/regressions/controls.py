"""A variant's time beside its controls', from the rounds that other work left alone.

A thread that waits for a core holds up a call by whole time slices, and by chance. Such rounds
can show a file as three times as slow as its own copy, so interleaving does not save them.
The system's counters pick the calm rounds, never the timings.
"""

from collections.abc import Sequence

import numpy as np

from quantbench.analysis.speed import median_interval, round_medians, speedup_of
from quantbench.schema.evidence import Series
from quantbench.schema.result import Noise

_MOST_LOST = 0.1  # of a turn: the median of its calls does not feel that much
_BUSY_CORES = 0.25
_FEWEST_ROUNDS = 3


def beside_controls(
    series: Series, references: Sequence[Series], earlier_files: Sequence[Series]
) -> dict[str, object]:
    """The fields of a Measurement that only a schedule's run has."""
    found = {"reference": beside(series, references), "earlier": beside(series, earlier_files)}
    if not (controls := {name: each for name, each in found.items() if each}):
        return {}
    figures: dict[str, object] = {"calm_loads": 0}
    rounds = _calm_rounds([series, *controls.values()])
    if sum(map(len, rounds)) >= _FEWEST_ROUNDS:
        series = _only(series, rounds)
        controls = {name: _only(each, rounds) for name, each in controls.items()}
        figures = {
            "calm_loads": len(series.loads),
            "calm_ms": median_interval(round_medians(series)),
        }
    if earlier := controls.get("earlier"):
        figures["earlier_ms"] = median_interval(round_medians(earlier))
    return figures | {f"over_{name}": speedup_of(each, series) for name, each in controls.items()}


def is_disturbed(noise: Noise) -> bool:
    """Of a whole measurement that had no controls."""
    return noise.stolen + noise.waiting * (noise.other_cores >= _BUSY_CORES) > _MOST_LOST


def beside(series: Series, controls: Sequence[Series]) -> Series | None:
    alike = (each for each in controls if each.point == series.point)
    return next((each for each in alike if each.status == series.status == "ok"), None)


def _calm_rounds(side_by_side: Sequence[Series]) -> list[list[int]]:
    """For each load, the rounds in which none of them was disturbed."""
    loads = zip(*map(_lost, side_by_side), strict=True)
    return [np.flatnonzero(np.max(load, axis=0) <= _MOST_LOST).tolist() for load in loads]


def _lost(series: Series) -> list[list[float]]:
    """The share of each turn. With more threads than cores, some waiting is their own doing."""
    is_alone = series.noise is not None and series.noise.other_cores < _BUSY_CORES
    own = min(turn.noise.waiting for load in series.loads for turn in load) if is_alone else 0
    return [[x.noise.waiting - own + x.noise.stolen for x in load] for load in series.loads]


def _only(series: Series, rounds: Sequence[Sequence[int]]) -> Series:
    loads = zip(series.loads, rounds, strict=True)
    kept = tuple(tuple(load[index] for index in indices) for load, indices in loads if indices)
    return series.model_copy(update={"loads": kept})
