"""Turn a spec as it was typed into a Spec, or into an error that names the nearest right value."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from quantbench.errors import BadSpec, suggest
from quantbench.record import plain_key
from quantbench.schema.options.presets import PRESETS
from quantbench.schema.options.steps import Step
from quantbench.schema.spec import Spec, Variant
from quantbench.text import MARKDOWN_FENCE, decode

MAX_SPEC_BYTES = 256 * 1024
MAX_SPEC_DEPTH = 20
MAX_SPEC_VALUES = 50_000


def read_spec(content: bytes | str) -> Spec:
    """Check a spec file. An error gives the line."""
    try:
        return Spec.model_validate(decode_spec(content))
    except ValidationError as error:
        first = error.errors()[0]
        problem, line = _explain(first), _line_of(first["loc"], text_of(content, "spec"))
        raise BadSpec(f"Line {line}: {problem.cause}", problem.remedy) from error


def parse_spec(written: object) -> Spec:
    """Check a spec that has already been decoded from YAML or JSON. None gives the defaults."""
    try:
        return Spec.model_validate({} if written is None else written)
    except ValidationError as error:
        raise _explain(error.errors()[0]) from error


def decode_spec(content: bytes | str, what: str = "spec") -> dict[str, Any]:
    """Decode YAML or JSON."""
    try:
        written = _decode(text_of(content, what))
        as_text = json.dumps(written, ensure_ascii=False, skipkeys=True, default=str)
        as_text.encode()  # an escape such as \ud800 is no character, and could not be stored
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = "'\\t'" in str(error.problem)
        raise BadSpec(
            f"The {what} cannot be read{line}: {error.problem}.",
            "Indent with spaces, not tabs." if tabs else "Correct its YAML or JSON.",
        ) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadSpec(f"The {what} is not YAML or JSON text.", "Is it the right file?") from error
    if not isinstance(written, dict | None):
        raise BadSpec(f"The {what} holds no settings.", "Write lines such as 'key: value'.")
    return written or {}


def text_of(content: bytes | str, what: str) -> str:
    """Read any of the encodings and line ends that editors save."""
    if len(content) > MAX_SPEC_BYTES:
        raise BadSpec(
            f"The {what} is larger than {MAX_SPEC_BYTES // 1024} kB.", "Is it the right file?"
        )
    text = decode(content if isinstance(content, bytes) else content.encode(errors="replace"))
    return MARKDOWN_FENCE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")  # both come with pasting


def as_typed(spec: Spec) -> dict[str, Any]:
    """As a person would write it: without the defaults, and with presets by their names."""
    variants = [
        each.name
        if each.name in PRESETS and each == Variant.model_validate(each.name)
        else each.model_dump(mode="json", exclude_defaults=True)
        for each in spec.variants
    ]
    rest = spec.model_dump(mode="json", exclude_defaults=True, exclude={"variants"})
    if spec.text:  # a language model's default is another
        rest["sweep"] = rest.get("sweep", {}) | {"batch_sizes": list(spec.sweep.batch_sizes)}
    return {"variants": variants, **rest}


def as_yaml(written: object) -> str:
    return yaml.safe_dump(written, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _decode(text: str) -> Any:
    text = _as_yaml_reads_it(text)
    _check_size(text)
    with suppress(json.JSONDecodeError):  # JSON has escapes and numbers that YAML reads otherwise
        return json.loads(text, object_pairs_hook=_without_repeats)
    return yaml.load(text, _UniqueKeyLoader)


def _as_yaml_reads_it(text: str) -> str:
    """JSON may be indented with tabs, which YAML forbids."""
    return text.replace("\t", " ") if text.lstrip().startswith("{") else text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise json.JSONDecodeError("a repeated key", "", 0)  # whose line the YAML reader will give
    return mapping


def _check_size(text: str) -> None:
    """Before anything is built, since aliases of aliases make a few lines stand for billions."""
    sizes: dict[str | None, int] = {}  # by anchor
    within: list[tuple[str | None, int]] = []  # each open collection's anchor and first value
    values = 0
    event: Any
    for event in yaml.parse(text, yaml.SafeLoader):
        values += (
            sizes.get(event.anchor, MAX_SPEC_VALUES) if isinstance(event, yaml.AliasEvent) else 1
        )
        if isinstance(event, yaml.CollectionStartEvent):
            within.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = within.pop()
            sizes[anchor] = values - first
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1
        if len(within) > MAX_SPEC_DEPTH or values > MAX_SPEC_VALUES:
            problem = (
                f"it is over {MAX_SPEC_DEPTH} levels deep, or has over {MAX_SPEC_VALUES:,} values"
            )
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _line_of(path: Sequence[int | str], text: str) -> int:
    """Of the innermost part of the path that the text has."""
    node: Any = yaml.compose(_as_yaml_reads_it(text), yaml.SafeLoader)
    mark = node.start_mark
    for part in path:
        if isinstance(node, yaml.MappingNode):
            pairs = [pair for pair in node.value if plain_key(pair[0].value) == plain_key(part)]
        else:
            items = node.value if isinstance(node, yaml.SequenceNode) else []
            pairs = [(item, item) for index, item in enumerate(items) if index == part]
        if not pairs:
            break
        mark, node = pairs[0][0].start_mark, pairs[0][1]
    return int(mark.line) + 1


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and re.fullmatch("0[0-9]+", node.value):
            return node.value  # such as the class 010, which YAML takes for octal, and so for 8
        return super().construct_object(node, deep)


def _explain(error: ErrorDetails) -> BadSpec:
    path, given = error["loc"], error["input"]
    match error["type"]:
        case "extra_forbidden":
            key = str(path[-1])
            return BadSpec(
                f"{_place(path[:-1])} has no key '{key}'.", suggest(key, _keys_at(path[:-1]))
            )
        case "literal_error" if isinstance(given, str):
            choices = re.findall(r"'([^']+)'", error["ctx"]["expected"]) or [
                error["ctx"]["expected"]
            ]
            return BadSpec(f"{_place(path)} cannot be '{given}'.", suggest(given, choices))
        case "value_error":
            return BadSpec(f"{_place(path)} is wrong: {error['ctx']['error']}")
        case "missing":
            return BadSpec(f"{_place(path[:-1])} lacks '{path[-1]}'.", "Add it.")
        case "tuple_type":
            return BadSpec(f"{_place(path)} must be a list.", "Put its values in [brackets].")
        case "too_short":
            return BadSpec(f"{_place(path)} is empty.", "Give a value, or leave the key out.")
        case "model_type":
            return BadSpec(f"{_place(path)} must hold keys.", suggest("", _keys_at(path)))
    return _explain_value(error)


def _explain_value(error: ErrorDetails) -> BadSpec:
    place, given = _place(error["loc"]), error["input"]
    match error["type"]:
        case "int_parsing" | "int_from_float" | "int_type":
            return BadSpec(f"{place} cannot be {given!r:.60}.", "Give a whole number.")
        case "float_parsing":
            return BadSpec(f"{place} cannot be {given!r:.60}.", "Give a number, such as 1.5.")
        case "string_type" if not isinstance(given, dict | list | tuple):
            return BadSpec(
                f"{place} must be text, but was read as {given!s:.60}.",
                "Put it in quotes. Without them, YAML does not take no, yes, on, off, null, "
                "numbers or dates for text.",
            )
    shown = f" cannot be {given!r:.60}" if isinstance(given, str | int | float) else " is wrong"
    return BadSpec(f"{place}{shown}.", error["msg"].replace("Input", "It", 1) + ".")


def _place(path: Sequence[int | str]) -> str:
    dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"The spec's {dotted[1:]}" if path else "The spec"


def _keys_at(path: Sequence[int | str]) -> list[str]:
    model: type[BaseModel] = Spec
    for part in path:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_within(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)


def spec_schema() -> dict[str, Any]:
    """It has the short forms of variants and steps, but names only in their usual letter case."""
    schema = Spec.model_json_schema()
    definitions = schema["$defs"]
    for name, words in (("Variant", PRESETS), ("Step", Step.model_fields)):
        definitions[name] = {"anyOf": [{"enum": list(words)}, definitions[name]]}
    schema["properties"]["variants"]["default"] = [each.name for each in Spec().variants]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
