"""Whether fp32 itself passes the labels, and which numbering of them it would pass."""

from collections import Counter
from collections.abc import Callable

Confusion = Counter[tuple[int, int]]  # by label and fp32's answer

_NEAR_CHANCE = 0.15  # of the way from guessing to being always right
_TELLING_GAIN, _FEWEST_GAINED = 0.1, 5
_SAMPLES_A_LABEL = 4  # with fewer, some permutation fits any answers
_MOST_SWAPS_NAMED = 5


def why_labels_fail(confusion: Confusion, classes: int) -> str | None:
    classes = classes or max(len({label for label, _ in confusion}), 2)
    share, chance = _right(confusion, lambda label: label) / confusion.total(), 1 / classes
    if share >= chance + _NEAR_CHANCE * (1 - chance):
        return None
    return f"fp32 scores {share:.1%}, near chance ({chance:.1%}) or below it"


def better_numbering(confusion: Confusion, name: Callable[[int], str]) -> str | None:
    total, shifts = confusion.total(), Counter[int]()
    for (label, answer), count in confusion.items():
        shifts[answer - label] += count
    [(shift, shifted)] = shifts.most_common(1)
    mapping: dict[int, int] = {}
    for (label, answer), _ in confusion.most_common():
        if label not in mapping and answer not in mapping.values():
            mapping[label] = answer
    permuted = _right(confusion, lambda label: mapping.get(label, -1))
    if total < _SAMPLES_A_LABEL * len({label for label, _ in confusion}):
        permuted = 0
    best = max(shifted, permuted)
    if best - shifts[0] < max(_TELLING_GAIN * total, _FEWEST_GAINED) or 4 * best < 3 * total:
        return None
    if shifted >= 0.95 * permuted:
        return f"labels {'+' if shift > 0 else '-'} {abs(shift)} would give {shifted / total:.0%}"
    moves = [f"{name(label)} as {name(to)}" for label, to in sorted(mapping.items()) if label != to]
    more = " and so on" if len(moves) > _MOST_SWAPS_NAMED else ""
    return f"reading {', '.join(moves[:_MOST_SWAPS_NAMED])}{more} would give {permuted / total:.0%}"


def _right(confusion: Confusion, renumber: Callable[[int], int]) -> int:
    return sum(count for (label, answer), count in confusion.items() if renumber(label) == answer)
