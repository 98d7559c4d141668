"""Choose the candidates worth building.

It evolves bare decisions, and XGBoost ranks them by their tile sizes alone. MetaSchedule's own
search lowers every candidate that it ranks, which costs more than building those that it picks.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from random import Random
from threading import Lock
from typing import NamedTuple

import numpy as np

from quantbench.schema.kernel_tuning import Decisions, KernelTrial
from quantbench_workers.arrays import Array
from quantbench_workers.kernel_tuning.sketch import Candidate, Sketch, family_of

_POPULATION, _GENERATIONS, _PARENTS = 256, 3, 12
_FEWEST_TO_LEARN_FROM, _MOST_TO_LEARN_FROM = 12, 2000
_BY_CHANCE = 0.15  # the share of candidates that ignore what has been learned
_OF_A_SIBLING, _MATURE = 0.3, 64
_TRIES = 2000  # after which a task with no new candidate has none left
_BOOSTING = {"max_depth": 6, "eta": 0.25, "min_child_weight": 0, "nthread": 1, "verbosity": 0}
_BOOSTING_ROUNDS = 40

_Rank = Callable[[Sequence[Decisions]], Sequence[float]]


class _Batch(NamedTuple):
    decisions: Decisions
    speed: float  # as a share of its task's best
    weight: float


class Search:
    """For all of a slice's tasks, since what suits one kernel often suits its siblings."""

    def __init__(
        self, trials: Iterable[KernelTrial], buckets: Collection[int], *, learns: bool
    ) -> None:
        self._buckets, self._learns = frozenset(buckets), learns
        self._trials: dict[str, list[KernelTrial]] = defaultdict(list)  # by task
        self._taken: set[str] = set()
        self._lock = Lock()
        for trial in trials:
            self.learn(trial)

    def learn(self, trial: KernelTrial) -> None:
        with self._lock:
            self._trials[trial.task].append(trial)
            self._taken.add(trial.key)

    def take(self, candidate: Candidate) -> bool:
        """Whether it is this slice's to try, and new. From now on it is not."""
        with self._lock:
            is_new = candidate.bucket in self._buckets and candidate.key not in self._taken
            if is_new:
                self._taken.add(candidate.key)
            return is_new

    def give_back(self, candidates: Iterable[Candidate]) -> None:
        """Those that were lost through no fault of their own."""
        with self._lock:
            self._taken -= {each.key for each in candidates}

    def has_untried(self, task: str, sketches: Sequence[Sketch], rng: Random) -> bool:
        """In any bucket."""
        return any(x.key not in self._taken for x in _at_random(task, sketches, rng))

    def candidates(self, task: str, sketches: Sequence[Sketch], rng: Random) -> Iterator[Candidate]:
        """The most promising first. Each is taken as it is given."""
        promising = self._evolved(task, sketches, rng) if self._learns else []
        return self._mixed(promising, _at_random(task, sketches, rng), rng)

    def _mixed(
        self, promising: list[Candidate], by_chance: Iterator[Candidate], rng: Random
    ) -> Iterator[Candidate]:
        for candidate in promising:
            if rng.random() < _BY_CHANCE:
                yield from islice(filter(self.take, by_chance), 1)
            if self.take(candidate):
                yield candidate
        yield from filter(self.take, by_chance)

    def _evolved(self, task: str, sketches: Sequence[Sketch], rng: Random) -> list[Candidate]:
        promise: dict[Candidate, float] = {}
        for sketch in sketches:
            known = self._batches(task, sketch)
            if len(known) < _FEWEST_TO_LEARN_FROM:
                continue
            rank = _ranking(known)
            best = sorted(known, key=lambda each: -each.speed * each.weight**0.1)[: 2 * _PARENTS]
            parents = [_fitted(sketch, each.decisions) for each in best]
            population = parents + [_any(sketch, rng) for _ in range(_POPULATION)]
            for _ in range(_GENERATIONS):
                population += (
                    _mutated(sketch, rng.choice(parents), rng) for _ in range(_POPULATION)
                )
                scored = dict(zip(population, rank(population), strict=True))
                promise |= {Candidate(task, sketch.name, x): score for x, score in scored.items()}
                parents = sorted(scored, key=lambda x: -scored[x])[:_PARENTS]
                population = list(parents)
        # The trees give many neighbours one score. A little noise spreads a batch over more kinds.
        return sorted(promise, key=lambda each: -promise[each] * rng.uniform(0.9, 1.1))

    def _batches(self, task: str, sketch: Sketch) -> list[_Batch]:
        with self._lock:
            by_task = {key: list(trials) for key, trials in self._trials.items()}
        batches = []
        for key in sorted(by_task, key=lambda key: key != task):
            best_ms = min((each.ms for each in by_task[key] if each.ms), default=0.0)
            # The best of a few trials may still be bad, so siblings count by how far they are.
            weight = 1.0 if key == task else _OF_A_SIBLING * min(len(by_task[key]) / _MATURE, 1)
            batches += [
                _Batch(each.decisions, best_ms / (each.ms or math.inf), weight)
                for each in reversed(by_task[key])
                if family_of(each.sketch) == family_of(sketch.name)
            ]
        return batches[:_MOST_TO_LEARN_FROM]


def _at_random(task: str, sketches: Sequence[Sketch], rng: Random) -> Iterator[Candidate]:
    for _ in range(_TRIES if sketches else 0):
        sketch = rng.choice(sketches)
        yield Candidate(task, sketch.name, _any(sketch, rng))


def _any(sketch: Sketch, rng: Random) -> Decisions:
    return tuple(knob.any_value(rng) for knob in sketch.knobs)


def _fitted(sketch: Sketch, decisions: Decisions) -> Decisions:
    return tuple(knob.fitted(each) for knob, each in zip(sketch.knobs, decisions, strict=True))


def _mutated(sketch: Sketch, decisions: Decisions, rng: Random) -> Decisions:
    changed = list(decisions)
    free = [place for place, knob in enumerate(sketch.knobs) if knob.size > 1]
    for place in rng.choices(free, k=rng.choice((1, 1, 2, 3))) if free else ():
        changed[place] = sketch.knobs[place].changed(changed[place], rng)
    return tuple(changed)


def _ranking(batches: Sequence[_Batch]) -> _Rank:
    import xgboost

    decisions, speeds, weights = zip(*batches, strict=True)
    known = xgboost.DMatrix(_features(decisions), speeds, weight=weights, nthread=1)
    trees = xgboost.train(_BOOSTING, known, _BOOSTING_ROUNDS)
    return lambda population: trees.inplace_predict(_features(population)).tolist()


def _features(population: Sequence[Decisions]) -> Array:
    """Each decision, and the size of each level's tile: along one loop, and along several."""
    knobs = [np.array(values, np.float32) for values in zip(*population, strict=True)]
    tiles = [np.log2(each) for each in knobs if each.shape[1] > 1]
    within = [each[:, ::-1].cumsum(axis=1) for each in tiles]
    depths = {each.shape[1] for each in tiles}
    across = [sum(x for x in within if x.shape[1] == depth) for depth in sorted(depths)]
    return np.hstack([*knobs, *within, *across, np.zeros((len(population), 1))])
