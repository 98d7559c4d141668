"""Read what trtexec prints and exports, and tell which files belong to one of its runs."""

import json
import re
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from quantbench.errors import BadInput
from quantbench.text import decode
from quantbench.vendors.tensorrt_reports import (
    Layer,
    SparsityLog,
    input_shapes_in,
    layers_in,
    sparsity_in,
)

Shapes = dict[str, tuple[int, ...]]

_BANNER = re.compile(r"^(?=[^\n]{0,80}&&&& RUNNING TensorRT)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NUMBER = r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
_DIMENSIONS = r"(\d+(?:x\d+)*)"
# Where the shapes that really ran are told, the most trusted first.
_SHAPES = (
    rf"[Ii]nput binding for (.+?) with dimensions {_DIMENSIONS}",
    rf"Set shape of input tensor (.+?) (?:for optimization profile \d+ )?to: {_DIMENSIONS}",
    rf"required for input: (.+?), but no shapes .*? overriding shape to: {_DIMENSIONS}",
    rf"Input inference shape ?: (.+?)={_DIMENSIONS}",
)
_EXPORTS = ("exportTimes", "exportProfile", "exportLayerInfo")
_KIND_WORDS = re.compile(
    r"[._ -]*\b(times?|timings?|profile|layers?|layerinfo|inspector|graph|excerpt|verbose)$", re.I
)


class Spread(NamedTuple):
    """Of the calls' milliseconds on the GPU."""

    least: float
    median: float
    most: float
    percentiles: dict[int, float]
    calls: int | None

    @property
    def high(self) -> float:
        return self.percentiles.get(99, self.most)


@dataclass
class TrtexecRun:
    """All that is known of one run. Its log says most, but any one file will do."""

    name: str
    files: list[str] = field(default_factory=list)
    log: str = ""
    times: list[dict[str, float]] = field(default_factory=list)
    profile_ms: dict[str, float] = field(default_factory=dict)
    layers: dict[str, Layer] = field(default_factory=dict)
    built_for: Shapes = field(default_factory=dict)

    def said(self, pattern: str) -> str | None:
        found = re.search(pattern, self.log)
        return found[1].strip() if found else None

    def flag(self, name: str) -> str | None:
        """Its value, which is empty for a switch."""
        command = self.said(r"&&&& \w+ TensorRT[^#\n]*#(.*)") or ""
        found = re.search(rf"--{name}(?:=(\S*))?(?!\S)", command)
        return (found[1] or "").strip("'\"") if found else None

    @property
    def shapes(self) -> Shapes:
        for pattern in _SHAPES:
            if found := re.findall(pattern, self.log):
                return {name: tuple(map(int, sizes.split("x"))) for name, sizes in found}
        return self.built_for

    @property
    def implicit_batch(self) -> int | None:
        """In old engines that were not made from ONNX, the batch is no part of the shapes."""
        return int(size) if (size := self.said(r"\] Batch: (\d+)")) else None

    @property
    def batch_size(self) -> int | None:
        """By the input that the command names first, since others may have no batch axis."""
        shapes, asked = self.shapes, self.flag("shapes") or self.flag("optShapes") or ""
        named = sorted(shapes, key=lambda name: not asked.lstrip("'").startswith(name))
        return self.implicit_batch or next((shapes[name][0] for name in named), None)

    @property
    def batch_asked_for(self) -> int | None:
        shapes = self.flag("shapes") or self.flag("optShapes") or ""
        found = re.search(r"^(\d+)$", self.flag("batch") or "") or re.search(
            r":(\d+)(x|,|$)", shapes
        )
        return int(found[1]) if found else None

    @property
    def sparsity(self) -> SparsityLog | None:
        return sparsity_in(self.log)

    @property
    def failure(self) -> str | None:
        if "&&&& FAILED" not in self.log:
            return None
        return self.said(r"\[E\] (?:\[TRT\] )?(.{1,300})") or "trtexec failed."

    @property
    def compute(self) -> Spread | None:
        if len(calls := [each["computeMs"] for each in self.times]) > 1:
            cuts = statistics.quantiles(calls, n=100, method="inclusive")
            tail = {percent: cuts[percent - 1] for percent in (90, 95, 99)}
            return Spread(min(calls), statistics.median(calls), max(calls), tail, len(calls))
        summary = self.said(r"GPU Compute Time: (min.*)") or self.said(
            r"GPU Compute\n((?:.*(?:min|max|mean|median|percentile): .*\n?)+)"  # before version 8
        )
        figures = dict(re.findall(rf"(min|max|median)(?: =|:) {_NUMBER} ms", summary or ""))
        if len(figures) < 3:
            return None
        stated = re.findall(rf"percentile\((\d+)%\) = {_NUMBER}", summary or "")
        count = self.said(r"Timing trace has (\d+) queries")
        least, median, most = (float(figures[key]) for key in ("min", "median", "max"))
        tail = {int(percent): float(ms) for percent, ms in stated}
        return Spread(least, median, most, tail, int(count) if count else None) if least else None

    def copy_ms(self, direction: str) -> float:
        """`direction` is H2D or D2H. 0 if nothing was copied."""
        if self.times:
            return statistics.median(each.get(f"{direction.lower()}Ms", 0) for each in self.times)
        return float(self.said(rf"{direction} Latency: .*?median = {_NUMBER}") or 0)

    @property
    def samples_per_second(self) -> float | None:
        """trtexec counts queries, each of which is a whole batch unless that is implicit."""
        if not self.batch_size:
            return None
        if queries := self.said(rf"[Tt]hroughput: {_NUMBER} qps"):
            return float(queries) * (1 if self.implicit_batch else self.batch_size) or None
        ends = [
            x[key] for x in self.times for key in ("startComputeMs", "endComputeMs") if key in x
        ]
        span = max(ends, default=0) - min(ends, default=0)
        return len(self.times) * self.batch_size / span * 1e3 if span else None


def runs_in(files: Mapping[str, bytes]) -> list[TrtexecRun]:
    """An export goes to the log that names it, else to one of its stem, else to the only log."""
    texts = {name: _COLOUR.sub("", decode(content)) for name, content in files.items()}
    exports = {x: text for x, text in texts.items() if re.match(r"\s*(\{|\[\s*[{\]])", text)}
    runs = [run for name in texts if name not in exports for run in _logs(name, texts[name])]
    logs = list(runs)
    for name, text in exports.items():
        part, stem = _export(name, text), _stem(name)
        open_to_it = [run for run in runs if not getattr(run, next(iter(part)))]
        candidates = (
            [
                run
                for run in open_to_it
                if base_name(name) in (base_name(run.flag(x) or "") for x in _EXPORTS)
            ]
            or [run for run in open_to_it if run.name == stem]
            or (open_to_it if len(logs) == len(runs) == 1 else [])
        )
        if not candidates:
            runs.append(TrtexecRun(stem))
        run = candidates[-1] if candidates else runs[-1]
        run.files.append(name)
        vars(run).update(part)
    return runs


def base_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _stem(name: str) -> str:
    stem = PurePath(name).stem.replace("_", "-")
    while (shorter := _KIND_WORDS.sub("", stem)) != stem:
        stem = shorter
    return str(PurePath(name).with_name(stem or "-"))


def _logs(name: str, text: str) -> Iterator[TrtexecRun]:
    """A loop over batch sizes often writes all its runs into one file."""
    parts = _BANNER.split(text)
    runs = [TrtexecRun(_stem(name), [name], part) for part in parts[1:] or parts]
    if not any(x.compute or x.sparsity or x.failure or "&&&&" in x.log for x in runs):
        raise BadInput(
            f"'{name}' is not from trtexec: it has no performance summary.",
            "Give its whole output, or what --exportTimes, --exportProfile or --exportLayerInfo "
            "wrote.",
        )
    yield from runs


def _export(name: str, text: str) -> dict[str, Any]:
    """The fields of a run that the file fills."""
    try:
        data = json.loads(text)
        if isinstance(data, dict):
            layers = layers_in(data)
            for layer in layers.values():
                _check_layer(layer)
            return {"layers": layers, "built_for": input_shapes_in(data)}
        if "computeMs" in data[0]:
            times = [{key: _ms(ms) for key, ms in call.items()} for call in data]
            return {"times": [call for call in times if call["computeMs"]]}
        rows = data[1:] if "count" in data[0] else data
        return {
            "profile_ms": {str(x["name"]): _ms(x.get("medianMs", x["averageMs"])) for x in rows}
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(
            f"'{name}' is not a whole timing, profile or layer file of trtexec's ({error!r:.100}).",
            "Export it again.",
        ) from error


def _check_layer(layer: Layer) -> None:
    texts = [layer.get(key, "") for key in ("Name", "LayerType", "TacticName", "Metadata")]
    texts += [
        x.get(key, "") for x in layer.get("Inputs", []) for key in ("Format/Datatype", "Datatype")
    ]
    if not all(isinstance(each, str) for each in texts):
        raise TypeError("a name is no text")


def _ms(written: Any) -> float:
    if not 0 <= (ms := float(written)) < 1e12:
        raise ValueError(f"{written} is no time")
    return ms
