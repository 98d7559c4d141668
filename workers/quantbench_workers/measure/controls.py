"""What a schedule's run times beside its variants, to tell the model from the machine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from quantbench.planning.request import EarlierFile
from quantbench.schema.assets import DataSummary, ModelSummary, TensorInfo
from quantbench.schema.result import Point
from quantbench.schema.workloads import Inference
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.samples import Samples
from quantbench_workers.measure.runtime_context import ModelToLoad, RuntimeContext
from quantbench_workers.measure.timed_variant import TimedVariant
from quantbench_workers.workspace import Workspace

# Every stored history is relative to this work, so it must never change.
_CHANNELS, _SIDE, _LAYERS = 64, 56, 3
_SHAPE = (1, _CHANNELS, _SIDE, _SIDE)


class _Control(TimedVariant):
    is_control = True


class _AlwaysTheSame(Samples):
    def for_timing(self, *_: object, **__: object) -> list[Tensors]:
        return [{"x0": np.random.default_rng(0).random(_SHAPE, np.float32)}]


def reference_workload(
    context: RuntimeContext, points: Sequence[Point], workspace: Workspace
) -> TimedVariant:
    """A few convolutions. Of each point it takes the threads and concurrency, but not the size."""
    path = workspace.new_folder() / "reference.onnx"
    summary = _write_reference(path)
    samples = _AlwaysTheSame.of(path, summary, DataSummary(samples=1, arrays=(), size_bytes=0))
    inference = replace(context, common=replace(context.common, workload=Inference()))
    return _Control(inference, dict.fromkeys(points, ModelToLoad(path)), samples)


def earlier_files(
    files: Sequence[EarlierFile],
    present: Mapping[str, ModelToLoad],
    context: RuntimeContext,
    samples: Samples,
    workspace: Workspace,
) -> Mapping[str, TimedVariant]:
    """By variant. Each is fed as that variant's `present` file is."""
    models: dict[str, dict[Point, ModelToLoad]] = {each.variant: {} for each in files}
    paths: dict[str, Path] = {}
    for each in files:
        if (name := str(each.manifest)) not in paths:
            paths[name] = workspace.store.checkout(each.manifest, workspace.new_folder())
        like = present.get(each.variant, ModelToLoad(paths[name]))
        models[each.variant][each.point] = like._replace(path=paths[name])
    return {variant: _Control(context, own, samples) for variant, own in models.items()}


def _write_reference(path: Path) -> ModelSummary:
    rng, nodes, weights = np.random.default_rng(0), [], []
    for n in range(_LAYERS):
        kernel = rng.normal(0, 0.06, (_CHANNELS, _CHANNELS, 3, 3)).astype(np.float32)
        weights.append(numpy_helper.from_array(kernel, f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"y{n}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"y{n}"], [f"x{n + 1}"]))
    names = "x0", f"x{_LAYERS}"
    first, last = (helper.make_tensor_value_info(x, TensorProto.FLOAT, _SHAPE) for x in names)
    graph = helper.make_graph(nodes, "reference", [first], [last], weights)
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    given, taken = (TensorInfo(name=x, dtype="float32", shape=_SHAPE) for x in names)
    return ModelSummary(
        inputs=(given,), outputs=(taken,), opset=17, operators={}, parameters=0, size_bytes=0
    )
