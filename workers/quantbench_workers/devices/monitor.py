"""Follow a card while one variant is timed on it."""

import time

from quantbench.schema.result import DeviceState
from quantbench_workers.devices.discovery import Card, Gauges, gauges_of

_SECONDS_BETWEEN_READINGS = 0.5  # some drivers take a tenth of a second to answer


class CardMonitor:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._readings: list[Gauges] = []
        self._added: list[int] = []
        self._used_before: int | None = None
        self._due = 0.0

    def before_loading(self) -> None:
        self._used_before = gauges_of(self._card).memory_used_bytes

    def after_warming_up(self) -> None:
        """Variants are loaded one at a time, so the difference is this one's."""
        used = gauges_of(self._card).memory_used_bytes
        if used is not None and self._used_before is not None:
            self._added.append(max(used - self._used_before, 0))

    def after_a_turn(self) -> None:
        if time.monotonic() >= self._due:
            self._readings.append(gauges_of(self._card))
            self._due = time.monotonic() + _SECONDS_BETWEEN_READINGS

    def state(self, other_processes: int | None) -> DeviceState:
        clocks = [each.clock_mhz for each in self._readings if each.clock_mhz]
        return DeviceState(
            lowest_clock_mhz=min(clocks, default=None),
            highest_clock_mhz=max(clocks, default=None),
            throttled=tuple(sorted({why for each in self._readings for why in each.throttled})),
            other_processes=other_processes,
            memory_bytes=min(self._added, default=None),
        )
