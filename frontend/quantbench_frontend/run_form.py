"""The form that starts a run: what it offers, and the way from its fields to a spec and back."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count, takewhile
from typing import Any, NamedTuple

from quantbench.errors import BadInput
from quantbench.importers.quark.recipe import import_quark
from quantbench.protocol.resources import Worker
from quantbench.schema.options.presets import PRESETS, Preset
from quantbench.schema.options.steps import Finetune
from quantbench.schema.options.targets import is_torch
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import as_typed, parse_spec, read_spec
from quantbench_frontend.field_values import as_text, axes, number, numbers, size, words
from quantbench_frontend.yaml_comments import Comment, commented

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


# Each is named by its path in a spec.
_READERS: dict[str, Callable[[str], object]] = {
    **{f"sweep.{x}": numbers for x in ("batch_sizes", "threads", "concurrency")},
    "sweep.axes": axes,
    **dict.fromkeys(("max_drop", "min_agreement", "min_sqnr_db", "max_latency_ms"), number),
    **{f"sweep.{x}": numbers for x in ("prompt_lengths", "context_depths")},
    "max_kl": number,
    **{f"pictures.{x}": size for x in ("resize", "crop")},
    **{f"pictures.{x}": numbers for x in ("mean", "std")},
    **{f"pictures.{x}": str for x in ("preset", "channels", "layout")},
    **dict.fromkeys(("pictures.scale", "sound.rate"), number),
    **dict.fromkeys(("table.text", "table.features", "classes"), words),
    **dict.fromkeys(("table.label", "table.decimal", "metric"), str),
    **dict.fromkeys(("table.delimiter", "table.encoding"), str),
    "table.header": number,
}
_TICKED = ("variants", "runtimes")
_LONGEST_STEM = 50  # of a variant's name, which leaves room for a number


def spec_of(fields: Fields) -> Spec:
    """`further` adds to the variants and runtimes that are ticked, and overrides the rest."""
    written: dict[str, Any] = {name: list(fields.get(name, ())) for name in _TICKED}
    for path, read in _READERS.items():
        if text := str(fields.get(path, "")).strip():
            holder, key = _place_of(path, written)
            holder[key] = read(text)
    further = _further(fields)
    if not fields.get("without_quark"):
        taken = [each["name"] for each in further.get("variants", ())]
        written["variants"] += _pasted_variants(fields, taken)
    for key, value in further.items():
        if key in _TICKED:
            written[key] += value
        else:
            written[key] = written.get(key, {}) | value if isinstance(value, dict) else value
    if not written["runtimes"]:
        with blaming("runtimes"):
            raise BadInput("No runtime is ticked.", "Tick at least one.")
    return parse_spec(written)


def overridden(fields: Fields) -> dict[str, str]:
    """The fields that `further` sets too, each with the value that takes effect."""
    further = _further(fields)
    places = {path: _place_of(path, further) for path in _READERS}
    return {path: as_text(holder[key]) for path, (holder, key) in places.items() if key in holder}


def fields_of(
    spec: Spec, offer: Offer, earlier: Fields | None = None, comments: Sequence[Comment] = ()
) -> Fields:
    """Whatever no control can show goes into `further`, so that nothing is lost."""
    left, whole = as_typed(spec) | {"runtimes": list(spec.runtimes)}, spec.model_dump(mode="json")
    fields: dict[str, str | list[str]] = {}
    fields["variants"] = [x for x in left["variants"] if isinstance(x, str) and x in offer.variants]
    # The first runtime is the one that a result leads with, so theirs must stay in order.
    boxes = iter(offer.runtimes)
    fields["runtimes"] = list(takewhile(lambda name: name in boxes, spec.runtimes))
    for name in _TICKED:
        left[name] = [each for each in left[name] if each not in fields[name]]
    fields |= _quark_fields(earlier or {}, left["variants"])
    for path, read in _READERS.items():
        holder, key = _place_of(path, whole)
        text = as_text(holder.get(key))
        is_faithful = text.isprintable() and bool(text) and read(text.strip()) == holder[key]
        fields[path] = text if is_faithful else ""
        if is_faithful:
            _place_of(path, left)[0].pop(key, None)
    emptied = [
        each for each in (*_TICKED, "sweep", "pictures", "sound", "table") if not left.get(each)
    ]
    further = {key: value for key, value in left.items() if key not in emptied}
    return fields | {"further": commented(further, [x for x in comments if x.key in further])}


def variant_name(wanted: str, taken: Collection[str]) -> str:
    """A name like `wanted` that can name a file, and is neither taken nor a preset's."""
    stem = re.sub(r"[^\w .+-]+", "-", wanted).lstrip(" .+-")[:_LONGEST_STEM] or "file"
    names = chain([stem], (f"{stem}-{each}" for each in count(2)))
    used = {each.lower() for each in (*taken, *PRESETS)}
    return next(name for name in names if name.lower() not in used)


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        problem = FieldProblem(error.cause, error.remedy)
        problem.field = field
        raise problem from error


def _further(fields: Fields) -> dict[str, Any]:
    with blaming("further"):
        spec = read_spec(str(fields.get("further", "")))
    return spec.model_dump(mode="json", exclude_unset=True)


def _pasted_variants(fields: Fields, taken: Collection[str]) -> list[dict[str, Any]]:
    """What is not honoured of a Quark configuration goes with its variant, into the result."""
    if not (pasted := str(fields.get("quark", "")).strip()):
        return []
    with blaming("quark"):
        imported = import_quark(pasted.encode())
        _, *variants = as_typed(parse_spec(imported.spec))["variants"]
    notes = [f"Not honoured: {key}, as {why}." for key, why in imported.not_honoured.items()]
    noted = {"notes": all_notes} if (all_notes := [*notes, *imported.notes]) else {}
    return [each | {"name": variant_name(each["name"], taken)} | noted for each in variants]


def _quark_fields(earlier: Fields, recipes: list[Any]) -> Fields:
    """The pasted text stays. It takes its variant out of `recipes`, or else is left out itself."""
    pasted = _pasted_variants(earlier, ()) if not earlier.get("without_quark") else []
    is_used = bool(pasted) and all(each in recipes for each in pasted)
    if is_used:
        recipes[:] = [each for each in recipes if each not in pasted]
    text = str(earlier.get("quark", ""))
    return {"quark": text, "without_quark": ["yes"] if text.strip() and not is_used else []}


def _place_of(path: str, written: dict[str, Any]) -> tuple[dict[str, Any], str]:
    section, _, key = path.rpartition(".")
    return written.setdefault(section, {}) if section else written, key
