"""Read what is typed into a field, in the ways that people write or paste it."""

import re
from contextlib import suppress

from quantbench.portable.inputs.numbers import number_in

_BRACKETS = re.compile(r"[\[(](.*)[\])]")
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")


def number(text: str) -> float | str:
    """Also 1/255, 2,5 and 90%. A word stays as it was typed, so that the error can quote it."""
    with suppress(ValueError):
        return int(text)
    dividend, is_fraction, divisor = text.removesuffix("%").replace("−", "-").partition("/")
    with suppress(ValueError, ZeroDivisionError):
        return float(dividend) / (float(divisor) if is_fraction else 1)
    # 1,000 is a number with either decimal mark, and not the same one.
    found = {number_in(text.removesuffix("%").strip(), mark) for mark in ("point", "comma")}
    values = [each for each in found if each is not None]
    return values[0] if len(values) == 1 and re.search(r"\d", text) else text


def numbers(text: str) -> list[float | str]:
    joined = "/".join(each.strip() for each in _without_brackets(text).split("/"))
    return [number(each) for each in re.split(r"[\s,;]+", joined) if each]


def size(text: str) -> list[float | str]:
    return numbers(re.sub(r"(?<=\d)\s*[xX×*]\s*(?=\d)", " ", text))


def words(text: str) -> list[str]:
    """Also a list as Python prints it."""
    if _BRACKETS.fullmatch(text) and not _QUOTED.sub("", text[1:-1]).strip(", "):
        return [each[1:-1] for each in _QUOTED.findall(text)]
    return [each.strip() for each in text.split(",") if each.strip()]


def axes(text: str) -> dict[str, list[float | str]]:
    pairs = (re.split(r"[:=](?=[^:=]*$)", each) for each in text.split(";") if each.strip())
    return {name.strip(): numbers("".join(sizes)) for name, *sizes in pairs}


def as_text(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {as_text(sizes)}" for name, sizes in value.items())
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _without_brackets(text: str) -> str:
    found = _BRACKETS.fullmatch(text.strip())
    return found[1] if found else text
