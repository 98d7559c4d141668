"""What every runtime must do, checked on a small model. `doctor` and the tests both run it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import onnx.parser

from quantbench.analysis.quality import sqnr_db
from quantbench.errors import QuantbenchError
from quantbench.planning.request import RunRequest
from quantbench.record import Record
from quantbench.schema.assets import Model
from quantbench.schema.options.targets import PlannedTarget
from quantbench.schema.result import Kernel, LayerTime, Point
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.arrays import Array
from quantbench_workers.compress.build import Builder
from quantbench_workers.compress.export.files import file_from_draft
from quantbench_workers.data.splits import open_samples
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.devices.lock import holding
from quantbench_workers.measure.runtime_context import context_for
from quantbench_workers.models.onnx_file import inspect_onnx
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Available, Engine, Runtime, Setup, Shapes
from quantbench_workers.runtimes.profiling import profile_file
from quantbench_workers.workspace import Workspace

_WIDTHS = (512, 512, 512)  # wide enough for a GPU to prefer its int8 and sparse kernels
_FLOAT_DB, _ROUNDED_DB = 50.0, 20.0  # TF32 would give about 65
_SIZES = (1, 8)
_HEAVY_BATCH = {True: 512, False: 65536}  # by whether it is the CPU: far longer than its launch
_TIMED_CALLS = 30
_ENOUGH_SECONDS = 2.0  # of those calls, which on a processor's untuned kernels would take 20
_LEAST_SHARE_TIMED = 0.5
_RECIPES = {
    "int8": [{"quantize": {"calibration": "minmax", "activations": "static"}}],
    "sparse": [{"prune": {"method": "magnitude"}}],
    "sparse-half": [{"prune": {"method": "magnitude"}}, {"cast": {"format": "fp16"}}],
}

Status = Literal["passed", "failed", "skipped"]


class Check(Record):
    name: str
    status: Status
    detail: str


def conform(
    runtime: Runtime, found: Available, common: Setup, on_cpu: bool, workspace: Workspace
) -> list[Check]:
    """Call it in a child process that has the runtime's environment."""
    trial = _Trial(runtime, found, common, on_cpu, workspace)
    checks: dict[str, Callable[[], tuple[bool | None, str]]] = {
        "outputs match": trial.outputs_match,
        "batch size takes effect": trial.batch_size_takes_effect,
        "timing waits for the device": trial.timing_waits,
        "int8 kernels are detected": trial.int8_is_detected,
        "sparse kernels are detected": trial.sparsity_is_detected,
    }
    return [_checked(name, check) for name, check in checks.items()]


def _checked(name: str, check: Callable[[], tuple[bool | None, str]]) -> Check:
    try:
        holds, detail = check()
    except QuantbenchError as error:
        holds, detail = False, str(error)
    status: Status = "skipped" if holds is None else "passed" if holds else "failed"
    return Check(name=name, status=status, detail=detail)


