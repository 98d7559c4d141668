"""Put a FloatPlan into a graph: for real, or emulated in float32."""

from collections.abc import Collection, Mapping, Sequence

import onnx
import onnx_ir as ir

from quantbench_workers.compress.export import block_float
from quantbench_workers.compress.plans import FloatPlan
from quantbench_workers.graph.editing import (
    Inserter,
    constant,
    contrib_operator,
    graph_of,
    hand_over,
    name_of,
    operator,
)
from quantbench_workers.graph.skeleton import raise_opset

FLOAT = ir.DataType.FLOAT
NARROW_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
NARROW_SCALES_OPSET = 19
_BF16_CONVOLUTION_OPSET = 22
_BLOCKWISE_INPUT_AND_SCALES = (0, 2)
# Inputs with a type of their own that are settings, and no operands.
_SETTINGS = {"Resize": (1,), "Pow": (1,), "Dropout": (1,), "OneHot": (0, 1)}
# They set types or hand on sequences, and compute nothing that a 16-bit kernel would speed up.
_NEVER = {"BitCast", "CastLike", "DequantizeLinear", "Identity"}


def narrowable(node: ir.Node, opset: int, types: Mapping[str, ir.DataType]) -> tuple[int, ...]:
    """The inputs to narrow so that the node computes in 16 bits. None, if it cannot.

    They are all of its float operands. A schema may give each a type of its own, as for
    Attention's values and mask, but kernels take only one for all.
    """
    name = operator(node)
    branches = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
    if branches or name in _NEVER or not onnx.defs.has(name, opset):
        return ()
    schema = onnx.defs.get_schema(name, opset)
    allowing = _parameters_allowing(schema, ir.DataType.FLOAT16)
    slots: dict[str, list[int]] = {}  # by type parameter
    known: dict[str, ir.DataType] = {}
    for slot, value in enumerate(node.inputs):
        if value and slot not in _SETTINGS.get(name, ()):
            slots.setdefault(parameter := _parameter(schema.inputs, slot), []).append(slot)
            if dtype := types.get(name_of(value)):
                known[parameter] = dtype
    operands = allowing.intersection(slots)
    floats = {each for each in operands if each not in known or known[each].is_floating_point()}
    results = {_parameter(schema.outputs, i) for i, x in enumerate(node.outputs) if x.name}
    all_float32 = all(known.get(each) == FLOAT for each in floats)
    # The type of a result that shares none with an operand cannot be told from the schema.
    if not (all_float32 and results & floats and results & allowing <= floats):
        return ()
    return tuple(sorted(slot for each in floats for slot in slots[each]))


