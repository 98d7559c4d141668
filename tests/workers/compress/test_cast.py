"""fp16, bf16 and bfp16."""

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from onnx.reference import ReferenceEvaluator

from quantbench.errors import BadSpec
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.export import block_float
from quantbench_workers.compress.export.materialize import export
from quantbench_workers.compress.plans import FloatPlan
from quantbench_workers.graph.editing import Inserter
from quantbench_workers.graph.passes.prepare import tidy
from quantbench_workers.runtimes.forms import CPU_WITHOUT_VNNI, TENSORRT
from tests.builders import Net, classifier, images, run_model
from tests.workers.harness import compress, sqnr_db

DATA = {"image": images(16)}


def test_fp16_is_a_real_half_precision_graph_between_float32_edges():
    result = compress(classifier(), DATA, "fp16")

    assert {array.dtype.name for array in result.constants.values()} == {"float16"}
    assert result.operators["Cast"] == 2
    assert result.sqnr_db > 55


def test_no_tensor_is_widened_only_to_read_its_shape():
    net = Net()
    y = net.linear(net.input("x", "batch", 16), 16, 16)
    model = net.model(net.op("Reshape", net.linear(y, 16, 16), net.op("Shape", y)))
    model.graph.output[0].type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * 2))

    assert compress(model, {"x": net.random(8, 16)}, "fp16", TENSORRT).operators["Cast"] == 2


def test_emulated_fp16_rounds_as_true_half_precision_does():
    real = compress(classifier(), DATA, "fp16")
    emulated = compress(classifier(), DATA, "fp16", CPU_WITHOUT_VNNI.emulating())
    assert 50 < emulated.sqnr_db < real.sqnr_db - 1


@pytest.mark.parametrize("square", ["Pow", "Mul"])
def test_fp16_keeps_in_float32_what_would_overflow(square):
    net = Net()
    large = net.op("MatMul", net.input("x", "batch", 16), net.random(16, 16, scale=150))
    squares = net.op(square, large, 2.0 if square == "Pow" else large, name="square")
    size = net.op("Sqrt", net.op("Add", net.op("ReduceMean", squares, axes=[-1]), 1e-9))
    model = net.model(net.linear(net.op("Div", large, size), 16, 4))
    data = {"x": net.random(16, 16)}

    result = compress(model, data, "fp16")

    # onnxruntime's CPU kernels would hide an overflow, so this computes in true float16.
    true_half = ReferenceEvaluator(result.model).run(None, data)[0]
    assert sqnr_db(result.wanted[0], true_half) > 45
    assert result.report.weight_share == 1
    assert result.report.overflowing["square_out"] > 65504


def test_a_resize_and_its_computed_sizes_stay_exact():
    net = Net()
    x = net.conv(net.input("x", "batch", 2, 1, 1001), 2, 2)
    sizes = net.op("Mul", net.op("Cast", net.op("Shape", x), to=1), np.array([1.0, 1, 1, 3]))
    by_size = net.op("Resize", x, "", "", net.op("Cast", sizes, to=7))
    model = net.model(net.conv(net.op("Resize", by_size, "", np.array([1, 1, 1, 1.001])), 2, 2))
    model.graph.output[0].type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * 4))

    for preset in ("fp16", "bf16"):
        assert compress(model, {"x": net.random(4, 2, 1, 1001)}, preset).got[0].shape[3] == 3006


def test_bf16_is_emulated_for_a_processor_and_really_rounds():
    result = compress(classifier(), DATA, "bf16")

    assert {array.dtype.name for array in result.constants.values()} == {"bfloat16"}
    assert_array_equal(result.got[0], result.got[0].astype(ml_dtypes.bfloat16).astype(np.float32))
    assert 35 < result.sqnr_db < 55


def test_bf16_is_real_for_a_target_that_computes_in_it():
    plan = FloatPlan(format="bf16", nodes={"stem": (0, 1, 2), "relu1": (0,)})

    model = ir.to_proto(export(Draft(ir.from_proto(classifier()), floats=plan), TENSORRT))

    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node[:4]] == ["Cast", "Conv", "Relu", "Cast"]


def test_lists_of_operators_say_what_to_cast_and_what_to_keep():
    def changed(**lists):
        return compress(classifier(), DATA, [{"cast": {"format": "bf16", **lists}}]).report.changed

    assert changed(operators=["Gemm"]) == ("head",)
    assert changed(keep=["Gemm"]) == ("stem", "inner", "outer")
    with pytest.raises(BadSpec, match="Did you mean 'MatMul'"):
        changed(keep=["matmul"])


def test_bfp16_gives_the_values_that_amd_publishes():
    values = np.array([[3.999, -1.5, 0.3, 0.078125, -0.078125, 0.046875, 0.01, 0]], np.float32)
    net = Net()
    model = net.model(net.op("MatMul", net.input("x", "batch", 8), np.eye(8)))

    result = compress(model, {"x": values}, "bfp16")

    assert_array_equal(result.got[0], [[3.96875, -1.5, 0.3125, 0.0625, -0.0625, 0.0625, 0, 0]])
    assert_array_equal(block_float.to_block_float(values, 1), result.got[0])


def test_bfp16_blocks_run_along_the_channels_and_ignore_what_is_not_finite():
    column = np.array([np.inf, 64.5, 0.4, 0, 0, 0, 0, np.nan, 0.4], np.float32)
    rounded = block_float.to_block_float(column.reshape(1, 9, 1), 1).ravel()
    assert_array_equal(rounded, [np.inf, 64, 0, 0, 0, 0, 0, np.nan, 102 / 256])


@given(st.data())
def test_the_bfp16_operators_agree_with_numpy_to_the_bit(data):
    shape = data.draw(array_shapes(min_dims=2, max_dims=4, max_side=11))
    near_powers = st.sampled_from([0.5, 1 - 2**-24, 2**20, 2**20 - 2**-4, np.inf, np.nan])
    values = data.draw(arrays(np.float32, shape, elements=st.floats(width=32) | near_powers))
    axis = data.draw(st.sampled_from([0, 1, -1, -2]))
    net = Net()
    model = ir.from_proto(net.model(net.op("Identity", net.input("x", *shape))))
    node = model.graph[0]
    node.replace_input_with(0, block_float._in_blocks(Inserter(node, "x"), node.inputs[0], axis))
    tidy(model)

    [got] = run_model(ir.to_proto(model), {"x": values})

    assert_array_equal(got, block_float.to_block_float(values, axis))
