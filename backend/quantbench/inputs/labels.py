"""Find the array of labels, and match labels that were written as text to a model's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from quantbench.errors import BadData, suggest
from quantbench.schema.assets import LABELS, DataSummary, LabelArray, ModelSummary
from quantbench.text import listed

# In the order of preference.
_LABEL_ARRAYS = (
    *("labels", "label", "label ids", "label id", "targets", "target", "class"),
    *("y", "y true", "y test", "y val"),
)
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d*)?(e[-+]?\d+)?\s*", re.IGNORECASE)
_MISSING = ("nan", "n/a", "#n/a", "null")
_NEARLY_ALL = 0.9
_TRUTHS = {"false": 0, "no": 0, "true": 1, "yes": 1}
_LIST_THEM = "List the model's class names, in the order of its outputs, as 'classes' in the spec."


def plain_name(name: str) -> str:
    """The same for 'Great_white shark ' and 'great white shark'."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    return " ".join(re.split(r"[\s_-]+", folded.removeprefix("# ")))  # as np.savetxt's header has


def named_like_labels(arrays: Collection[str]) -> list[str]:
    """The arrays that may stand in for a missing `labels`, the likeliest first."""
    if LABELS in arrays or len(arrays) < 2:
        return []
    return [name for usual in _LABEL_ARRAYS for name in arrays if plain_name(name) == usual]


def label_array(model: ModelSummary, data: DataSummary) -> LabelArray | None:
    """The array that stands in for `labels`: never one that feeds the model."""
    inputs = {each.name for each in model.inputs}
    spare = (each for each in data.label_arrays if inputs.isdisjoint([each.name, LABELS]))
    return next(spare, None)


def with_label_array(model: ModelSummary, data: DataSummary) -> DataSummary:
    """The summary as if the array that stands in for `labels` had that name."""
    if any(each.name == array.name for each in model.inputs for array in data.label_arrays):
        data = data.model_copy(update={"unnamed": False})  # so its arrays go by their names
    found = label_array(model, data)
    if found is None or any(array.name == LABELS for array in data.arrays):
        return data
    arrays = (
        x.model_copy(update={"name": LABELS}) if x.name == found.name else x for x in data.arrays
    )
    return data.model_copy(
        update={
            "arrays": tuple(arrays),
            "label_range": found.label_range,
            "label_names": found.label_names,
            "notes": (*data.notes, f"Labels are read from '{found.name}'."),
        }
    )


def class_numbers(
    labels: Sequence[str], classes: Sequence[str], class_count: int | None
) -> tuple[dict[str, int], list[str]]:
    """Give each label's class, and notes. A label that is missing does not count."""
    labels = [x for x in dict.fromkeys(labels) if x in classes or x.lower() not in _MISSING]
    numbers = {label: number for label in labels if (number := _whole(label)) is not None}
    by_name = _by_name(labels, classes, by_start=not numbers)
    if len(by_name) == len(labels):
        return by_name, []
    if len(numbers) == len(labels):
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
    if len(numbers) >= len(labels) / 2:
        odd = next(label for label in labels if label not in numbers)
        raise BadData(f"its labels are class numbers, but one is '{odd:.60}'.", "Correct it.")
    return _by_order(labels, class_count)


def numbers_by_name(labels: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    """For those labels that name exactly one of the classes."""
    return _by_name(labels, classes, by_start=False)


def label_range(numbers: Mapping[str, int]) -> tuple[int, int] | None:
    return (min(numbers.values()), max(numbers.values())) if numbers else None


def _number(label: str) -> float | None:
    return float(label.replace(",", ".")) if _NUMBER.fullmatch(label) else None


def _whole(label: str) -> int | None:
    """2 for '2', '2.0' and '2.000e+00' alike."""
    number = _number(label)
    return int(number) if number is not None and number.is_integer() and abs(number) < 1e9 else None


def _key(name: str) -> str:
    """The same for all spellings of one name, or of one number."""
    number = _number(name)
    return plain_name(name) if number is None or abs(number) >= 1e9 else repr(number + 0.0)


def _by_name(labels: Sequence[str], classes: Sequence[str], *, by_start: bool) -> dict[str, int]:
    """By a class's whole name, by one of its synonyms, or by its start, as 'pos' for 'POSITIVE'."""
    whole, synonyms, starts = (defaultdict[str, set[int]](set) for _ in range(3))
    for number, name in enumerate(classes):
        whole[_key(name)].add(number)
        for synonym in name.split(","):
            synonyms[_key(synonym)].add(number)
        starts[plain_name(name)[:3] if by_start and len(classes) <= 5 else ""].add(number)
    keys = {label: _key(label) or "?" for label in labels}
    exact = {name: {number} for number, name in enumerate(classes) if len(whole[_key(name)]) > 1}
    exact = {name: numbers for name, numbers in exact.items() if classes.count(name) == 1}
    found = {
        x: exact.get(x) or whole[key] or synonyms[key] or starts[key] for x, key in keys.items()
    }
    return {label: min(numbers) for label, numbers in found.items() if len(numbers) == 1}


def _by_order(labels: Sequence[str], class_count: int | None) -> tuple[dict[str, int], list[str]]:
    """Training code numbers classes in sorted order. How one is spelt must not move it."""
    spellings = {_key(label): label for label in sorted(labels)}
    are_numbers = all(_number(label) is not None for label in labels)
    names = sorted(spellings.values(), key=lambda x: (are_numbers and _number(x), x.casefold()))
    if class_count not in (None, len(names)):
        return {}, [
            f"The labels were not used: there are {len(names)} ({listed(names, 3)}) and the model "
            f"has {class_count} classes, so their order cannot be the class order. {_LIST_THEM}"
        ]
    places = {name: number for number, name in enumerate(names)}
    case = "" if are_numbers or names == sorted(names) else ", with capitals not put first,"
    return {label: places[spellings[_key(label)]] for label in labels}, [
        f"The labels match no class name of the model, so their sorted order "
        f"({listed(names, 3)}){case} was taken as the class order. If it is not: {_LIST_THEM}"
    ]