@dataclass
class _Trial:
    """Each check gives whether it holds, or None if it cannot be told, and what was seen."""

    runtime: Runtime
    found: Available
    common: Setup
    on_cpu: bool
    workspace: Workspace

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._weights = [self._random(*pair) / pair[0] ** 0.5 for pair in pairwise(_WIDTHS)]
        self._path = self.workspace.new_folder() / "model.onnx"
        onnx.save(_network(self._weights), self._path)
        inspected = inspect_onnx(self._path, self._path.name)
        manifest = inspected.stored(self.workspace.store.borrow)
        variants = [{"name": f"own {x}", "steps": steps} for x, steps in _RECIPES.items()]
        self._request = RunRequest(
            spec=parse_spec({"variants": variants}),
            model=Model(name="self-test", manifest=manifest, summary=inspected.summary),
        )
        self._samples = open_samples(None, self._request, self.workspace)

    def outputs_match(self) -> tuple[bool, str]:
        closeness = self._closeness(self._path, _SIZES[-1])
        return closeness >= _FLOAT_DB, f"{closeness:.0f} dB against numpy"

    def batch_size_takes_effect(self) -> tuple[bool, str]:
        rows = []
        for size in _SIZES:
            first, second = (self._random(size, _WIDTHS[0]) for _ in range(2))
            with self._loaded(self._path, first) as engine:
                engine.run({"x": first})
                # A second call, so that a graph that replays stale inputs shows.
                got = engine.run({"x": second})["y"]
            pairs = zip(self._wanted(second), got, strict=False)
            rows.append(sum(_decibels(*pair) >= _FLOAT_DB for pair in pairs) * (len(got) == size))
        return tuple(rows) == _SIZES, f"{list(_SIZES)} samples gave {rows} right outputs"

    def timing_waits(self) -> tuple[bool, str]:
        """Work that a timing leaves behind must be finished before any later call can answer."""
        feeds = {"x": self._random(_HEAVY_BATCH[self.on_cpu], _WIDTHS[0])}
        with self._loaded(self._path, feeds["x"]) as engine:
            staged = engine.stage([feeds])
            engine.run(feeds)
            started = time.perf_counter()
            engine.run(feeds)
            lone_call = time.perf_counter() - started
            started, timed = time.perf_counter(), 0.0
            # Long enough that the copies of the last call, which vary, do not count.
            for _ in range(_TIMED_CALLS * (1 if self.on_cpu else 30)):
                timed += staged.seconds()
                if self.on_cpu and timed > max(_ENOUGH_SECONDS, 2 * lone_call):
                    break
            engine.run(feeds)
            passed = max(time.perf_counter() - started - lone_call, timed)
        return (
            timed >= _LEAST_SHARE_TIMED * passed,
            f"it timed {timed / passed:.0%} of the time taken",
        )

    def int8_is_detected(self) -> tuple[bool | None, str]:
        file = self._variant("int8")
        if (closeness := self._closeness(file, _SIZES[-1])) < _ROUNDED_DB:
            return False, f"the int8 file gave only {closeness:.0f} dB"
        if not (kernels := [kernel for _, kernel in self._products(file)]):
            return None, "its profiler does not show the layers"
        count = sum(each.work == "integer" for each in kernels)
        expected = len(self._weights) if self.found.environment.get("int8_kernels") else 0
        in_baseline = sum(each.work == "integer" for _, each in self._products(self._path))
        return (count, in_baseline) == (expected, 0), (
            f"{count} of {len(kernels)} layers ran in int8, where {expected} should"
        )

    def sparsity_is_detected(self) -> tuple[bool | None, str]:
        is_able = self.found.environment.get("sparse_kernels")
        if not (
            products := list(self._products(self._variant("sparse-half" if is_able else "sparse")))
        ):
            return None, "its profiler does not show the layers"
        pruned = sum(layer.sparse for layer, _ in products)
        eligible = sum(kernel.sparse in ("eligible", "chosen") for _, kernel in products)
        chosen = sum(kernel.sparse == "chosen" for _, kernel in products)
        count = len(self._weights)
        return (pruned, eligible) == (count, count if is_able else 0), (
            f"{pruned} layers have the pattern, {eligible} were eligible, and {chosen} were chosen"
        )

    def _random(self, *shape: int) -> Array:
        return self._rng.standard_normal(shape, np.float32)

    def _wanted(self, x: Array) -> Array:
        for weight in self._weights:
            x = np.maximum(x.astype(float) @ weight, 0)
        return x

    def _setup(self, x: Array) -> Setup:
        return replace(self.common, shapes=Shapes.spanning([{"x": x}]))

    def _loaded(self, file: Path, x: Array) -> AbstractContextManager[Engine]:
        return self.runtime.load(file, self._setup(x))

    def _closeness(self, file: Path, size: int) -> float:
        x = self._random(size, _WIDTHS[0])
        with self._loaded(file, x) as engine:
            return _decibels(self._wanted(x), engine.run({"x": x})["y"])

    def _variant(self, recipe: str) -> Path:
        steps = self._request.spec.variant(f"own {recipe}").steps
        form = self.found.form
        built = Builder(steps, self._request, self.workspace, lambda: self._samples, form).build()
        file = file_from_draft(built.draft, form, self.workspace)
        return self.workspace.store.checkout(file.manifest, self.workspace.new_folder())

    def _products(self, file: Path) -> Iterator[tuple[LayerTime, Kernel]]:
        point = Point(batch_size=256, threads=self.common.threads, concurrency=1)
        setup = self._setup(np.empty((point.batch_size, _WIDTHS[0])))
        if self.runtime.has_profiler(setup):
            scratch = self.workspace.new_folder()
            profile = profile_file(self.runtime, file, setup, point, self._samples, scratch)
            yield from ((layer, layer.product) for layer in profile.layers if layer.product)


def _network(weights: list[Array]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        trial (float[batch, {_WIDTHS[0]}] x) => (float[batch, {_WIDTHS[-1]}] y) {{
            [first] a = MatMul(x, w0)
            [between] b = Relu(a)
            [second] c = MatMul(b, w1)
            [last] y = Relu(c)
        }}
    """)
    for number, weight in enumerate(weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{number}"))
    return model


def _decibels(wanted: Array, got: Array) -> float:
    if wanted.shape != got.shape:
        return 0.0
    return sqnr_db(float(np.square(wanted).sum()), float(np.square(wanted - got).sum()))


def self_test(planned: PlannedTarget, found: Available, workspace: Workspace) -> list[Check]:
    context = context_for(planned, workspace)
    if not context.runtime.loads_onnx:
        return [
            Check(name="it runs", status="skipped", detail="It loads no ONNX file to test with.")
        ]
    setup = replace(context.common, threads=usable_cores())
    uuids = [card.uuid for card in context.cards]
    try:
        with (
            holding(workspace.lock_dir, uuids, to_time=True),
            context.importing_once(),
            Child(env=context.env) as child,
        ):
            return child.call(conform, context.runtime, found, setup, not context.cards, workspace)
    except QuantbenchError as error:
        return [Check(name="it runs", status="failed", detail=str(error))]
