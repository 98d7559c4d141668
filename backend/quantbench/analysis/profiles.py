"""Arithmetic on profiles."""

from collections.abc import Sequence
from typing import NamedTuple

from quantbench.schema.result import LayerTime, Measurement, Profile

GOOD_SPEEDUP = 1.25  # a variant that gains this much is not asked why it gains no more
_CLEARLY_SLOWER = 1.1


class Slowdown(NamedTuple):
    before: LayerTime
    after: LayerTime

    @property
    def ms(self) -> float:
        return self.after.ms - self.before.ms


def scaled(profile: Profile, total_ms: float) -> Profile:
    """A profiler slows the calls and runs at another moment, so only its shares are trusted."""
    factor = total_ms / profile.ms
    layers = []
    for layer in profile.layers:
        kernels = (each.model_copy(update={"ms": each.ms * factor}) for each in layer.kernels)
        layers.append(layer.model_copy(update={"kernels": tuple(kernels)}))
    return profile.model_copy(update={"layers": tuple(layers)})


def slower_layers(before: Profile, after: Profile) -> list[Slowdown]:
    """Layers that take clearly longer than before, conversions included. The worst comes first."""
    earlier = {layer.layer: layer for layer in before.layers}
    pairs = (Slowdown(earlier[each.layer], each) for each in after.layers if each.layer in earlier)
    slower = (pair for pair in pairs if pair.after.ms > _CLEARLY_SLOWER * pair.before.ms)
    return sorted(slower, key=lambda pair: -pair.ms)


def worth_explaining(measurements: Sequence[Measurement]) -> Measurement | None:
    """Of a variant's measurements on a target, the first that is not faster, or else the first."""
    timed = [each for each in measurements if each.status == "ok"]
    not_faster = [each for each in timed if each.speedup and each.verdict != "faster"]
    poor = [each for each in not_faster if each.speedup and each.speedup.value < GOOD_SPEEDUP]
    return next(iter(poor or not_faster or timed), None)
