"""What does not fit the range of fp16."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from quantbench.errors import BadData, Unsupported
from quantbench_workers.compress.context import Context
from quantbench_workers.graph.editing import constant, is_constant, name_of
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

FP16_LARGEST = 65504.0
_HEADROOM = 2  # for inputs a little wilder than the calibration samples
_FP16_SMALLEST = 6.1e-5

Narrowed = dict[ir.Node, tuple[int, ...]]


def overflowing_tensors(
    model: ir.Model, chosen: Narrowed, runner: GraphRunner, context: Context, notes: list[str]
) -> dict[str, float]:
    """The tensors that come near fp16's largest value, with the largest that each reached."""
    values = {value for node, slots in chosen.items() for value in _touched(node, slots)}
    peaks = {
        name_of(each): _peak(array) for each in values if (array := constant(each)) is not None
    }
    computed = sorted(name_of(value) for value in values if not is_constant(value))
    try:
        for tensors in runner.watch(model, computed, context.samples, "Looking for overflow"):
            for name, tensor in tensors.items():
                peaks[name] = max(peaks.get(name, 0.0), _peak(tensor))
    except (BadData, Unsupported):
        if not context.random_samples or runner.device not in ("auto", "cpu"):
            raise
    if context.random_samples:
        notes.append("Without real samples, activations that overflow fp16 may have been missed.")
    return {name: peaks[name] for name in sorted(peaks) if peaks[name] > FP16_LARGEST / _HEADROOM}


def unfit_for_fp16(chosen: Narrowed, overflowing: Mapping[str, float]) -> dict[str, str]:
    reasons = {}
    for node, slots in chosen.items():
        touched = _touched(node, slots)
        scalars = [a for value in touched if (a := constant(value)) is not None and a.size == 1]
        if any(value.name in overflowing for value in touched):
            reasons[name_of(node)] = "its values would overflow fp16"
        elif any(0 < _peak(scalar) < _FP16_SMALLEST for scalar in scalars):
            reasons[name_of(node)] = "it has a constant too small for fp16"
    return reasons


def _touched(node: ir.Node, slots: Sequence[int]) -> list[ir.Value]:
    return [value for value in (node.outputs[0], *(node.inputs[slot] for slot in slots)) if value]


def _peak(array: np.ndarray) -> float:
    """Infinity is no overflow: fp16 has it too."""
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return peak if np.isfinite(peak) else _peak(array[np.isfinite(array)])
