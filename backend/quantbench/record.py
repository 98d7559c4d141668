"""The base of every value that is stored or sent."""

import re
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    model_validator,
)
from pydantic_core.core_schema import CoreSchema, str_schema

T = TypeVar("T")


def without_repeats(values: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(values))


Distinct = Annotated[tuple[T, ...], Field(min_length=1), AfterValidator(without_repeats)]


def optional(**constraints: Any) -> Any:
    """A field that is written only if it is set, since older readers refuse unknown settings."""
    return Field(default=None, exclude_if=lambda value: value is None, **constraints)


def _any_text(choices: Any, _: object) -> CoreSchema:
    return str_schema(metadata={"pydantic_js_updates": {"examples": list(get_args(choices))}})


# Choices to which a later release may add. The type checker holds our own code to them, but any
# text is read, so whatever shows such a value needs a way for one that it does not know.
Open = Annotated[T, GetPydanticSchema(_any_text)]


class Record(BaseModel):
    """Immutable. Unknown keys are ignored, so that an older client reads a newer server."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class ConfigModel(BaseModel):
    """Immutable, and typed by a person, so an unknown key is a mistake worth reporting.

    Keys and choices may be in any letter case, and a list may be one value, or text with commas.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        tidied: dict[Any, Any] = {}
        for typed, value in written.items():
            key = plain_key(typed) if plain_key(typed) in cls.model_fields else typed
            if key in tidied:
                raise ValueError(f"'{key}' is given twice. Keep one.")
            field = cls.model_fields.get(key)
            tidied[key] = _tidied(value, field.annotation) if field else value
        return tidied


def plain_key(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def _tidied(value: Any, annotation: Any) -> Any:
    options = _options(annotation)
    if isinstance(value, str):
        typed = value.strip().lower()
        choices = [
            x for option in options if get_origin(option) is Literal for x in get_args(option)
        ]
        if matching := [each for each in choices if plain_key(each) == plain_key(typed)]:
            return matching[0]
    if str in options and type(value) is int:  # a name that YAML took for a number
        return str(value)
    for option in options:
        if get_origin(option) is dict and isinstance(value, dict):
            return {key: _tidied(each, get_args(option)[1]) for key, each in value.items()}
        if get_origin(option) is tuple and isinstance(value, str | int | float | list):
            items = value if isinstance(value, list) else [value]
            if isinstance(value, str):
                items = [each.strip() for each in value.split(",") if each.strip()]
            return [_tidied(each, get_args(option)[0]) for each in items]
    return value


def _options(annotation: Any) -> list[Any]:
    """The members of a union, without their constraints."""
    if get_origin(annotation) in (Literal, tuple, dict, None):
        return [annotation]
    return [option for each in get_args(annotation) for option in _options(each)]
