"""The values in a configuration, besides JSON's."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Settings = dict[str, Any]


@dataclass(frozen=True)
class Unread:
    """A value that only running the code would give."""

    why: str


@dataclass(eq=False)
class Instance:
    """Of one of Quark's classes, with the attributes that the code has set."""

    kind: str
    fields: Settings = field(repr=False)


Changeable = Instance | Settings | list[Any]


def is_changeable(value: object) -> bool:
    return isinstance(value, Instance | dict | list)


def all_within(value: object) -> Iterator[Changeable]:
    """The value and all that it holds, each once, less what cannot be changed."""
    ahead, seen = [value], set()
    while ahead:
        if isinstance(each := ahead.pop(), Instance | dict | list) and id(each) not in seen:
            seen.add(id(each))
            yield each
            held = each.fields if isinstance(each, Instance) else each
            ahead += held.values() if isinstance(held, dict) else held
