"""An accelerator, as its driver describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from quantbench.schema.options.targets import DeviceKind


@dataclass(frozen=True)
class Card:
    kind: DeviceKind
    uuid: str
    pin: str  # what its vendor's variable takes to show a process only this card
    model: str
    driver: str | None = None
    memory_bytes: int | None = None
    capability: tuple[int, int] | None = None  # NVIDIA's compute capability

    @property
    def facts(self) -> dict[str, JsonValue]:
        return {"uuid": self.uuid, "driver": self.driver, "device_memory_bytes": self.memory_bytes}


class Gauges(NamedTuple):
    """A card at one moment. None where the driver does not tell."""

    clock_mhz: int | None = None
    throttled: tuple[str, ...] = ()
    processes: int | None = None
    memory_used_bytes: int | None = None


class Vendor(NamedTuple):
    variable: str  # the one that hides cards from a process
    cards: Callable[[], list[Card]]  # raises Unsupported, with what is missing
    gauges: Callable[[Card], Gauges]
    # The first of these that is set chooses again, among the cards that `variable` leaves.
    second_filters: tuple[str, ...] = ()
