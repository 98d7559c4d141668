"""A family of schedules for one kernel, as the search sees it: a row of knobs."""

import hashlib
import json
import math
from functools import cache
from random import Random
from typing import Literal, NamedTuple

from quantbench.record import Record
from quantbench.schema.kernel_tuning import BUCKETS, Decisions

Decision = tuple[int, ...]


class Knob(Record):
    """How to tile a loop of `size` steps, or which of `size` choices to take."""

    kind: Literal["tile", "choice"]
    size: int
    parts: int = 1
    most_innermost: int | None = None

    def any_value(self, rng: Random) -> Decision:
        if self.kind == "choice":
            return (rng.randrange(self.size),)
        innermost = rng.choice([x for x in _divisors(self.size) if self._allows(x)])
        factors = [1] * (self.parts - 1)
        for prime in _primes(self.size // innermost) if factors else ():
            factors[rng.randrange(len(factors))] *= prime
        return self.fitted((*factors, innermost))

    def changed(self, value: Decision, rng: Random) -> Decision:
        """A tile gives one of its factors to another."""
        givers = [place for place, factor in enumerate(value) if factor > 1]
        if self.kind == "choice" or self.parts == 1 or not givers:
            return self.any_value(rng)
        factors, giver = list(value), rng.choice(givers)
        taker = rng.choice([place for place in range(self.parts) if place != giver])
        moved = rng.choice(_divisors(value[giver])[1:])
        factors[giver], factors[taker] = value[giver] // moved, value[taker] * moved
        return self.fitted(tuple(factors))

    def fitted(self, value: Decision) -> Decision:
        """The valid value that is most like one, which may be another loop's."""
        if self.kind == "choice":
            return (min(value[0], self.size - 1),)
        left, inner = self.size, list[int]()
        for wanted in reversed(value[1:]):
            able = (x for x in _divisors(left) if inner or self._allows(x))
            inner.append(min(able, key=lambda factor: abs(math.log(factor / wanted))))
            left //= inner[-1]
        return (left, *reversed(inner))

    def _allows(self, innermost: int) -> bool:
        return innermost <= (self.most_innermost or innermost)


class Sketch(Record):
    name: str  # its family, a dash, and the hash of its steps
    knobs: tuple[Knob, ...]


class Candidate(NamedTuple):
    task: str
    sketch: str
    decisions: Decisions

    @property
    def key(self) -> str:
        return short_hash(self)

    @property
    def bucket(self) -> int:
        return int(self.key, 16) % BUCKETS


class Found(Record):
    """A call of a kernel."""

    task: str
    name: str
    flops: float


class Timed(Record):
    ms: float
    outputs: tuple[float, ...]  # a few
    dtype: str


def family_of(sketch: str) -> str:
    """Sketches of one family have the same knobs, for loops of any length."""
    return sketch.partition("-")[0]


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


@cache
def _primes(number: int) -> tuple[int, ...]:
    if number == 1:
        return ()
    return (least := _divisors(number)[1], *_primes(number // least))


@cache
def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
