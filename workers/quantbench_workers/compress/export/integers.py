"""Put an IntegerPlan into a graph."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.compress import fp8
from quantbench_workers.compress.export.floats import NARROW_SCALES_OPSET, NARROW_TYPES
from quantbench_workers.compress.export.placement import MOVING, place
from quantbench_workers.compress.plans import (
    FloatPlan,
    IntegerPlan,
    Mode,
    QuantizedWeight,
    Roundings,
)
from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    graph_of,
    hand_over,
    name_of,
    operator,
    remove,
    set_constant,
    set_input,
)
from quantbench_workers.graph.layers import Kind, Layer, find_layers
from quantbench_workers.graph.skeleton import raise_opset
from quantbench_workers.runtimes.forms import Form

_MORE_TYPES_OPSET = 21  # int4, int16, and fp8 without a zero point


def write_quantized(
    model: ir.Model, plan: IntegerPlan, roundings: Roundings, form: Form, floats: FloatPlan | None
) -> ir.Model:
    """`floats` is the plan that will be written next, whose type the scales must fit."""
    packs = plan.style.integer_storage and any(4 in roundings[name] for name in plan.modes)
    if packs or _is_wide(plan) or plan.is_fp8:
        model = raise_opset(model, _MORE_TYPES_OPSET)
    elif floats:
        model = raise_opset(model, NARROW_SCALES_OPSET)
    layers = find_layers(model)
    scale_type = NARROW_TYPES[floats.format] if floats else ir.DataType.FLOAT
    writer = _Writer(plan, scale_type.numpy(), emulates_fp8=not form.loads("fp8"))
    writer.quantize_activations(model, _in_mode("static", layers, plan))
    for layer in layers:
        if layer.name in plan.modes:
            widths, wanted = roundings[layer.name], 8 if floats else form.weight_bits
            bits = wanted if wanted in widths else min(widths)
            writer.quantize_layer(layer, plan.modes[layer.name], widths[bits], bits)
        elif plan.style.quantized_outputs:
            _shield(layer)
    return model


def fake_quantize(model: ir.Model, plan: IntegerPlan) -> ir.Model:
    """Round the activations as the real graph will, but leave its layers computing in float."""
    model = raise_opset(model, _MORE_TYPES_OPSET) if _is_wide(plan) else model
    layers = find_layers(model)
    _Writer(plan, np.dtype(np.float32)).quantize_activations(
        model, _in_mode("static", layers, plan)
    )
    for layer in _in_mode("dynamic", layers, plan):
        nodes = Inserter(layer.node, layer.name)
        parts = nodes.add_many("DynamicQuantizeLinear", [layer.input], {}, 3)
        layer.node.replace_input_with(layer.input_slot, nodes.add("DequantizeLinear", *parts))
    return model


def _in_mode(mode: Mode, layers: Sequence[Layer], plan: IntegerPlan) -> list[Layer]:
    return [layer for layer in layers if plan.modes.get(layer.name) == mode]


def _is_wide(plan: IntegerPlan) -> bool:
    return plan.activation_type in ("int16", "uint16")


def _shield(layer: Layer) -> None:
    """Keep a float layer in float: onnxruntime quantizes any that it finds after a Dequantize."""
    source = layer.input.producer()
    while source and operator(source) in MOVING and source.inputs[0]:
        source = source.inputs[0].producer()
    if operator(source) == "DequantizeLinear" and layer.kind not in (Kind.TABLE, Kind.RECURRENT):
        # The sum of one tensor is the one identity that its optimizer does not see through.
        copy = Inserter(layer.node, layer.name).add("Sum", layer.input)
        layer.node.replace_input_with(layer.input_slot, copy)


class _Writer:
    def __init__(self, plan: IntegerPlan, scale_type: np.dtype, emulates_fp8: bool = False) -> None:
        self._plan, self._style = plan, plan.style
        self._scale_type, self._emulates_fp8 = scale_type, emulates_fp8
        self._dynamic: dict[tuple[ir.Value, ir.Graph], list[ir.Value]] = {}

    def quantize_activations(self, model: ir.Model, static_layers: list[Layer]) -> None:
        placement = place(model, static_layers, quantized_outputs=self._style.quantized_outputs)
        for value in placement.writes:
            producer = value.producer()
            assert producer is not None
            readers = set(value.consumers())
            rounded = self._round_trip(value, Inserter(producer, name_of(value), after=True))
            hand_over(value, rounded, keep=list(set(value.consumers()) - readers))
        made: dict[tuple[ir.Value, ir.Graph], ir.Value] = {}
        for node, slot in placement.reads:
            read, graph = node.inputs[slot], graph_of(node)
            assert read is not None
            if operator(read.producer()) != "DequantizeLinear" or read.graph is not graph:
                if (read, graph) not in made:
                    made[read, graph] = self._round_trip(read, Inserter(node, name_of(read)))
                node.replace_input_with(slot, made[read, graph])

    def quantize_layer(
        self, layer: Layer, mode: Mode, rounding: QuantizedWeight, bits: int
    ) -> None:
        if rounding.bias_shift.size:
            layer.shift_bias(rounding.bias_shift)
        rounding = self._with_scales_that_fit(rounding)
        bits = bits if self._style.integer_storage else 8
        if layer.kind is Kind.TABLE:
            _write_table(layer, rounding, bits)
        elif mode == "dynamic":
            self._write_dynamic(layer, rounding, bits)
        else:
            # On the fine scale of 16-bit activations, a bias would not fit into int32.
            integer_bias = not (self._style.symmetric or _is_wide(self._plan))
            if mode == "static" and layer.is_linear and integer_bias:
                _write_bias(layer, rounding)
            self._write_weight(layer, rounding, bits)

    def _round_trip(self, value: ir.Value, nodes: Inserter) -> ir.Value:
        low, high = self._plan.ranges[name_of(value)]
        if self._plan.is_fp8:
            return self._round_trip_in_fp8(value, max(-low, high), nodes)
        dtype = np.dtype("int8" if self._style.symmetric else self._plan.activation_type or "uint8")
        lowest, levels = np.iinfo(dtype).min, 2 ** np.iinfo(dtype).bits
        if self._style.symmetric or self._plan.symmetric:
            # 127 in 128 whatever the width, so that a power of two stays one.
            scale, below_zero = max(-low, high) / (127 * levels / 256), levels // 2
        else:
            scale = (high - low) / (levels - 1)
            below_zero = round(-low / scale)
        zero = dtype.type(lowest + below_zero)
        grid = nodes.constant(self._fitted(scale), "scale"), nodes.constant(zero, "zero_point")
        return nodes.add("DequantizeLinear", nodes.add("QuantizeLinear", value, *grid), *grid)

    def _round_trip_in_fp8(self, value: ir.Value, largest: float, nodes: Inserter) -> ir.Value:
        scale = self._fitted(largest / fp8.LARGEST)
        if self._emulates_fp8:
            return fp8.emulate(nodes, value, scale)
        # No zero point: given one in fp8, onnxruntime drops the Relu before it, as if for uint8.
        stored = nodes.constant(scale, "scale")
        narrow = nodes.add("QuantizeLinear", value, stored, output_dtype=ir.DataType.FLOAT8E4M3FN)
        return nodes.add("DequantizeLinear", narrow, stored)

    def _fitted(self, scales: Array | float) -> Array:
        """In float32, the next that the scales' type holds. A smaller one would clip, or be 0."""
        exact = np.asarray(scales, np.float32)
        narrow = exact.astype(self._scale_type)
        above = np.nextafter(narrow, np.array(np.inf, self._scale_type))
        return np.where(narrow.astype(np.float32) < exact, above, narrow).astype(np.float32)

    def _with_scales_that_fit(self, rounding: QuantizedWeight) -> QuantizedWeight:
        """Only the levels of a scale that fp16 can barely tell from zero move."""
        if self._scale_type == np.float32:
            return rounding
        scales, nearest = (
            self._fitted(rounding.scales),
            fp8.nearest if self._plan.is_fp8 else np.rint,
        )
        levels = nearest(rounding.weights / scales[:, None]).astype(rounding.integers.dtype)
        return rounding._replace(integers=levels, scales=scales)

    def _write_weight(self, layer: Layer, rounding: QuantizedWeight, bits: int) -> None:
        nodes = Inserter(layer.node, name_of(layer.weight))
        integers, scales = layer.from_rows(rounding.integers), _plain(rounding.scales)
        zeros = np.zeros(scales.shape, np.int8)
        if self._plan.is_fp8 and self._emulates_fp8:
            set_constant(layer.node, layer.slot, layer.from_rows(rounding.weights))
            return
        if self._plan.is_fp8:
            zeros = zeros.astype(fp8.E4M3)
            stored = nodes.constant(integers.astype(fp8.E4M3), "quantized")
        elif layer.slot == 0 and bits > 4 and not self._style.symmetric:
            # Integer kernels want their left operand unsigned.
            zeros = np.full(scales.shape, 128, np.uint8)
            stored = nodes.constant(integers.view(np.uint8) ^ zeros, "quantized")
        else:
            stored = _store(nodes, integers, bits)
        axis = {"axis": layer.channel_axis} if scales.ndim else {}
        weight = nodes.add("DequantizeLinear", stored, scales, zeros, **axis)
        layer.node.replace_input_with(layer.slot, weight)

    def _write_dynamic(self, layer: Layer, rounding: QuantizedWeight, bits: int) -> None:
        """The sequence of nodes that onnxruntime fuses into one kernel."""
        node, nodes = layer.node, Inserter(layer.node, layer.name)
        key = layer.input, graph_of(node)
        if key not in self._dynamic:
            self._dynamic[key] = list(nodes.add_many("DynamicQuantizeLinear", [layer.input], {}, 3))
        integers, scale, zero = self._dynamic[key]
        scales = _plain(rounding.scales)
        if layer.kind is Kind.CONVOLUTION:
            along_channels = (-1, *[1] * (len(layer.shape) - 2))
            weight = _store(nodes, layer.from_rows(rounding.integers), bits)
            sums = nodes.add("ConvInteger", integers, weight, zero, **node.attributes)
        else:
            along_channels = (-1,)
            weight = _store(nodes, rounding.integers.T, bits)
            sums = nodes.add(
                "MatMulInteger", integers, weight, zero, np.zeros(scales.shape, np.int8)
            )
        both_scales = nodes.add(
            "Mul", scale, scales.reshape(along_channels) if scales.ndim else scales
        )
        result = nodes.add("Mul", nodes.add("Cast", sums, to=ir.DataType.FLOAT), both_scales)
        if node.op_type != "MatMul" and (bias := layer.bias) is not None:
            result = nodes.add("Add", result, bias.reshape(along_channels))
        hand_over(node.outputs[0], result)
        remove(node)
        if product := sums.producer():
            product.name = node.name  # so that profiles speak of the user's layer


