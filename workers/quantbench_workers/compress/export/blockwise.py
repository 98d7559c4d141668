"""Write block-wise weights: as onnxruntime's MatMulNBits, or as ONNX's own DequantizeLinear."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np
import onnx_ir as ir

from quantbench_workers.arrays import Array
from quantbench_workers.compress.plans import BlockWeight, in_pairs
from quantbench_workers.graph.editing import CONTRIB, Inserter, input_of, replace_node
from quantbench_workers.graph.layers import Kind, Layer, find_layers
from quantbench_workers.graph.skeleton import raise_opset
from quantbench_workers.runtimes.forms import Form

_BLOCKED_OPSET = 21
_INT8_ARITHMETIC = 4  # the accuracy level. Without one, the kernels compute in float
_FLOAT = ir.DataType.FLOAT


def write_blocks(model: ir.Model, blocks: Mapping[str, BlockWeight], form: Form) -> ir.Model:
    """A table that is also a product's weight has equal bytes, which are then stored once."""
    if form.packed_products:
        model.opset_imports.setdefault(CONTRIB, 1)
    else:
        model = raise_opset(model, _BLOCKED_OPSET)
    product = _packed_product if form.packed_products else _dequantized_product
    table = _lookup if form.packed_products or form.integer_storage else _table_in_float
    for layer in find_layers(model):
        if weight := blocks.get(layer.name):
            (table if layer.kind is Kind.TABLE else product)(layer, weight)
    return model


def _packed_product(layer: Layer, weight: BlockWeight) -> None:
    before = Inserter(layer.node, layer.name)
    zeros = in_pairs(weight.zeros) if weight.bits == 4 else weight.zeros
    inputs: list[ir.Value | Array] = [
        layer.input,
        weight.packed,
        before.add("Cast", weight.scales, to=_FLOAT),
    ]
    attributes = {
        "K": layer.row_length,
        "N": len(weight.packed),
        "bits": int(weight.bits),
        "block_size": weight.block,
        "accuracy_level": _INT8_ARITHMETIC,
    }
    inputs += [zeros] if zeros.size else []
    [product] = before.add_many("MatMulNBits", inputs, attributes, 1, CONTRIB)
    _replace(layer, product, before)


def _dequantized_product(layer: Layer, weight: BlockWeight) -> None:
    """Laid out so that onnxruntime fuses the two nodes. TensorRT takes only signed integers."""
    before, length = Inserter(layer.node, layer.name), layer.row_length
    codes = weight.codes.reshape(len(weight.packed), -1)[:, :length].T
    signed, unsigned = (
        (ml_dtypes.int4, ml_dtypes.uint4) if weight.bits == 4 else (np.int8, np.uint8)
    )
    scales = np.ascontiguousarray(weight.scales.T, np.float32)
    if weight.zeros.size:
        inputs = [codes.astype(unsigned), scales, weight.zeros.T.astype(unsigned)]
    else:
        inputs = [(codes.astype(np.int16) - 2 ** (int(weight.bits) - 1)).astype(signed), scales]
    wide = before.add("DequantizeLinear", *inputs, axis=0, block_size=weight.block)
    _replace(layer, before.add("MatMul", layer.input, wide), before)


def _replace(layer: Layer, product: ir.Value, before: Inserter) -> None:
    bias = input_of(layer.node, 2)
    replace_node(layer.node, [before.add("Add", product, bias) if bias else product], product)


def _table_in_float(layer: Layer, weight: BlockWeight) -> None:
    """The same values, for TensorRT, which reads integers only through DequantizeLinear."""
    layer.set_rows(weight.rows(layer.row_length))


def _lookup(layer: Layer, weight: BlockWeight) -> None:
    """Only the rows that are read are widened, with operators that every runtime has."""
    before, ids = Inserter(layer.node, layer.name), layer.input
    looked_up = before.add("Gather", weight.packed, ids)

    def for_each_block(table: Array) -> ir.Value:
        rows = before.add("Cast", before.add("Gather", table, ids), to=_FLOAT)
        return before.add("Unsqueeze", rows, np.array([-1]))

    zeros = for_each_block(weight.zeros) if weight.zeros.size else np.float32(128)
    centred = before.add("Sub", before.add("Cast", looked_up, to=_FLOAT), zeros)
    blocks = before.add("Mul", centred, for_each_block(weight.scales))
    padded = weight.packed[0].size
    shape = before.add("Concat", before.add("Shape", ids), np.array([padded]), axis=0)
    rows = before.add("Reshape", blocks, shape)
    if padded != layer.row_length:
        rows = before.add("Slice", rows, *(np.array([x]) for x in (0, layer.row_length, -1)))
    replace_node(layer.node, [rows], looked_up)
