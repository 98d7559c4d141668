"""Turn trtexec's files into a result, with the findings that their evidence allows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import JsonValue

from quantbench.analysis.findings.case import Case
from quantbench.analysis.findings.model import accuracy_loss, fixed_batch
from quantbench.analysis.findings.registry import findings_for
from quantbench.analysis.profiles import scaled
from quantbench.analysis.recommend import recommend
from quantbench.analysis.speed import FEWEST_CALLS, verdict_of
from quantbench.errors import TooLarge
from quantbench.importers.trtexec.files import Spread, TrtexecRun, base_name, runs_in
from quantbench.schema.assets import ModelSummary, TensorInfo
from quantbench.schema.evidence import BatchScan, Observed
from quantbench.schema.kernels import profile_without_a_file
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import (
    DataUse,
    Finding,
    Interval,
    Latency,
    Measurement,
    Point,
    Profile,
    Result,
    Target,
    Transfers,
    VariantResult,
)
from quantbench.schema.spec import MAX_VARIANTS, Spec, Variant
from quantbench.vendors.nvidia import abilities_of
from quantbench.vendors.tensorrt_reports import kernels_of, precision_of, role_of
from quantbench.version import __version__

MAX_FILE_BYTES = 2**28

_RUNTIME = "tensorrt"
_NARROWEST_FIRST = ("int8", "fp8", "bf16", "fp16")
_FORCED = "sparse-magnitude"
_NOTES = (
    "These figures were measured by trtexec, and imported. It feeds random values, so no "
    "accuracy is known.",
    "Its runs were not interleaved. In place of a 95% interval, each figure has the range from "
    "the fastest call to the 99th percentile, which is wider.",
)


@dataclass
class _Entry:
    """One variant at one point on one target. Further runs asked for another size, in vain."""

    variant: str
    target: str
    point: Point
    run: TrtexecRun
    repeats: list[TrtexecRun] = field(default_factory=list)

    def is_comparable_to(self, other: "_Entry") -> bool:
        shapes = [sorted(each.run.shapes.values()) for each in (self, other)]
        is_same_work = shapes[0] == shapes[1] or not all(shapes)
        return (self.target, self.point) == (other.target, other.point) and is_same_work


def import_trtexec(files: Mapping[str, bytes]) -> Result:
    """`files` are logs and exports, by name."""
    runs = runs_in(files)
    targets = _targets(runs)
    entries = _entries(runs, [targets[_site_of(run)] for run in runs])
    names = list(dict.fromkeys([BASELINE, *(each.variant for each in entries)]))
    if len(names) > MAX_VARIANTS:
        raise TooLarge(f"These runs are of over {MAX_VARIANTS} variants.", "Import fewer at once.")
    spec = Spec(variants=tuple(Variant(name=name, file=name) for name in names[1:]))
    variants = [_variant(name, entries) for name in names]
    variants = [_explained(each, variants[0], targets.values(), entries, spec) for each in variants]
    usable = [each for each in variants if not each.name.startswith(_FORCED)]
    return Result(
        version=__version__,
        created_at=datetime.now(UTC),
        model_name=_model_name(runs[0]),
        model=_summary(runs[0]),
        data=DataUse(name=None, random=True, scored=0, calibration_name=None, calibrated=0),
        limits=spec.limits,
        spec={},
        notes=(*_NOTES, *_on_the_files(entries)),
        targets=tuple(targets.values()),
        variants=tuple(variants),
        recommendation=recommend(usable, [*targets.values()], spec.limits, random_inputs=True),
        imported_from="trtexec",
    )


def _site_of(run: TrtexecRun) -> tuple[tuple[str, str], ...]:
    """What must be equal for two runs to be compared. Version 11 changed the defaults."""
    stated = {
        "device": run.said(r"Selected Device: (.*)"),
        "tensorrt": run.said(r"TensorRT version: (\S+)") or run.said(r"\[TensorRT v(\d+)\]"),
        "cuda_graph": run.said(r"CUDA Graph: (\w+)"),
        "transfers": run.said(r"Data transfers: (\w+)"),
    }
    return tuple((name, value) for name, value in stated.items() if value)


def _targets(runs: Sequence[TrtexecRun]) -> dict[tuple[tuple[str, str], ...], Target]:
    by_site = {_site_of(run): run for run in runs}
    values = {name: {dict(site).get(name) for site in by_site} for x in by_site for name, _ in x}
    differing = [name for name in values if len(values[name]) > 1]
    telling = [name for name in differing if len(values[name]) == len(by_site)][:1] or differing
    targets = {}
    for number, (site, run) in enumerate(by_site.items(), start=1):
        facts = dict(site)
        major, _, minor = (run.said(r"Compute Capability: (\d+\.\d+)") or "").partition(".")
        abilities = abilities_of((int(major), int(minor))) if major else {}
        targets[site] = Target(
            id=f"t{number}",
            runtime=_RUNTIME,
            device=facts.get("device", "a GPU that the files do not name"),
            options={x: facts[x] == "Enabled" for x in ("cuda_graph", "transfers") if x in facts},
            environment={"tensorrt": facts.get("tensorrt"), **abilities},
            swept={name: value for name, value in site if name in telling},
        )
    return targets


def _entries(runs: Sequence[TrtexecRun], targets: Sequence[Target]) -> list[_Entry]:
    entries: dict[tuple[str, str, Point], _Entry] = {}
    for run, target in zip(runs, targets, strict=True):
        streams = int(run.said(r"Streams: (\d+)") or 1)
        point = Point(batch_size=run.batch_size or 1, threads=None, concurrency=streams)
        name, copy = _name_of(run), 1
        while earlier := entries.get((name, target.id, point)):
            if earlier.run.shapes == run.shapes and _ignored_its_batch(earlier.run, run):
                earlier.repeats.append(run)
                break
            name = f"{_name_of(run)}-{(copy := copy + 1)}"
        else:
            entries[name, target.id, point] = _Entry(name, target.id, point, run)
    return sorted(entries.values(), key=lambda each: each.point.batch_size)


def _ignored_its_batch(*runs: TrtexecRun) -> bool:
    """Whether any of them did."""
    told = (x for x in runs if x.compute and (x.batch_size or x.flag("batch")))
    return any(x.batch_asked_for not in (None, x.batch_size or 1) for x in told)


def _name_of(run: TrtexecRun) -> str:
    """By what ran, else by what was asked for, else by what the user called the files."""
    products = {precision_of(x) for x in run.layers.values() if role_of(x) == "product"}
    asked = {each for each in _NARROWEST_FIRST if run.flag(each) is not None}
    asked |= {"int8"} if run.flag("best") is not None else set()
    named = f"{_model_name(run)} {base_name(run.name)}".lower()
    called = set(re.findall("|".join(_NARROWEST_FIRST), named))
    is_known = bool(products - {"unknown"})
    formats = asked | (products if is_known else set() if asked else called)
    precision = next((each for each in _NARROWEST_FIRST if each in formats), BASELINE)
    sparsity = run.flag("sparsity")
    if sparsity == "force":
        kind = _FORCED
    elif sparsity == "enable" or (sparsity is None and (run.sparsity or "sparse" in named)):
        kind = "sparse"
    else:
        return precision
    return kind if precision == BASELINE else f"{kind}-{precision}"


def _variant(name: str, entries: Sequence[_Entry]) -> VariantResult:
    own = [each for each in entries if each.variant == name]
    if not own:
        return VariantResult(name=name, status="skipped", reason="None of the runs is in fp32.")
    measurements = [_measurement(each, entries) for each in own]
    leading = min(measurements, key=lambda each: ("ok", "failed", "skipped").index(each.status))
    return VariantResult(
        name=name,
        status=leading.status,
        reason=leading.reason,
        measurements=tuple(measurements),
        profiles=tuple(filter(None, map(_profile, own))),
    )


def _measurement(entry: _Entry, entries: Sequence[_Entry]) -> Measurement:
    run, spread = entry.run, entry.run.compute
    untimed = Measurement(
        target=entry.target,
        runtime=_RUNTIME,
        status="failed" if run.failure else "skipped",
        reason=run.failure or "Its files hold no timing of whole calls.",
        shapes=run.shapes,
        observed=_observed(run),
        **dict(entry.point),
    )
    if spread is None or run.failure:
        return untimed
    beside = {each.variant: each.run.compute for each in entries if each.is_comparable_to(entry)}
    dense = re.sub(rf"^({_FORCED}|sparse)-?", "", entry.variant) or BASELINE
    gain = _ratio(beside.get(dense), spread) if dense != entry.variant else None
    is_baseline = entry.variant == BASELINE
    speedup = (
        Interval(value=1, low=1, high=1) if is_baseline else _ratio(beside.get(BASELINE), spread)
    )
    tail = {
        f"p{percent}": spread.percentiles.get(percent) if (spread.calls or 0) >= fewest else None
        for percent, fewest in FEWEST_CALLS.items()
    }
    copies = Transfers(to_device=run.copy_ms("H2D"), to_host=run.copy_ms("D2H"))
    figures = {
        "status": "ok",
        "reason": None,
        "samples": spread.calls,
        "latency_ms": Latency(p50=spread.median, **tail),
        "latency_interval_ms": Interval(value=spread.median, low=spread.least, high=spread.high),
        "throughput": run.samples_per_second,
        "speedup": speedup,
        "verdict": verdict_of(speedup) if speedup else None,
        "transfers_ms": copies if copies.to_device or copies.to_host else None,
        "dense_variant": dense if gain else None,
        "sparsity_gain": gain,
    }
    return untimed.model_copy(update=figures)


def _observed(run: TrtexecRun) -> dict[str, JsonValue]:
    observed: dict[str, JsonValue] = {"files": [*run.files]}
    if products := Counter(precision_of(x) for x in run.layers.values() if role_of(x) == "product"):
        observed["layers_by_precision"] = {**products}
    return observed | (run.sparsity.observed if run.sparsity else {})


def _ratio(before: Spread | None, after: Spread) -> Interval | None:
    if before is None:
        return None
    return Interval(
        value=before.median / after.median,
        low=before.least / after.high,
        high=before.high / after.least,
    )


def _profile(entry: _Entry) -> Profile | None:
    run = entry.run
    profile = profile_without_a_file(
        kernels_of(run.profile_ms, run.layers, run.sparsity), entry.point
    )
    if not profile.ms:
        return None
    # Of a layer that was fused with a weight's quantizer, the file holds integers.
    quantized = {
        x for name in run.profile_ms if "QuantizeLinear" in name for x in name.split(" + ")
    }
    layers = (
        each.model_copy(update={"weights": "integer"}) if each.layer in quantized else each
        for each in profile.layers
    )
    profile = profile.model_copy(update={"target": entry.target, "layers": tuple(layers)})
    return scaled(profile, run.compute.median) if run.compute else profile


def _explained(
    variant: VariantResult,
    baseline: VariantResult,
    targets: Iterable[Target],
    entries: Sequence[_Entry],
    spec: Spec,
) -> VariantResult:
    findings: list[Finding] = []
    for target in targets:
        own = [x for x in entries if (x.variant, x.target) == (variant.name, target.id)]
        timed = (x for x in baseline.measurements if x.target == target.id)
        scan = BatchScan.of_sweep((x, x.latency_ms.p50) for x in timed if x.latency_ms)
        case = Case(variant, baseline, target, Observed(), Observed(scan=scan), None, spec, True)
        if own:
            findings += _on_the_command(case, own) + findings_for(case)
    without_specs = (each.model_copy(update={"spec": None}) for each in findings)
    return variant.model_copy(update={"findings": tuple(without_specs)})


def _on_the_command(case: Case, entries: Sequence[_Entry]) -> list[Finding]:
    findings = []
    for entry in (each for each in entries if _ignored_its_batch(each.run, *each.repeats)):
        runs = [entry.run, *entry.repeats]
        asked = sorted({each.batch_asked_for for each in runs if each.batch_asked_for})
        shapes = (f"{x} {'×'.join(map(str, shape))}" for x, shape in entry.run.shapes.items())
        ran_at = ", ".join(shapes) or "the model's own"
        medians: list[JsonValue] = [each.compute.median if each.compute else None for each in runs]
        findings.append(
            case.finding(
                fixed_batch.KIND,
                f"The batch sizes asked for ({', '.join(map(str, asked))}) all ran at one shape: "
                f"{ran_at}. So these runs timed the same work, and count here as one.",
                "trtexec ignores --batch for an ONNX model. Export the model with a dynamic batch "
                "axis, and give --shapes=INPUT:8x3x224x224.",
                {"batch_sizes_asked_for": [*asked], "shape": ran_at, "median_ms": medians},
            )
        )
    if case.variant.name.startswith(_FORCED):
        findings.append(
            case.finding(
                accuracy_loss.KIND,
                "--sparsity=force overwrites half of the weights with zeros, which ruins most "
                "models. Its speed says what a pruned model could gain, and no more.",
                "Run the presets sparse-magnitude and sparse-fp16 on real samples.",
                {},
            )
        )
    return findings


def _on_the_files(entries: Sequence[_Entry]) -> Iterator[str]:
    if len(models := {base_name(x) for each in entries if (x := each.run.flag("onnx"))}) > 1:
        yield f"These runs are of {', '.join(sorted(models))}. Check that those are one model."
    for entry in entries:
        same_size = (x for x in entries if (x.target, x.point) == (entry.target, entry.point))
        if any(x.variant == BASELINE and not x.is_comparable_to(entry) for x in same_size):
            yield f"{entry.variant} ran at other shapes than {BASELINE}, so it has no speed-up."
        files = ", ".join(
            dict.fromkeys(x for run in (entry.run, *entry.repeats) for x in run.files)
        )
        if entry.run.batch_size:
            yield f"{entry.variant} at batch size {entry.point.batch_size} is from {files}."
        else:
            yield f"{entry.variant} is from {files}. No shape is stated, so it is listed at size 1."


def _model_name(run: TrtexecRun) -> str:
    path = run.flag("onnx") or run.flag("loadEngine") or run.name
    return re.sub(r"\.(onnx|trt|engine|plan)$", "", base_name(path)) or "trtexec"


def _summary(run: TrtexecRun) -> ModelSummary:
    inputs = tuple(TensorInfo(name=x, dtype="", shape=shape) for x, shape in run.shapes.items())
    return ModelSummary(
        inputs=inputs, outputs=(), opset=0, operators={}, parameters=0, size_bytes=0
    )
