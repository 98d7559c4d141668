"""The form that starts a run: what it offers, and the way from its fields to a spec and back."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any, NamedTuple

from quantbench.errors import BadInput
from quantbench.importers.quark.recipe import import_quark
from quantbench.protocol.resources import Worker
from quantbench.schema.options.presets import PRESETS, Preset
from quantbench.schema.options.steps import Finetune
from quantbench.schema.options.targets import is_torch
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import as_typed, as_yaml, parse_spec, read_spec

Fields = Mapping[str, str | list[str]]  # by the control's name; a list holds the ticked boxes


class Offer(NamedTuple):
    variants: dict[str, Preset]
    runtimes: dict[str, set[str]]  # each with its devices

    @property
    def needing_torch(self) -> list[str]:
        """The presets that are left out, since no worker has it."""
        return [name for name in PRESETS if name not in self.variants]


class FieldProblem(BadInput):
    """In a field that holds a whole text, so that the cause does not say which field it is."""

    code = "bad-field"
    field = ""


def offer_of(workers: Sequence[Worker]) -> Offer:
    """What these can do. With none, every preset and the default runtime, since a run can wait."""
    runtimes: dict[str, set[str]] = {} if workers else {x: set() for x in Spec().runtimes}
    for worker in workers:
        for name, report in worker.runtimes.items():
            if report.available:
                runtimes.setdefault(name, set()).add(report.device or worker.device)
    may_train = not workers or any(map(is_torch, runtimes))
    presets = {name: each for name, each in PRESETS.items() if may_train or not _trains(each)}
    return Offer(presets, runtimes)


def _trains(preset: Preset) -> bool:
    return any(isinstance(x.config, Finetune) and not x.config.optional for x in preset.steps)


def _number(text: str) -> float | str:
    """A word stays as it was typed, so that the error can quote it."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _numbers(text: str) -> list[float | str]:
    return [_number(each) for each in text.replace(",", " ").split()]


def _words(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def _axes(text: str) -> dict[str, list[float | str]]:
    pairs = (re.split(r"[:=](?=[^:=]*$)", each) for each in text.split(";") if each.strip())
    return {name.strip(): _numbers("".join(sizes)) for name, *sizes in pairs}


# Each is named by its path in a spec.
_READERS: dict[str, Callable[[str], object]] = {
    **{f"sweep.{x}": _numbers for x in ("batch_sizes", "threads", "concurrency")},
    "sweep.axes": _axes,
    **dict.fromkeys(("max_drop", "min_agreement", "min_sqnr_db", "max_latency_ms"), _number),
    **{f"sweep.{x}": _numbers for x in ("prompt_lengths", "context_depths")},
    "max_kl": _number,
    **{f"pictures.{x}": _numbers for x in ("resize", "crop", "mean", "std")},
    **{f"pictures.{x}": str for x in ("preset", "channels", "layout")},
    **dict.fromkeys(("pictures.scale", "sound.rate"), _number),
    **dict.fromkeys(("table.text", "table.features", "classes"), _words),
    **dict.fromkeys(("table.label", "table.decimal", "metric"), str),
    **dict.fromkeys(("table.delimiter", "table.encoding"), str),
    "table.header": _number,
}
_TICKED = ("variants", "runtimes")


def spec_of(fields: Fields) -> Spec:
    """`further` adds to the variants and runtimes that are ticked, and overrides the rest."""
    written: dict[str, Any] = {name: list(fields.get(name, ())) for name in _TICKED}
    for path, read in _READERS.items():
        if text := str(fields.get(path, "")).strip():
            holder, key = _place_of(path, written)
            holder[key] = read(text)
    if pasted := str(fields.get("quark", "")).strip():
        with blaming("quark"):
            written["variants"] += import_quark(pasted.encode()).spec["variants"]
    with blaming("further"):
        further = read_spec(str(fields.get("further", "")))
    for key, value in further.model_dump(mode="json", exclude_unset=True).items():
        if key in _TICKED:
            written[key] += value
        else:
            written[key] = written.get(key, {}) | value if isinstance(value, dict) else value
    if not written["runtimes"]:
        with blaming("runtimes"):
            raise BadInput("No runtime is ticked.", "Tick at least one.")
    return parse_spec(written)


def fields_of(spec: Spec, offer: Offer) -> Fields:
    """Whatever no control can show goes into `further`, so that nothing is lost."""
    left, whole = as_typed(spec) | {"runtimes": list(spec.runtimes)}, spec.model_dump(mode="json")
    fields: dict[str, str | list[str]] = {"quark": ""}
    fields["variants"] = [x for x in left["variants"] if isinstance(x, str) and x in offer.variants]
    # The first runtime is the one that a result leads with, so theirs must stay in order.
    boxes = iter(offer.runtimes)
    fields["runtimes"] = list(takewhile(lambda name: name in boxes, spec.runtimes))
    for name in _TICKED:
        left[name] = [each for each in left[name] if each not in fields[name]]
    for path, read in _READERS.items():
        holder, key = _place_of(path, whole)
        text = _as_text(holder.get(key))
        is_faithful = text.isprintable() and bool(text) and read(text.strip()) == holder[key]
        fields[path] = text if is_faithful else ""
        if is_faithful:
            _place_of(path, left)[0].pop(key, None)
    emptied = [
        each for each in (*_TICKED, "sweep", "pictures", "sound", "table") if not left.get(each)
    ]
    further = {key: value for key, value in left.items() if key not in emptied}
    return fields | {"further": as_yaml(further) if further else ""}


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        problem = FieldProblem(error.cause, error.remedy)
        problem.field = field
        raise problem from error


def _place_of(path: str, written: dict[str, Any]) -> tuple[dict[str, Any], str]:
    section, _, key = path.rpartition(".")
    return written.setdefault(section, {}) if section else written, key


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_as_text(sizes)}" for name, sizes in value.items())
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)
