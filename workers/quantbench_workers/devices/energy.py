"""Counters of the energy that a device has drawn: NVML's for a card, RAPL's for the processor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from quantbench.schema.result import EnergySource
from quantbench_workers.devices import nvidia
from quantbench_workers.devices.card import Card

_POWERCAP = Path("/sys/class/powercap")

Reading = tuple[int | None, ...]  # of each counter


class Counter(NamedTuple):
    microjoules: Callable[[], int | None]  # None if it cannot be read
    wraps_at: int | None = None


@dataclass(frozen=True)
class Meter:
    source: EnergySource
    counters: tuple[Counter, ...]
    lag_seconds: float  # how old a reading may be
    stretch_seconds: float  # between two readings: long enough for the lag to matter little

    def read(self) -> Reading:
        return tuple(counter.microjoules() for counter in self.counters)

    def joules_between(self, earlier: Reading, later: Reading) -> float | None:
        """None unless every counter went on. A virtual machine's may stand still."""
        total = 0
        for counter, start, end in zip(self.counters, earlier, later, strict=True):
            if start is None or end is None:
                return None
            drawn = (end - start) % counter.wraps_at if counter.wraps_at else end - start
            if drawn <= 0:
                return None
            total += drawn
        return total / 1e6


def meter_for(cards: Sequence[Card]) -> Meter | None:
    """Of all these cards or, with none, of the processor. None unless all of that can be read."""
    if not cards:
        meter = Meter("rapl", _packages(), lag_seconds=0.001, stretch_seconds=0.1)
    elif cards[0].kind == "cuda":
        counters = tuple(Counter(partial(nvidia.microjoules, card)) for card in cards)
        meter = Meter("nvml", counters, lag_seconds=0.1, stretch_seconds=0.5)
    else:
        return None
    return meter if meter.counters and None not in meter.read() else None


def _packages() -> tuple[Counter, ...]:
    """The other zones are parts of a package, memory, or the whole platform. AMD's are here too."""
    try:
        return tuple(
            Counter(partial(_number, zone / "energy_uj"), _number(zone / "max_energy_range_uj"))
            for zone in sorted(_POWERCAP.glob("intel-rapl:*"))
            if (zone / "name").read_text().startswith("package")
        )
    except OSError:
        return ()


def _number(path: Path) -> int | None:
    try:
        return int(path.read_text())
    except (OSError, ValueError):  # since Linux 5.10, only root may read a counter
        return None
