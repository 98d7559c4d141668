"""A graph as a torch module gives what onnxruntime gives."""

import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from onnx import TensorProto, numpy_helper

from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.torch.onnx_module.calls import to_numpy, to_torch
from quantbench_workers.runtimes.torch.onnx_module.module import OPERATORS, OnnxModule
from tests.builders import Net, classifier, images, run_model


def module_of(model):
    def load(piece):
        return Session(ir.to_proto(piece).SerializeToString(), 1, {})

    return OnnxModule(ir.from_proto(model), load)


def check(op_type, x, *others, opset=21, outputs=1, **attributes):
    net = Net(opset=opset)
    result = net.op(op_type, net.input("x", *x.shape, dtype=x.dtype), *others, **attributes)
    names = [result, *(f"more{number}" for number in range(1, outputs))]
    net.nodes[-1].output[:] = names
    model = net.model(*names)
    module = module_of(model)
    results = module({"x": to_torch(x)})
    assert not module.lacking
    for got, wanted in zip(
        map(to_numpy, results.values()), run_model(model, {"x": x}), strict=True
    ):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(got, wanted, rtol=1e-4, atol=2e-5)


def random(*shape, seed=0):
    return Net(seed).random(*shape)


def ints(*values):
    return np.array(values, np.int64)


def tuples(low, high, length):
    return st.lists(st.integers(low, high), min_size=length, max_size=length)


shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)
UNARY = [
    "Abs",
    "Ceil",
    "Cos",
    "Dropout",
    "Elu",
    "Erf",
    "Exp",
    "Floor",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "Identity",
    "IsNaN",
    "LeakyRelu",
    "LogSoftmax",
    "Mish",
    "Neg",
    "Reciprocal",
    "Relu",
    "Round",
    "Shape",
    "Sigmoid",
    "Sign",
    "Sin",
    "Size",
    "Softmax",
    "Softplus",
    "Squeeze",
    "Tanh",
    "Transpose",
]
BINARY = [
    "Add",
    "Div",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Max",
    "Min",
    "Mul",
    "Sub",
    "Sum",
]
REDUCTIONS = ["ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"]
X, MASK, WHOLE = random(2, 4, 3, 5), random(3, 5) > 0, ints(-7, -3, 0, 4, 9)
SIGNED, CODES = (X * 30).astype(np.int8), (X * 30 + 128).astype(np.uint8)
F32 = np.float32
EXAMPLES = [
    ("And", MASK, [MASK[0]], {}),
    ("ArgMax", X, [], {"axis": -2, "keepdims": 0}),
    ("BatchNormalization", X, [random(4), random(4, seed=1), random(4), np.ones(4) * 3], {}),
    ("Cast", X * 3, [], {"to": TensorProto.INT32}),
    ("Cast", X, [], {"to": TensorProto.FLOAT16}),
    ("CastLike", WHOLE, [F32(1)], {}),
    ("Clip", X, ["", F32(0.5)], {}),
    ("Concat", X, [X[:, :1]], {"axis": -3}),
    ("ConstantOfShape", ints(2, 3), [], {"value": numpy_helper.from_array(ints(7))}),
    ("ConvInteger", CODES, [SIGNED[:, :, :2, :2], np.uint8(100)], {}),
    ("CumSum", X, [np.int64(-1)], {}),
    ("DepthToSpace", random(2, 8, 2, 3), [], {"blocksize": 2}),
    ("DepthToSpace", random(2, 8, 2, 3), [], {"blocksize": 2, "mode": "CRD"}),
    ("DequantizeLinear", (X * 30).astype(np.int8), [random(4), np.arange(4, dtype=np.int8)], {}),
    ("Div", WHOLE, [ints(2)], {}),
    ("DynamicQuantizeLinear", X, [], {"outputs": 3}),
    ("Einsum", X, [X], {"equation": "bhqd,bhkd->bhqk"}),
    ("Expand", X[:, :1], [ints(3, 1, 2, 1, 1)], {}),
    ("Flatten", X, [], {"axis": 4}),
    ("Flatten", X, [], {"axis": -1}),
    ("Gather", X, [np.int64(-1)], {"axis": 1}),
    ("Gather", X, [ints(0, -2, 1, 1).reshape(2, 2)], {"axis": -1}),
    ("GatherElements", X[0, 0], [ints(0, -1, 2).reshape(3, 1)], {"axis": 1}),
    ("Gelu", X, [], {"approximate": "tanh"}),
    (
        "Gemm",
        X[0, 0],
        [random(2, 3), random(2)],
        {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5},
    ),
    ("GlobalAveragePool", X, [], {}),
    ("GlobalMaxPool", X, [], {}),
    ("GroupNormalization", X, [random(4), random(4, seed=1)], {"num_groups": 2}),
    ("InstanceNormalization", X, [random(4), random(4, seed=1)], {"epsilon": 0.1}),
    ("LayerNormalization", X, [random(3, 5), random(3, 5, seed=1)], {"axis": -2}),
    ("Log", np.abs(X), [], {}),
    ("MatMul", X, [random(5, 2)], {}),
    ("MatMulInteger", CODES, [SIGNED[0, 0].T // 2, np.uint8(100), np.int8(0)], {}),
    ("Mod", WHOLE, [ints(4)], {}),
    ("Mod", X, [F32(0.3)], {"fmod": 1}),
    ("Not", MASK, [], {}),
    ("Or", MASK, [MASK[0]], {}),
    ("Pow", X, [np.int64(3)], {}),
    ("PRelu", X, [random(4, 1, 1)], {}),
    ("QuantizeLinear", X, [F32(0.01), np.uint8(100)], {}),
    ("Range", np.array(10), [np.int64(1), np.int64(-4)], {}),
    ("ReduceMean", X, [], {"axes": [1, -1], "opset": 13}),
    ("Reshape", X, [ints(0, -1, 3)], {}),
    ("RMSNormalization", X, [random(5)], {"opset": 23}),
    ("Shape", X, [], {"start": 1, "end": -1}),
    ("Split", X, [ints(1, 4)], {"axis": 3, "outputs": 2}),
    ("Split", X, [], {"axis": 3, "num_outputs": 3, "outputs": 3}),
    ("Sqrt", np.abs(X), [], {}),
    ("Tile", X, [ints(1, 2, 1, 3)], {}),
    ("Trilu", X, [np.int64(1)], {"upper": 0}),
    ("Unsqueeze", X, [ints(-1, 1)], {}),
    ("Where", MASK, [X, F32(-1)], {}),
    ("Xor", MASK, [MASK[0]], {}),
]


def test_no_operator_goes_untested():
    by_property = {"AveragePool", "Conv", "ConvTranspose", "MaxPool", "Pad", "Resize", "Slice"}
    tested = {*UNARY, *BINARY, *REDUCTIONS, *by_property, *(each[0] for each in EXAMPLES)}
    assert tested == OPERATORS.keys()


@pytest.mark.parametrize(("op_type", "x", "others", "attributes"), EXAMPLES)
def test_examples(op_type, x, others, attributes):
    check(op_type, x, *others, **attributes)


@given(shape=shapes)
def test_operators_on_each_element(shape):
    for op_type in UNARY:
        check(op_type, random(*shape))
    for op_type in BINARY:
        check(
            op_type, random(*shape), random(*shape[1:-1], 1, seed=1) if len(shape) < 3 else F32(2)
        )


@given(st.sampled_from(REDUCTIONS), shapes, st.sets(st.integers(-2, -1)), st.integers(0, 1))
def test_reductions(op_type, shape, axes, keep):
    check(op_type, random(2, *shape), ints(*axes), keepdims=keep)


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 3))
    kernel = draw(tuples(1, 3, rank))
    attributes = {"kernel_shape": kernel, "strides": draw(tuples(1, 2, rank))}
    if draw(st.integers(0, 3)):
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    else:
        attributes["auto_pad"] = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    return random(2, 4, *draw(tuples(5, 8, rank))), attributes


