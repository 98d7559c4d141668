"""Put a FloatPlan into a graph: for real, or emulated in float32."""

import onnx
import onnx_ir as ir

from quantbench_workers.compress.export import block_float
from quantbench_workers.compress.plans import FloatPlan
from quantbench_workers.graph.editing import Inserter, constant, graph_of, hand_over, name_of
from quantbench_workers.graph.skeleton import raise_opset

FLOAT = ir.DataType.FLOAT
NARROW_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
_BF16_CONVOLUTION_OPSET = 22


def write_floats(model: ir.Model, plan: FloatPlan, *, emulated: bool) -> ir.Model:
    """Emulation rounds every input and result to the format, and computes between in float32."""
    if plan.format == "bf16" and not emulated:
        model = raise_opset(model, _BF16_CONVOLUTION_OPSET)
    nodes = [node for node in model.graph.all_nodes() if node.name in plan.nodes]
    if plan.format == "bfp16":
        block_float.round_operands(nodes)
        return model
    narrower = _Narrower(NARROW_TYPES[plan.format], model.opset_imports[""], emulated=emulated)
    for node in nodes:
        narrower.narrow(node, plan.nodes[name_of(node)])
    return model


class _Narrower:
    def __init__(self, dtype: ir.DataType, opset: int, *, emulated: bool) -> None:
        self._dtype, self._opset, self._emulated = dtype, opset, emulated
        # What a narrowed node reads in place of a float32 tensor, within one graph.
        self._stand_ins: dict[tuple[ir.Value, ir.Graph], ir.Value] = {}

    def narrow(self, node: ir.Node, slots: tuple[int, ...]) -> None:
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        shared = schema.outputs[0].type_str
        allowed = next(each for each in schema.type_constraints if each.type_param_str == shared)
        if (
            not self._emulated
            and f"tensor({self._dtype.name.lower()})" not in allowed.allowed_type_strs
        ):
            return
        for slot in slots:
            if value := node.inputs[slot]:
                node.replace_input_with(slot, self._stand_in(value, node))
        for index, output in enumerate(node.outputs):
            if (
                output.name
                and schema.outputs[min(index, len(schema.outputs) - 1)].type_str == shared
            ):
                self._widen_again(output, node)

    def _stand_in(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        key = value, graph_of(reader)
        if key not in self._stand_ins:
            nodes = Inserter(reader, name_of(value))
            if (array := constant(value)) is not None:
                narrow = nodes.constant(array.astype(self._dtype.numpy()), self._dtype.short_name())
            else:
                narrow = nodes.add("Cast", value, to=self._dtype)
            self._stand_ins[key] = nodes.add("Cast", narrow, to=FLOAT) if self._emulated else narrow
        return self._stand_ins[key]

    def _widen_again(self, output: ir.Value, node: ir.Node) -> None:
        """Every reader gets float32. The Cast goes again if only narrowed ones remain."""
        nodes, readers = Inserter(node, name_of(output), after=True), set(output.consumers())
        narrow = nodes.add("Cast", output, to=self._dtype) if self._emulated else output
        wide = nodes.add("Cast", narrow, to=FLOAT)
        hand_over(output, wide, keep=list(set(output.consumers()) - readers))
        narrow.type = ir.TensorType(self._dtype)
        self._stand_ins[wide, graph_of(node)] = wide if self._emulated else narrow
