"""The network that is being fine-tuned: a Draft as it will compute, but with weights in float."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.export.block_float import summed_axes, to_block_float
from quantbench_workers.compress.export.floats import NARROW_TYPES, write_floats
from quantbench_workers.compress.export.integers import fake_quantize
from quantbench_workers.compress.plans import QuantizedWeight
from quantbench_workers.graph.editing import add_constant, name_of, set_input
from quantbench_workers.graph.layers import Layer, find_layers
from quantbench_workers.graph.passes.name_everything import name_everything
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner


class Student:
    """`model` is the graph to train, and `draft` has all that was learned so far.

    What a layer has learned is given as its `bias_shift`, and either its float `rows` or its
    `integers` and `scales`.
    """

    def __init__(self, draft: Draft, bits: int | None, runner: GraphRunner) -> None:
        roundings = {name: dict(widths) for name, widths in draft.roundings.items()}
        self.draft = replace(draft, model=draft.model.clone(), roundings=roundings)
        self.bits = bits
        self.layers = {layer.name: layer for layer in find_layers(self.draft.model)}
        model = draft.model.clone()
        for layer in find_layers(model):
            if rounding := self.rounding_of(layer):
                layer.set_rows(rounding.weights)
            if layer.is_linear:
                layer.shift_bias(self.bias_shift_of(layer))
        if draft.integers:
            model = fake_quantize(model, draft.integers)
        if draft.floats:
            model = write_floats(model, draft.floats, emulated=True)
        name_everything(model)
        runner.pin(model)
        self.model: ir.Model = model
        self._nodes = {name_of(node): node for node in model.graph}

    def rounding_of(self, layer: Layer) -> QuantizedWeight | None:
        if self.draft.integers is None or layer.name not in self.draft.integers.modes:
            return None
        return self.draft.roundings[layer.name][self._width_of(layer)]

    def bias_shift_of(self, layer: Layer) -> Array:
        rounding = self.rounding_of(layer)
        if rounding and rounding.bias_shift.size:
            return rounding.bias_shift
        return np.zeros(layer.size // layer.row_length if layer.is_linear else 0, np.float32)

    def narrowed(self, layer: Layer, weight: Array) -> Array | None:
        """The weight in the Draft's float format, if the layer has one."""
        plan = self.draft.floats
        if plan is None or layer.node.name not in plan.nodes:
            return None
        if plan.format == "bfp16":
            return to_block_float(weight, summed_axes(layer.node)[layer.slot])
        return weight.astype(NARROW_TYPES[plan.format].numpy()).astype(np.float32)

    def learn(self, layer: Layer, learned: Tensors) -> None:
        shift = learned["bias_shift"]
        if "integers" in learned:
            rounding = QuantizedWeight(learned["integers"], learned["scales"], shift)
            self.draft.roundings[layer.name][self._width_of(layer)] = rounding
            weight = layer.from_rows(rounding.weights)
        else:
            layer.set_rows(learned["rows"])
            if shift.any():
                layer.shift_bias(shift)
            weight, shift = layer.from_rows(learned["rows"]), np.zeros_like(shift)
            weight = weight if (narrow := self.narrowed(layer, weight)) is None else narrow
        self._set(layer.node, layer.slot, weight)
        if layer.is_linear and (site := layer.bias_site):
            self._set(*site, shift if layer.bias is None else layer.bias + shift)

    def _width_of(self, layer: Layer) -> int:
        widths = self.draft.roundings[layer.name]
        return self.bits if self.bits in widths else min(widths)

    def _set(self, like: ir.Node, slot: int, array: Array) -> None:
        name = f"{like.name}_learned_{slot}"
        set_input(self._nodes[name_of(like)], slot, add_constant(self.model.graph, name, array))
