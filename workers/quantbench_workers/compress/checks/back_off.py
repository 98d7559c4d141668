"""The self-check of a step: try its result, and back off where it ruins the output."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from quantbench_workers.compress.checks.fidelity import Fidelity
from quantbench_workers.compress.checks.sensitivity import FINDING, culprits
from quantbench_workers.compress.draft import Draft
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.layers import Layer
from quantbench_workers.process import progress

GOOD_DB = 27.0  # from here on, nothing is worth giving up speed for
_RUINED_DB = 20.0  # below this, nearly anything is
_DOMINANT_DB = 6.0  # between the two, a layer must cause a quarter of the noise
_TRIFLING_DB = 20.0  # and even below them, a hundredth
_OWN_NOISE_DB = 3.0  # a step must at least double the noise of the unchanged model to be blamed
_CALLS_FOR_A_TRIAL = 8

_FEWEST_SAMPLES, _MOST_SAMPLES = 64, 512
_SAMPLES_TIMES_WEIGHTS = 2**29

_MOST_TRIALS = 256
_FOR_SEARCHING = 0.8
_LEAST_SECONDS = 120
_TIMES_THE_FIRST_CHECK = 32  # so that a large model has time for enough trials

Sqnr = Callable[[Draft], float]
# From a Draft, one in which the step has changed only the named parts.
Only = Callable[[Draft, Sequence[str]], Draft]
# From a Draft, a part of it and that part's SQNR alone, a Draft that spares it, if there is one.
Spare = Callable[[Draft, str, float, Sqnr], Draft | None]


@dataclass(frozen=True)
class BackedOff:
    draft: Draft
    sqnr_db: float
    spared: dict[str, float]  # part: the output's SQNR with it alone changed
    notes: tuple[str, ...]


def to_check_on(samples: Samples, layers: Sequence[Layer], seed: int) -> Samples:
    """Damage often shows in a few samples only, so take as many as the model's size allows."""
    affordable = _SAMPLES_TIMES_WEIGHTS // max(sum(layer.size for layer in layers), 1)
    return samples.at_most(min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES), seed)


def back_off(
    draft: Draft,
    parts: Sequence[str],
    only: Only,
    spare: Spare,
    fidelity: Fidelity,
    good_db: float = GOOD_DB,
) -> BackedOff:
    """`parts` are the layers or nodes that the step has changed, in running order."""
    progress.report("Checking the result")
    check = _Check(draft, fidelity, good_db)
    while check.sqnr_db < good_db and check.may_try(_FOR_SEARCHING):
        if not check.mend_worst_calls([x for x in parts if x not in check.spared], only, spare):
            break
    notes = [f"It reached {check.sqnr_db:.1f} dB on {fidelity.count} samples."]
    if check.sqnr_db < good_db and not check.may_try(_FOR_SEARCHING):
        notes.append("The self-check used up its budget, so it may have missed a fragile layer.")
    return BackedOff(check.draft, check.sqnr_db, check.spared, tuple(notes))


class _Check:
    def __init__(self, draft: Draft, fidelity: Fidelity, good_db: float) -> None:
        self._fidelity, self._good_db, started = fidelity, good_db, time.monotonic()
        self.spared: dict[str, float] = {}
        self._trials, self._calls = 0, list[int]()
        self._adopt(draft)
        first = time.monotonic() - started
        self._started, self._seconds = started, max(_TIMES_THE_FIRST_CHECK * first, _LEAST_SECONDS)
        self._affordable = self._seconds / first * max(len(self._outputs) / _CALLS_FOR_A_TRIAL, 1)

    def may_try(self, share: float = 1) -> bool:
        """Whether less than this share of the budget is spent."""
        seconds = time.monotonic() - self._started
        return max(self._trials / _MOST_TRIALS, seconds / self._seconds) < share

    def mend_worst_calls(self, parts: Sequence[str], only: Only, spare: Spare) -> bool:
        """Tell whether they were mended. If so, other calls may suffer from other parts."""
        self._calls = self._fidelity.worst_calls(self._outputs, _CALLS_FOR_A_TRIAL)
        start, level = self.draft, self._fidelity.on(self._calls, self._outputs)
        if not parts or self._trial(only(start, [])) < level + _OWN_NOISE_DB:
            return False

        def matters(alone: float) -> bool:
            return alone < level + (_DOMINANT_DB if self.sqnr_db >= _RUINED_DB else _TRIFLING_DB)

        # The search stops early enough to leave room for sparing what it has found.
        may_search = partial(self.may_try, _FOR_SEARCHING)
        found = culprits(
            parts,
            lambda names: self._trial(only(start, names)),
            matters,
            may_search,
            self._affordable,
        )
        for name, alone in found:
            if milder := spare(self.draft, name, alone, self._trial):
                self._adopt(milder)
                self.spared[name], level = alone, self._fidelity.on(self._calls, self._outputs)
            if self.sqnr_db >= self._good_db or level >= self._good_db + _DOMINANT_DB:
                return self.draft is not start
            if not self.may_try():
                break
        return False

    def _adopt(self, draft: Draft) -> None:
        self._trials += 1
        self.draft, self._outputs = draft, self._fidelity.run(draft)
        self.sqnr_db = self._fidelity.overall(self._outputs)

    def _trial(self, draft: Draft) -> float:
        self._trials += 1
        progress.report(FINDING, self._trials)
        return self._fidelity.on(self._calls, self._fidelity.run(draft, self._calls))
