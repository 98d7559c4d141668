"""Match labels that were written as text to the numbers of a model's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from quantbench.errors import BadData, suggest
from quantbench.text import listed

_NEARLY_ALL = 0.9
_TRUTHS = {"false": 0, "no": 0, "true": 1, "yes": 1}
_LIST_THEM = "List the model's class names, in the order of its outputs, as 'classes' in the spec."


def plain_name(name: str) -> str:
    """The same for 'Great_white shark ' and 'great white shark'."""
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).casefold().strip()))


def class_numbers(
    labels: Sequence[str], classes: Sequence[str], class_count: int | None
) -> tuple[dict[str, int], list[str]]:
    """Give each label's class, and notes. A label that is missing does not count."""
    labels = [x for x in labels if x in classes or x.lower() not in ("nan", "n/a", "#n/a", "null")]
    whole = {x: re.fullmatch(r"\s*([-+]?\d{1,9})([.,]0*)?\s*", x) for x in labels}
    by_name = _by_name(labels, classes, by_start=not any(whole.values()))
    if len(by_name) == len(labels):
        return by_name, []
    if all(whole.values()):
        numbers = {label: int(found[1]) for label, found in whole.items() if found}
        if class_count == 2 and set(numbers.values()) == {-1, 1}:
            numbers = {label: max(number, 0) for label, number in numbers.items()}
        return numbers, []
    if unmatched := [label for label in labels if label not in by_name and by_name]:
        if len(by_name) < _NEARLY_ALL * len(labels):
            raise BadData(
                f"its label '{unmatched[0]:.60}' is none of the model's classes.",
                suggest(unmatched[0], classes),
            )
        return by_name, [f"These labels name no one class, and do not count: {listed(unmatched)}."]
    if class_count == 2 and all(plain_name(label) in _TRUTHS for label in labels):
        return {label: _TRUTHS[plain_name(label)] for label in labels}, []
    if any(whole.values()) and sum(map(bool, whole.values())) >= len(labels) / 2:
        odd = next(label for label, found in whole.items() if not found)
        raise BadData(f"its labels are class numbers, but one is '{odd:.60}'.", "Correct it.")
    return _by_order(labels, class_count)


def label_range(numbers: Mapping[str, int]) -> tuple[int, int] | None:
    return (min(numbers.values()), max(numbers.values())) if numbers else None


def _by_name(labels: Sequence[str], classes: Sequence[str], *, by_start: bool) -> dict[str, int]:
    """By a class's whole name, by one of its synonyms, or by its start, as 'pos' for 'POSITIVE'."""
    whole, synonyms, starts = (defaultdict[str, set[int]](set) for _ in range(3))
    for number, name in enumerate(classes):
        whole[plain_name(name)].add(number)
        for synonym in name.split(","):
            synonyms[plain_name(synonym)].add(number)
        starts[plain_name(name)[:3] if by_start and len(classes) <= 5 else ""].add(number)
    keys = {label: plain_name(label) or "?" for label in labels}
    exact = {
        name: {number} for number, name in enumerate(classes) if len(whole[plain_name(name)]) > 1
    }
    exact = {name: numbers for name, numbers in exact.items() if classes.count(name) == 1}
    found = {
        x: exact.get(x) or whole[key] or synonyms[key] or starts[key] for x, key in keys.items()
    }
    return {label: min(numbers) for label, numbers in found.items() if len(numbers) == 1}


def _by_order(labels: Sequence[str], class_count: int | None) -> tuple[dict[str, int], list[str]]:
    """Training code numbers class folders in sorted order."""
    spellings = {plain_name(label): label for label in sorted(labels, reverse=True)}
    names = sorted(spellings.values())
    if class_count not in (None, len(names)):
        return {}, [
            f"The labels were not used: there are {len(names)} ({listed(names, 3)}) and the model "
            f"has {class_count} classes, so their order cannot be the class order. {_LIST_THEM}"
        ]
    places = {name: number for number, name in enumerate(names)}
    return {label: places[spellings[plain_name(label)]] for label in labels}, [
        f"The labels match no class name of the model, so their sorted order "
        f"({listed(names, 3)}) was taken as the class order. If it is not: {_LIST_THEM}"
    ]
