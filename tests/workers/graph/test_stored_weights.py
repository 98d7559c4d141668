"""Weights that are sparse, float64 or out of reach, and outputs that are not tensors."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

from quantbench.errors import BadModel, Unsupported
from quantbench_workers.graph.io import load_model
from quantbench_workers.models.onnx_file import inspect_onnx
from quantbench_workers.runtimes.onnxruntime.profile import profile_session
from quantbench_workers.runtimes.onnxruntime.session import Session
from tests.builders import Net
from tests.workers.harness import compress

DATA = {"x": np.random.default_rng(1).standard_normal((32, 16)).astype(np.float32)}


def as_sparse(name, array, *, coordinates=False):
    places = np.argwhere(array) if coordinates else np.flatnonzero(array)
    parts = numpy_helper.from_array(array[array != 0], name), numpy_helper.from_array(places)
    return helper.make_sparse_tensor(*parts, array.shape)


def sparse_model(weight, where, **layout):
    """x @ weight, with the weight in an initializer, a Constant node or the branch of an If."""
    sparse, net = as_sparse("w", weight, **layout), Net()
    product = helper.make_node("MatMul", [net.input("x", "batch", 16), "w"], ["y"], "fc")
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 8])
    if where == "branch":
        taken = helper.make_graph([product], "then", [], [result], sparse_initializer=[sparse])
        other = Net(prefix="else_")
        otherwise = other.graph(other.op("Slice", "x", [0], [8], [1]))
        y = net.op("If", True, then_branch=taken, else_branch=otherwise)
    else:
        constant = helper.make_node("Constant", [], ["w"], sparse_value=sparse)
        net.nodes, y = [constant, product] if where == "constant" else [product], "y"
    model = net.model(y)
    model.graph.output[0].type.CopyFrom(result.type)
    model.graph.sparse_initializer.extend([sparse] * (where == "initializer"))
    return model


@pytest.mark.parametrize("coordinates", [False, True])
@pytest.mark.parametrize("where", ["initializer", "constant", "branch"])
def test_a_sparse_weight_is_counted_and_quantized_as_a_dense_one(where, coordinates, tmp_path):
    weight = np.triu(Net().random(16, 8))
    onnx.save(sparse_model(weight, where, coordinates=coordinates), tmp_path / "m.onnx")

    result = compress(tmp_path / "m.onnx", DATA)

    slice_bounds = 3 * (where == "branch")
    assert inspect_onnx(tmp_path / "m.onnx", "m.onnx").summary.parameters == 128 + slice_bounds
    assert (result.report.changed, result.report.weight_share) == (("fc",), 1)
    assert_allclose(result.got[0], DATA["x"] @ weight, atol=0.15)


def test_a_sparse_index_beyond_the_shape_is_refused(tmp_path):
    model = sparse_model(np.ones((16, 8), np.float32), "initializer")
    model.graph.sparse_initializer[0].dims[0] = 15
    onnx.save(model, tmp_path / "m.onnx")

    with pytest.raises(BadModel, match="sparse tensor 'w'"):
        load_model(tmp_path / "m.onnx")


class DoubleNet(Net):
    def weight(self, values):
        array = np.asarray(values)
        array = array.astype(float) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name


@pytest.mark.parametrize("recipe", ["int8", "fp16"])
def test_float64_layers_are_compressed_and_the_scaling_around_them_stays_exact(recipe):
    net, offset = DoubleNet(), 1e9  # float32 counts in steps of 64 there
    x = net.op("Sub", net.input("x", "batch", 16, dtype=np.float64), offset)
    x = net.op("Tanh", net.linear(net.op("Tanh", net.gemm(x, 16, 32)), 32, 32))
    x = net.op("Einsum", x, net.random(4, 32), equation="bk,mk->bm")

    result = compress(
        net.model(net.op("Add", x, offset)), {"x": DATA["x"].astype(float) + offset}, recipe
    )

    assert result.report.weight_share == 1
    assert_allclose(result.got[0] - offset, result.wanted[0] - offset, atol=0.3, strict=True)
    if recipe == "int8":
        assert (result.float_products, result.operators["Cast"]) == (0, 2)


def test_weights_beyond_float32_are_refused_with_that_reason():
    net = DoubleNet()
    y = net.op("MatMul", net.input("x", "batch", 16, dtype=np.float64), np.full((16, 2), 1e60))

    with pytest.raises(Unsupported, match="float64 weights are too large for float32"):
        compress(net.model(y), {"x": DATA["x"].astype(float)})


def diagonal(net, x):
    return net.op("Einsum", x, net.random(16, 16, 3), equation="bk,kkm->bm", name="other")


def computed(net, x):
    return net.op("MatMul", x, net.op("Tanh", net.random(16, 48)), name="other")


def weight_first(net, x):
    product = net.op("Gemm", net.random(48, 16), x, transB=1, name="other")
    return net.op("Transpose", product)


def classical(net, x):
    learned = {"coefficients": net.random(768).tolist(), "intercepts": [0.0] * 48, "targets": 48}
    return net.op("LinearRegressor", x, domain="ai.onnx.ml", name="other", **learned)


def quantized(net, x):
    weight = net.op("DequantizeLinear", np.ones((16, 48), np.int8), 0.1)
    return net.op("MatMul", x, weight, name="other")


@pytest.mark.parametrize("recipe", ["int8-dynamic", "sparse-magnitude"])
@pytest.mark.parametrize(
    ("holder", "reason"),
    [
        (diagonal, "not a MatMul"),
        (computed, "computed from constants"),
        (weight_first, "first operand"),
        (classical, "inside ai.onnx.ml.LinearRegressor"),
        (quantized, "already quantized"),
    ],
)
def test_weights_that_are_left_alone_count_in_the_share_and_are_listed(holder, reason, recipe):
    net = Net()
    model = net.model(holder(net, net.linear(net.input("x", "batch", 16), 16, 16)))
    output = model.graph.output[0]
    output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, ["batch", None]))

    report = compress(model, DATA, recipe).report

    assert report.weight_share == 256 / (256 + 768)
    assert reason in report.skipped["other"]


def test_constants_that_are_no_layers_weights_do_not_count():
    net = Net()
    x = net.op("Add", net.input("x", "batch", 16), net.random(1, 16))

    report = compress(net.model(net.linear(x, 16, 16)), DATA, "int8-dynamic").report

    assert (report.weight_share, report.skipped) == (1, {})


def all_outputs(model, data):
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, data)


@pytest.mark.parametrize("recipe", ["int8", "int4", "fp16", "sparse"])
def test_outputs_that_are_maps_and_sequences_survive(recipe):
    net = Net(opset=12)
    scores = net.op(
        "Softmax", net.linear(net.relu(net.gemm(net.input("x", "n", 16), 16, 16)), 16, 2)
    )
    maps = net.op("ZipMap", scores, classlabels_strings=["no", "yes"], domain="ai.onnx.ml")
    model = net.model(scores, maps, net.op("SequenceConstruct", scores, scores))

    built = compress(model, DATA, recipe).model

    assert [each.type for each in built.graph.output] == [each.type for each in model.graph.output]
    assert not built.metadata_props
    tensor, by_name, pair = all_outputs(built, DATA)
    assert_array_equal([[row["no"], row["yes"]] for row in by_name], tensor)
    assert_array_equal(pair, [tensor, tensor])


def test_a_model_that_gives_maps_can_be_profiled():
    net = Net()
    scores = net.gemm(net.input("x", "n", 16), 16, 2, name="fc")
    maps = net.op("ZipMap", scores, classlabels_int64s=[0, 1], domain="ai.onnx.ml")
    content = net.model(scores, maps).SerializeToString()

    executed = profile_session(lambda folder: Session(content, 1, {}, None, folder), DATA)

    assert [each.operator for each in executed] == ["Gemm", "ZipMap"]


def test_a_float16_model_keeps_a_sequence_of_float16():
    net, data = Net(), {"x": DATA["x"].astype(np.float16)}
    x = net.input("x", "batch", 16, dtype=np.float16)
    y = net.op("MatMul", x, net.random(16, 8).astype(np.float16))

    result = compress(net.model(y, net.op("SequenceConstruct", y, y)), data)

    assert result.report.weight_share == 1
    assert [each.dtype for each in all_outputs(result.model, data)[1]] == [np.float16] * 2