@given(windows(), st.sampled_from([1, 2, 4]), st.integers(1, 2))
def test_convolutions(window, group, dilation):
    x, attributes = window
    kernel = attributes["kernel_shape"]
    if "pads" in attributes:
        attributes = attributes | {"dilations": [dilation] * len(kernel)}
        extra = {"output_padding": [stride - 1 for stride in attributes["strides"]]}
        weight = random(4, 3, *kernel)
        check("ConvTranspose", x, weight, random(3 * group), group=group, **attributes, **extra)
    check("Conv", x, random(8, 4 // group, *kernel), random(8), group=group, **attributes)


@given(windows(), st.integers(0, 1), st.integers(0, 1))
def test_pools(window, ceil_mode, counts_padding):
    x, attributes = window
    if "auto_pad" in attributes:  # onnxruntime pads by a negative amount where the stride is longer
        assume(np.less_equal(attributes["strides"], attributes["kernel_shape"]).all())
    else:
        attributes = attributes | {"ceil_mode": ceil_mode}
    check("MaxPool", x, **attributes)
    check("AveragePool", x, count_include_pad=counts_padding, **attributes)


@given(tuples(-9, 9, 2), st.sampled_from([1, 2, -1, -3]), st.integers(-2, 1))
def test_slices(bounds, step, axis):
    check("Slice", random(5, 7), ints(bounds[0]), ints(bounds[1]), ints(axis), ints(step))


@given(tuples(0, 2, 4), st.sampled_from(["constant", "edge", "reflect"]))
def test_padding(amounts, mode):
    check("Pad", X, ints(*amounts), F32(1.5), ints(2, -1), mode=mode)


@given(
    st.sampled_from(["nearest", "linear"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]),
    st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    st.sampled_from([0.5, 2, 4]),
    st.booleans(),
)
def test_resizing(mode, coordinates, nearest, scale, by_size):
    how = ["", ints(1, 2, 4 * scale, 8)] if by_size else [np.array([1, 1, scale, 2], F32)]
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": nearest}
    check("Resize", random(1, 2, 4, 4), "", *how, mode=mode, **attributes)


def test_a_weight_that_stands_in_gets_the_gradient_that_finite_differences_show():
    model, feeds = classifier(), {"image": to_torch(images(4))}
    module, direction = module_of(model), to_torch(random(16, 16, 3, 3, seed=3))
    weight = to_torch(random(16, 16, 3, 3) / 10).requires_grad_()

    def total(weight):
        return sum(module(feeds, {"inner": {1: weight}}).values()).sum()

    total(weight).backward()
    slope = (total(weight + 1e-4 * direction) - total(weight - 1e-4 * direction)) / 2e-4

    assert (weight.grad * direction).sum().item() == pytest.approx(slope.item(), rel=0.03)


def test_a_trip_through_integers_rounds_but_passes_the_gradient_where_it_does_not_clip():
    net = Net()
    grid = net.weight(F32(0.5)), net.weight(np.int8(0))
    model = net.model(
        net.op("DequantizeLinear", net.op("QuantizeLinear", net.input("x", 3), *grid), *grid)
    )
    x = torch.tensor([0.3, -1.1, 100], requires_grad=True)

    (rounded,) = module_of(model)({"x": x}).values()
    rounded.sum().backward()

    assert (rounded.tolist(), x.grad.tolist()) == ([0.5, -1, 63.5], [1, 1, 0])


def test_what_it_lacks_runs_in_onnxruntime_and_is_named():
    net = Net()
    x = net.op("LRN", net.input("x", *X.shape), size=3, name="norm")
    model = net.model(net.op("Resize", x, "", np.array([1, 1, 2, 2], F32), mode="cubic", name="up"))
    module = module_of(model)

    (got,) = module({"x": to_torch(X)}).values()

    assert_allclose(to_numpy(got), run_model(model, {"x": X})[0])
    assert module.lacking == {"norm": "LRN", "up": "Resize with mode=cubic"}
