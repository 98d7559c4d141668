"""Specs that try a remedy, each beside the variant that it is meant to improve."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from quantbench.analysis.findings.case import Case
from quantbench.schema.options.targets import FOR_GGUF
from quantbench.schema.spec_reader import as_typed

WrittenSpec = dict[str, Any]


class Remedy(NamedTuple):
    words: str
    spec: WrittenSpec | None = None


def with_settings(case: Case, section: str, **changes: object) -> WrittenSpec:
    written = _written(case)
    return written | {section: written.get(section, {}) | changes}


def with_runtime(case: Case, runtime: str) -> WrittenSpec | None:
    if runtime in case.spec.runtimes:
        return None
    return _written(case) | {"runtimes": [*case.spec.runtimes, runtime]}


def with_option(case: Case, **changes: object) -> WrittenSpec:
    """Of the runtime at hand."""
    options, runtime = _written(case).get("sweep", {}).get("options", {}), case.target.runtime
    options |= {runtime: options.get(runtime, {}) | changes}
    return with_settings(case, "sweep", options=options)


def tuning_for(case: Case, minutes: float) -> WrittenSpec:
    written = with_option(case, tuned=[False, True])
    return written | {"tune": written.get("tune", {"minutes": minutes})}


def with_preset(case: Case, preset: str) -> WrittenSpec | None:
    return None if case.variant.name == preset else _beside(case, preset)


def with_step(case: Case, step: str, **changes: object) -> WrittenSpec | None:
    """None if the variant's recipe has no such step."""
    steps = _variant(case).get("steps", [])
    if not any(step in each for each in steps):
        return None
    steps = [{step: each[step] | changes} if step in each else each for each in steps]
    return _beside(case, {"name": f"{case.variant.name:.50}-amended", "steps": steps})


def followed_by(case: Case, step: object) -> WrittenSpec:
    steps = [*_variant(case).get("steps", []), step]
    return _beside(case, {"name": f"{case.variant.name:.50}-amended", "steps": steps})


def excluding(case: Case, step: str, layers: Sequence[str]) -> WrittenSpec | None:
    steps = _variant(case).get("steps", [])
    already = [name for each in steps for name in each.get(step, {}).get("exclude", [])]
    return with_step(case, step, exclude=[*already, *layers])


def leave_in_float(case: Case, layers: Sequence[str]) -> Remedy:
    """For quantized layers that cost more time than they save."""
    report = next((each for each in case.variant.steps if each.step in ("quantize", "auto")), None)
    if report is None:
        return Remedy(
            "Compare it with the int8 preset, which is laid out for this runtime's kernels.",
            with_preset(case, "int8"),
        )
    ours = [name for name in layers if name in report.changed]
    if not ours or len(ours) == len(report.changed):
        return Remedy("Stay with fp32 on this target, unless the smaller file is what you need.")
    listed = f": exclude: {json.dumps(ours)}" if len(ours) <= 3 else ", as the auto preset does"
    return Remedy(
        f"Leave the layers that got slower in float{listed}.", excluding(case, report.step, ours)
    )


def _written(case: Case) -> WrittenSpec:
    written = case.spec.model_dump(mode="json", exclude_defaults=True)
    return as_typed(case.spec) if case.spec.text else written  # a decoder has other defaults


def _variant(case: Case) -> dict[str, Any]:
    return case.spec.variant(case.variant.name).model_dump(mode="json", exclude_defaults=True)


def _beside(case: Case, other: object) -> WrittenSpec:
    written = _written(case) | {"variants": [_variant(case), other]}
    if FOR_GGUF in case.spec.runtimes:  # a GGUF file that stays brings it back
        written["runtimes"] = [each for each in case.spec.runtimes if each != FOR_GGUF]
    return written
