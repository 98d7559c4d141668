"""What can go wrong. The API, the pages and the command line all show these alike.

QuantbenchError         exit status 1
├── BadInput            exit status 2: the user can put it right
│   ├── BadModel
│   ├── BadData
│   ├── BadSpec
│   ├── TooLarge
│   ├── NotFound
│   └── Unauthorized
│       ├── Forbidden       known, but not allowed
│       └── Throttled
├── Conflict            right request, wrong moment
├── Unsupported         this machine or this model cannot do what was asked
├── Damaged             a file does not have the hash that it should
├── Unreachable         a server, database, broker or store does not answer
├── DiskFull
└── Crashed             a child process died
    ├── OutOfMemory
    └── TimedOut
"""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import ClassVar


class QuantbenchError(Exception):
    """A cause, with the actual values, and what to do about it."""

    code: ClassVar[str] = "failed"

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class BadInput(QuantbenchError):
    code = "bad-input"


class BadModel(BadInput):
    code = "bad-model"


class BadData(BadInput):
    code = "bad-data"


class BadSpec(BadInput):
    code = "bad-spec"


class TooLarge(BadInput):
    code = "too-large"


class NotFound(BadInput):
    code = "not-found"


class Unauthorized(BadInput):
    code = "unauthorized"


class Forbidden(Unauthorized):
    code = "forbidden"


class Throttled(Unauthorized):
    code = "throttled"


class Conflict(QuantbenchError):
    code = "conflict"


class Unsupported(QuantbenchError):
    code = "unsupported"


class Damaged(QuantbenchError):
    code = "damaged"


class Unreachable(QuantbenchError):
    code = "unreachable"


class DiskFull(QuantbenchError):
    code = "disk-full"


class Crashed(QuantbenchError):
    code = "crashed"


class OutOfMemory(Crashed):
    code = "out-of-memory"


class TimedOut(Crashed):
    code = "timed-out"


def revive(code: str, cause: str, remedy: str) -> QuantbenchError:
    """Rebuild an error that has crossed a process or network boundary."""
    kind = next((kind for kind in _family(QuantbenchError) if kind.code == code), QuantbenchError)
    return kind(cause, remedy)


def _family(kind: type[QuantbenchError]) -> Iterator[type[QuantbenchError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


def suggest(wrong: str, choices: Iterable[str], *, most: int = 16) -> str:
    """Word a remedy for a misspelt name: the nearest right value, then the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    names = list(by_lower_case.values())
    listed = ", ".join(names[:most]) + (", …" if len(names) > most else "")
    nearest = get_close_matches(wrong.lower()[:200], by_lower_case, n=1, cutoff=0.5)
    guess = f"Did you mean '{by_lower_case[nearest[0]]}'? " if nearest else ""
    return f"{guess}Choose from: {listed}." if most else guess.strip()
