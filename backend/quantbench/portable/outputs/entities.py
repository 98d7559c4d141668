"""A token classifier's scores as a tag for each word, and those as entities."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from quantbench.portable.plans import OUTSIDE, PREFIXED
from quantbench.portable.types import Array

Place = tuple[int, int]  # of a token: its call, and its place in that


class Entity(NamedTuple):
    start: int  # words, from 0
    stop: int
    type: str


def entities_in(tags: Sequence[str], *, joins_plain_tags: bool = True) -> frozenset[Entity]:
    """By CoNLL's lenient rule, under which an I- after an O starts an entity too."""
    found, is_open = list[Entity](), False
    for place, tag in enumerate(tags):
        prefixed = PREFIXED.fullmatch(tag)
        plain = "I" if joins_plain_tags else "S"
        prefix, kind = (prefixed[1].upper(), prefixed[2]) if prefixed else (plain, tag)
        if tag == OUTSIDE:
            prefix = OUTSIDE
        elif is_open and prefix in "IEL" and found[-1].type == kind:
            found[-1] = found[-1]._replace(stop=place + 1)
        else:
            found.append(Entity(place, place + 1, kind))
        is_open = prefix in "BI"
    return frozenset(found)


def words_in(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in re.finditer(r"\w+|[^\w\s]", text)]


def first_pieces(words: Sequence[tuple[int, int]], encodings: Sequence[Any]) -> list[Place | None]:
    pieces: dict[int, Place] = {}  # by character
    for call, encoding in enumerate(encodings):
        for place, stretch in enumerate(encoding.offsets):
            for character in range(*stretch):
                pieces.setdefault(character, (call, place))
    return [next(filter(None, map(pieces.get, range(*word))), None) for word in words]


def tags_of(
    firsts: Sequence[Place | None], scores: Sequence[Array], classes: Sequence[str]
) -> list[str]:
    """Each word takes the tag of its first piece."""
    best = [each[0].argmax(-1) for each in scores]
    return [classes[best[x[0]][x[1]]] if x else OUTSIDE for x in firsts]
