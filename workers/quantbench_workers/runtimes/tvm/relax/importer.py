"""From ONNX to Relax, with the integer operators that TVM's own importer lacks or widens."""

from typing import Any

import numpy as np
import onnx_ir as ir
from tvm import relax
from tvm.ir import GenericConst
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from quantbench_workers.arrays import Array
from quantbench_workers.runtimes.tvm.relax.integers.kernels import OUTPUTS_AT_ONCE

PRODUCTS = ("Conv", "ConvInteger", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger")


def to_relax(model: ir.Model, activations: str | None) -> Any:
    """`activations` is the type that integer kernels take. None imports as TVM itself would."""
    importer = _Importer(activations) if activations else ONNXGraphImporter({}, {})
    return importer.from_onnx(ir.to_proto(model).graph, model.opset_imports[""])


class _Importer(ONNXGraphImporter):  # type: ignore[misc]
    def __init__(self, activations: str) -> None:
        super().__init__({}, {})
        self._activations = activations

    def _check_for_unsupported_ops(self, graph: Any) -> None:
        others = [node for node in graph.node if node.op_type != "ConvInteger"]
        super()._check_for_unsupported_ops(type(graph)(node=others))

    def _convert_operator(self, op_name: str, inputs: Any, attrs: Any, opset: int) -> Any:
        converted = None
        if op_name in ("ConvInteger", "MatMulInteger") and _has_plain_weights(op_name, inputs):
            converted = self._product(inputs, attrs)
        elif op_name in ("QuantizeLinear", "DequantizeLinear"):
            converted = _elementwise(op_name, inputs[0], *map(_array, (inputs[1], inputs[2])))
        elif op_name == "Sum" and len(inputs) == 1:
            converted = inputs[0]
        elif op_name == "Clip" and inputs[1] is not None and inputs[2] is not None:
            converted = _clipped(*inputs)  # TVM's own, too, cannot change its layout
        if converted is None:
            return super()._convert_operator(op_name, inputs, attrs, opset)
        return self.bb.normalize(converted)

    def _product(self, inputs: Any, attrs: dict[str, Any]) -> Any:
        data, weights, zero = inputs[0], inputs[1].value.numpy(), inputs[2]
        given = str(data.ty.dtype.dtype)
        shift = np.iinfo(self._activations).min - np.iinfo(given).min
        if shift:
            moved = relax.op.add(relax.op.astype(data, "int32"), relax.const(shift, "int32"))
            data = self.bb.normalize(relax.op.astype(moved, self._activations))
        if weights.ndim == 4:
            sums, weight_sums = _convolution(data, weights, attrs)
        else:
            sums, weight_sums = _matrix_product(data, weights)
        # Σ (x − zero) w = Σ x w − zero Σ w, where padding counts in neither sum.
        if zero is not None and _array(zero) is None:
            zero = relax.op.add(relax.op.astype(zero, "int32"), relax.const(shift, "int32"))
            return relax.op.subtract(sums, relax.op.multiply(zero, relax.const(weight_sums)))
        offset = shift + (0 if zero is None else zero.value.numpy().item())
        return relax.op.subtract(sums, relax.const(offset * weight_sums)) if offset else sums


def _convolution(data: Any, weights: Array, attrs: dict[str, Any]) -> tuple[Any, Array]:
    """Its sums, and at each output the sum of the weights that met no padding."""
    sizes, window = [int(each) for each in data.ty.shape][2:], weights.shape[2:]
    strides, dilations = (attrs.get(name, (1, 1)) for name in ("strides", "dilations"))
    reaches = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
    pads, groups = _pads(attrs, sizes, reaches, strides), attrs.get("group", 1)
    filled = _with_whole_blocks(weights, 0) if groups == 1 else weights
    sums = relax.op.nn.conv2d(
        data, relax.const(filled), strides, pads, dilations, groups, out_dtype="int32"
    )
    if filled.shape != weights.shape:
        sums = relax.op.strided_slice(sums, [1], [0], [len(weights)])
    inside = []
    for axis, size in enumerate(sizes):
        starts = np.arange(-pads[axis], size + pads[axis + 2] - reaches[axis] + 1, strides[axis])
        places = starts[:, None] + np.arange(window[axis]) * dilations[axis]
        met = (places >= 0) & (places < size)
        inside.append(met[:1] if met.all() else met)
    by_tap = weights.sum(axis=1, dtype=np.int32)
    return sums, np.einsum("okl,hk,wl->ohw", by_tap, *inside)[None].astype(np.int32)


def _matrix_product(data: Any, weights: Array) -> tuple[Any, Array]:
    filled = _with_whole_blocks(weights, 1)
    sums = relax.op.matmul(data, relax.const(filled), out_dtype="int32")
    if filled.shape != weights.shape:
        sums = relax.op.strided_slice(sums, [data.ty.ndim - 1], [0], [weights.shape[1]])
    return sums, weights.sum(axis=0, dtype=np.int32)


def _pads(attrs: dict[str, Any], sizes: list[int], reaches: list[int], strides: Any) -> list[int]:
    mode = attrs.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return list(attrs.get("pads", (0, 0, 0, 0)))
    totals = [
        max((size - 1) // stride * stride + reach - size, 0)
        for size, reach, stride in zip(sizes, reaches, strides, strict=True)
    ]
    less, more = [each // 2 for each in totals], [each - each // 2 for each in totals]
    return less + more if mode == b"SAME_UPPER" else more + less


def _with_whole_blocks(weights: Array, axis: int) -> Array:
    padding = [(0, 0)] * weights.ndim
    padding[axis] = (0, -weights.shape[axis] % OUTPUTS_AT_ONCE)
    return np.pad(weights, padding)


def _elementwise(op_name: str, data: Any, scale: Array | None, zero: Array | None) -> Any:
    """TVM's own two operators would each force the channels back to where ONNX has them."""
    if scale is None or zero is None or scale.size > 1 or scale.dtype != np.float32:
        return None
    if zero.dtype not in (np.int8, np.uint8):
        return None
    op, limits = relax.op, np.iinfo(zero.dtype)
    # A scalar would be written into the kernel, and no two layers would share tuning records.
    shape = (1,) * data.ty.ndim
    step, origin = (relax.const(np.full(shape, each, np.float32)) for each in (scale, zero))
    if op_name == "DequantizeLinear":
        return op.multiply(op.subtract(op.astype(data, "float32"), origin), step)
    rounded = op.add(op.round(op.divide(data, step)), origin)
    bounds = (relax.const(each, "float32") for each in (limits.min, limits.max))
    return op.astype(_clipped(rounded, *bounds), zero.dtype.name)


def _clipped(data: Any, least: Any, most: Any) -> Any:
    return relax.op.minimum(relax.op.maximum(data, least), most)


def _has_plain_weights(op_name: str, inputs: Any) -> bool:
    weights, their_zero = _array(inputs[1]), _array(inputs[3])
    return (
        weights is not None
        and weights.dtype == np.int8
        and weights.ndim == (4 if op_name == "ConvInteger" else 2)
        and (inputs[3] is None or (their_zero is not None and not their_zero.any()))
        and (inputs[2] is None or all(size == 1 for size in inputs[2].ty.shape))
    )


def _array(expression: Any) -> Array | None:
    return expression.value.numpy() if isinstance(expression, GenericConst) else None
