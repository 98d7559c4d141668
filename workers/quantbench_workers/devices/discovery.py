"""The accelerators that this process may use, and how a process is pinned to some of them."""

import os
from collections.abc import Sequence
from contextlib import suppress

from quantbench.errors import BadInput, Unsupported, suggest
from quantbench.schema.options.targets import DeviceKind
from quantbench_workers.devices.amd import AMD
from quantbench_workers.devices.card import Card as Card
from quantbench_workers.devices.card import Gauges as Gauges
from quantbench_workers.devices.card import Vendor
from quantbench_workers.devices.gaudi import GAUDI
from quantbench_workers.devices.nvidia import NVIDIA

VENDORS: dict[DeviceKind, Vendor] = {"cuda": NVIDIA, "rocm": AMD, "hpu": GAUDI}
_OWN_KIND = "QUANTBENCH_PINNED_KIND"  # no setting: it only passes from a process to its children


def cards_of(*kinds: DeviceKind) -> list[Card]:
    """The visible ones of the first kind that has any. Raises Unsupported if none has."""
    failures = []
    for kind in kinds:
        try:
            return _visible(VENDORS[kind])
        except Unsupported as error:
            failures.append(error)
    raise failures[0]


def every_card() -> dict[str, Card]:
    """By names such as cuda:0, which count the visible cards in the driver's order."""
    found: dict[str, Card] = {}
    for kind in VENDORS:
        with suppress(Unsupported):
            found |= {f"{kind}:{number}": card for number, card in enumerate(cards_of(kind))}
    return found


def own_cards() -> list[Card]:
    """Those that this process was pinned to."""
    kind = next((each for each in VENDORS if each == os.environ.get(_OWN_KIND)), None)
    return cards_of(kind) if kind else []


def gauges_of(card: Card) -> Gauges:
    return VENDORS[card.kind].gauges(card)


def pins(cards: Sequence[Card]) -> dict[str, str]:
    """The environment in which a new process sees only these cards."""
    if not cards:
        return {}
    vendor = VENDORS[kind := cards[0].kind]
    pinned = {vendor.variable: ",".join(card.pin for card in cards), _OWN_KIND: kind}
    if vendor.second_filters:  # an inherited one would count among these few, so let them all pass
        pinned[vendor.second_filters[0]] = ",".join(map(str, range(len(cards))))
    return pinned


def pin_to(device: str) -> tuple[str, DeviceKind]:
    """Pin this process and its children, before any library loads. Give the name and the kind.

    `device` is "cpu", or names or UUIDs of cards with commas between them.
    """
    wanted = [each.strip().lower() for each in device.split(",")]
    if wanted == ["cpu"]:
        return "cpu", "cpu"
    present = every_card()
    names = {alias.lower(): x for x, card in present.items() for alias in (x, card.uuid)}
    chosen = [names.get(f"{each}:0" if each in VENDORS else each) for each in wanted]
    cards = {name: present[name] for name in chosen if name}
    if None in chosen:
        absent = wanted[chosen.index(None)]
        raise BadInput(
            f"There is no device '{absent}' here.",
            f"{suggest(absent, ['cpu', *present])} 'quantbench doctor' says what is missing.",
        )
    if len(kinds := {card.kind for card in cards.values()}) > 1:
        raise BadInput(f"'{device}' mixes kinds of device.", "Start a worker for each kind.")
    os.environ.update(pins(list(cards.values())))
    return ",".join(cards), kinds.pop()


def _visible(vendor: Vendor) -> list[Card]:
    cards = vendor.cards()
    if not cards:
        raise Unsupported("The driver lists no device.", "Check that the device is passed through.")
    cards = _named_in(vendor.variable, cards, counts=vendor is not GAUDI)
    second = next((name for name in vendor.second_filters if name in os.environ), None)
    return _named_in(second, cards, counts=True) if second else cards


def _named_in(variable: str, cards: list[Card], *, counts: bool) -> list[Card]:
    """If it `counts`, a number is a place among the cards."""
    if (listed := os.environ.get(variable)) in (None, "all"):
        return cards
    by_place = {str(place): card for place, card in enumerate(cards)} if counts else {}
    visible = []
    for entry in filter(None, map(str.strip, str(listed).split(","))):
        # CUDA takes the start of a UUID as well.
        named = (x for x in cards if x.pin == entry or ("-" in entry and x.pin.startswith(entry)))
        if card := by_place.get(entry) or next(named, None):
            visible.append(card)
    if not visible:
        raise Unsupported(
            f"{variable} is '{listed}', which names no whole device.", "Change or unset it."
        )
    return visible