def _write_bias(layer: Layer, rounding: QuantizedWeight) -> None:
    """Integer kernels add the bias as int32, on the scale of the products."""
    source, bias = layer.input.producer(), layer.bias
    input_scale = constant(source.inputs[1]) if source else None
    if bias is None or layer.bias_site is None or input_scale is None or input_scale.size > 1:
        return
    scales = _plain(rounding.scales) * input_scale.reshape(())
    integers = np.rint(bias.astype(np.float64) / scales).clip(-(2**31), 2**31 - 1).astype(np.int32)
    nodes = Inserter(layer.node, f"{layer.name}_bias")
    axis = {"axis": 0} if scales.ndim else {}
    set_input(*layer.bias_site, nodes.add("DequantizeLinear", integers, scales, **axis))


def _write_table(layer: Layer, rounding: QuantizedWeight, bits: int) -> None:
    """Look up integers and their scales, so that only the rows in use are ever converted."""
    nodes = Inserter(layer.node, layer.name)
    table = _store(nodes, rounding.integers, bits)
    rows = nodes.add("Cast", nodes.add("Gather", table, layer.input), to=ir.DataType.FLOAT)
    scales: Array | ir.Value = rounding.scales
    if len(rounding.scales) > 1:
        scales = nodes.add("Gather", rounding.scales[:, None], layer.input)
    hand_over(layer.node.outputs[0], nodes.add("Mul", rows, scales))
    remove(layer.node)


def _store(nodes: Inserter, integers: Array, bits: int) -> ir.Value:
    """Give the weights as int8. A runtime widens 4-bit ones once, as it loads them."""
    if bits > 4:
        return nodes.constant(integers, "quantized")
    packed = nodes.constant(integers.astype(ml_dtypes.int4), "quantized")
    return nodes.add("Cast", packed, to=ir.DataType.INT8)


def _plain(scales: Array) -> Array:
    """One scale for a whole tensor is written as a scalar."""
    return scales.reshape(()) if len(scales) == 1 else scales