def _parameter(formal: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    return formal[min(index, len(formal) - 1)].type_str  # the last may be variadic


def _parameters_allowing(schema: onnx.defs.OpSchema, dtype: ir.DataType) -> set[str]:
    wanted = f"tensor({dtype.name.lower()})"
    return {x.type_param_str for x in schema.type_constraints if wanted in x.allowed_type_strs}


def write_floats(
    model: ir.Model, plan: FloatPlan, *, emulated: bool, operators: Collection[str] | None = None
) -> ir.Model:
    """Emulation rounds every input and result to the format, and computes between in float32.

    If the target has kernels only for some `operators`, the others stay in float32.
    """
    if plan.format == "bf16" and not emulated:
        model = raise_opset(model, _BF16_CONVOLUTION_OPSET)
    nodes = [node for node in model.graph.all_nodes() if node.name in plan.nodes]
    nodes = [node for node in nodes if operators is None or node.op_type in operators]
    if plan.format == "bfp16":
        block_float.round_operands(nodes)
        return model
    narrower = _Narrower(NARROW_TYPES[plan.format], model.opset_imports[""], emulated=emulated)
    for node in nodes:
        narrower.narrow(node, plan.nodes[name_of(node)])
    return model


def _input(node: ir.Node, slot: int) -> ir.Value:
    value = node.inputs[slot]
    assert value is not None
    return value


class _Narrower:
    def __init__(self, dtype: ir.DataType, opset: int, *, emulated: bool) -> None:
        self._dtype, self._opset, self._emulated = dtype, opset, emulated

        # What a narrowed node reads in place of a float32 tensor, within one graph.
        self._stand_ins: dict[tuple[ir.Value, ir.Graph], ir.Value] = {}

    def narrow(self, node: ir.Node, slots: tuple[int, ...]) -> None:
        if contrib_operator(node) == "MatMulNBits":
            for slot in _BLOCKWISE_INPUT_AND_SCALES:
                node.replace_input_with(slot, self._stand_in(_input(node, slot), node))
            self._widen_again(node.outputs[0], node)
            return
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        narrowed = {_parameter(schema.inputs, slot) for slot in slots}
        if not self._emulated and not narrowed <= _parameters_allowing(schema, self._dtype):
            return
        for slot, value in enumerate(node.inputs):
            is_new_bias = slot > max(slots) and node.op_type in ("Conv", "ConvTranspose", "Gemm")
            if value and (slot in slots or is_new_bias):  # which bias correction may have added
                node.replace_input_with(slot, self._stand_in(value, node))
        for index, output in enumerate(node.outputs):
            if output.name and _parameter(schema.outputs, index) in narrowed:
                self._widen_again(output, node)

    def _stand_in(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        key = value, graph_of(reader)
        if key not in self._stand_ins:
            nodes, source = Inserter(reader, name_of(value)), value.producer()
            if source and operator(source) == "DequantizeLinear" and self._has_fit_scale(source):
                narrow = self._with_narrow_scale(source, reader)
            elif (array := constant(value)) is not None:
                narrow = nodes.constant(array.astype(self._dtype.numpy()), self._dtype.short_name())
            else:
                narrow = nodes.add("Cast", value, to=self._dtype)
            self._stand_ins[key] = nodes.add("Cast", narrow, to=FLOAT) if self._emulated else narrow
        return self._stand_ins[key]

    def _has_fit_scale(self, quantizer: ir.Node) -> bool:
        """Ours do. Those that came with the model may be too small for 16 bits."""
        scale = constant(quantizer.inputs[1])
        if self._emulated or self._opset < NARROW_SCALES_OPSET or scale is None:
            return False
        return bool((scale.astype(self._dtype.numpy()).astype(scale.dtype) == scale).all())

    def _with_narrow_scale(self, quantizer: ir.Node, reader: ir.Node) -> ir.Value:
        """Its scale sets its type. A Cast after a DequantizeLinear would hide it from the layer."""
        operand, scale, zero = _input(quantizer, 0), _input(quantizer, 1), quantizer.inputs[2:]
        source = operand.producer()
        if quantizer.op_type == "QuantizeLinear":
            operand = self._stand_in(operand, reader)
        elif source and operator(source) == "QuantizeLinear":
            operand = self._with_narrow_scale(source, reader)
        inputs = operand, self._stand_in(scale, reader), *zero
        nodes = Inserter(reader, f"{name_of(quantizer)}_{self._dtype.short_name()}")
        return nodes.add(quantizer.op_type, *inputs, **quantizer.attributes)

    def _widen_again(self, output: ir.Value, node: ir.Node) -> None:
        """Every reader of its values gets float32. The Cast goes if only narrowed ones remain."""
        nodes = Inserter(node, name_of(output), after=True)
        readers = {each for each in output.consumers() if operator(each) not in ("Shape", "Size")}
        narrow = nodes.add("Cast", output, to=self._dtype) if self._emulated else output
        wide = nodes.add("Cast", narrow, to=FLOAT)
        hand_over(output, wide, keep=list(set(output.consumers()) - readers))
        narrow.type = ir.TensorType(self._dtype)
        self._stand_ins[wide, graph_of(node)] = wide if self._emulated else narrow
