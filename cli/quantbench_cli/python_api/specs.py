"""The spec that a call's arguments add up to, and the function that is its metric."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from quantbench.errors import BadSpec
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import parse_spec
from quantbench_cli.options import spec_from

SpecLike = Spec | Mapping[str, Any] | str | os.PathLike[str] | None
Variant = str | Mapping[str, Any]
Function = Callable[[Any, Any], Any]


def spec_and_function(
    spec: SpecLike, variants: Variant | Sequence[Variant] | None, metric: Function | str | None
) -> tuple[Spec, Function | None]:
    """`variants` and `metric` win over the spec's own."""
    if isinstance(spec, Mapping):
        spec, own = _without_function(spec)
        metric = own if metric is None else metric
    written = _checked(spec).as_sent()
    if variants is not None:
        written["variants"] = _chosen(variants, written.get("variants", ()))
    if callable(metric):
        written["task"]["custom_metric"] = _name_of(metric)
    elif metric is not None:
        written["metric"] = metric
    return parse_spec(_with_paths_as_text(written)), metric if callable(metric) else None


def _without_function(spec: Mapping[str, Any]) -> tuple[Mapping[str, Any], Function | None]:
    """A function may stand wherever a metric's name does."""
    if callable(function := spec.get("metric")):
        return {**spec, "metric": None}, function
    task = spec.get("task")
    if isinstance(task, Mapping) and callable(function := task.get("custom_metric")):
        return {**spec, "task": {**task, "custom_metric": None}}, function
    return spec, None


def _checked(spec: SpecLike) -> Spec:
    if isinstance(spec, str | os.PathLike):
        return spec_from(Path(spec).expanduser())
    return spec if isinstance(spec, Spec) else parse_spec(_with_paths_as_text(spec))


def _chosen(variants: object, own: Sequence[Mapping[str, Any]]) -> list[object]:
    """A name is that of one of the spec's `own` variants, or else of a preset."""
    if isinstance(variants, str):
        variants = [name.strip() for name in variants.split(",") if name.strip()]
    elif isinstance(variants, Mapping):
        variants = [variants]
    if not (isinstance(variants, list | tuple) and variants):
        raise BadSpec(
            f"The variants cannot be {variants!r:.60}.", "Give a list, such as ['int8', 'sparse']."
        )
    by_name = {each["name"].lower(): each for each in own}
    return [by_name.get(x.lower(), x) if isinstance(x, str) else x for x in variants]


def _name_of(function: Function) -> str:
    name = getattr(function.func if isinstance(function, partial) else function, "__name__", "")
    return name if re.fullmatch(r"\w{1,60}", name) else "metric"


def _with_paths_as_text(written: object) -> object:
    if isinstance(written, Mapping):
        return {key: _with_paths_as_text(each) for key, each in written.items()}
    if isinstance(written, list | tuple):
        return list(map(_with_paths_as_text, written))
    return os.fspath(written) if isinstance(written, os.PathLike) else written
