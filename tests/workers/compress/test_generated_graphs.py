"""Properties that hold for any graph made of common parts, joined in any way."""

import numpy as np
import onnx_ir as ir
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from quantbench.errors import Unsupported
from quantbench.schema.options.steps import Quantize
from quantbench_workers.compress.calibration.patches import PatchSampler
from quantbench_workers.compress.steps.quantize.smoothquant import equalize
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.graph.passes.prepare import prepare, tidy
from quantbench_workers.runtimes.forms import CPU_WITHOUT_VNNI, TENSORRT
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner
from tests.builders import Net, run_model
from tests.workers.harness import compress, prepared, samples_of, sqnr_db

C = 4  # channels, height and width alike, so that a wrong axis raises no error by itself


def batch_norm(net, x, _):
    gain, variance = net.rng.uniform(0.2, 3, (2, C))
    return net.op("BatchNormalization", x, gain, net.random(C), net.random(C), variance)


def squeeze_and_excite(net, x, _):
    gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), C, C, size=1))
    return net.op("Mul", x, gate)


PARTS = [
    lambda net, x, _: net.conv(x, C, C),
    lambda net, x, _: net.relu(net.conv(x, C, C, size=1)),
    lambda net, x, _: net.conv(x, C, C, group=C),
    lambda net, x, _: net.op("Conv", x, net.random(C, 2, 2, 2), group=2, auto_pad="SAME_LOWER"),
    lambda net, x, _: net.op("ConvTranspose", x, net.random(C, 2, 1, 1), group=2),
    lambda net, x, _: net.linear(x, C, C),
    lambda net, x, _: net.relu(x),
    lambda net, x, _: net.op("Clip", x, 0.0, 6.0),
    lambda net, x, _: net.op("LeakyRelu", x, alpha=0.1),
    lambda net, x, _: net.op("Mul", x, net.op("Sigmoid", x)),
    lambda net, x, _: net.op("Identity", x),
    lambda net, x, _: net.op("Transpose", x, perm=[0, 3, 1, 2]),
    lambda net, x, _: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    lambda net, x, _: net.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
    lambda net, x, _: net.op("Add", x, net.random(C, 1, 1)),
    lambda net, x, other: net.op("Add", x, other),
    lambda net, x, other: net.conv(net.op("Concat", x, other, axis=1), 2 * C, C),
    batch_norm,
    squeeze_and_excite,
]


@st.composite
def graphs(draw):
    net = Net(draw(st.integers(0, 99)), opset=draw(st.sampled_from([11, 13, 17, 21])))
    tensors = [net.conv(net.input("x", "batch", C, C, C), C, C)]
    for part in draw(st.lists(st.sampled_from(PARTS), min_size=2, max_size=8)):
        tensors.append(part(net, tensors[-1], draw(st.sampled_from(tensors))))
    outputs = draw(st.lists(st.sampled_from(tensors), max_size=1))
    if draw(st.booleans()):
        pooled = net.op("Flatten", net.op("GlobalAveragePool", tensors[-1]))
        tensors.append(net.gemm(pooled, C, C))
    return net.model(*dict.fromkeys([tensors[-1], *outputs])), {"x": net.random(32, C, C, C)}


def assert_same_function(model, changed, data):
    for wanted, got in zip(run_model(model, data), run_model(changed, data), strict=True):
        assert sqnr_db(wanted, got) > 90 if wanted.any() else not got.any()


@given(graphs())
def test_preparing_changes_no_output(graph):
    model, data = graph
    assert_same_function(model, prepared(model), data)


@settings(max_examples=120)
@given(graphs(), st.sampled_from(["channel", "tensor"]))
def test_equalizing_changes_no_output(tmp_path, graph, scales):
    model, data = graph
    samples = samples_of(model, data, tmp_path).at_most(4)
    evened = prepare(ir.load(tmp_path / "model.onnx"))
    layers = [layer for layer in find_layers(evened) if layer.is_linear]

    equalize(evened, layers, Quantize(weight_scales=scales), GraphRunner(tmp_path), samples)

    tidy(evened)
    assert_same_function(model, ir.to_proto(evened), data)


@settings(max_examples=120)
@given(graphs(), st.sampled_from([None, CPU_WITHOUT_VNNI, TENSORRT]))
def test_int8_is_valid_and_faithful_in_every_form(graph, form):
    assert compress(*graph, "int8", form).sqnr_db > 18


@given(graphs())
def test_every_convolution_that_the_report_calls_integer_runs_in_integers(graph):
    result = compress(*graph, [{"quantize": {"self_check": False}}])
    assert not {"Conv", "FusedConv", "Gemm", "MatMul"} & set(result.kernels)


@given(graphs(), st.sampled_from(["int8-dynamic", "fp16", "bf16", "bfp16"]))
def test_the_other_formats_are_valid_and_faithful(graph, preset):
    assert compress(*graph, preset).sqnr_db > 18


@given(graphs(), st.sampled_from(["int8-fp16", "fp8", "fp8-fp16"]))
def test_a_gpus_formats_are_valid_and_faithful_in_stock_onnxruntime(graph, preset):
    try:
        result = compress(*graph, preset, TENSORRT)
    except Unsupported as error:
        assume("fp8" not in error.cause)  # too few channels in every layer
        raise
    assert result.sqnr_db > (18 if preset == "int8-fp16" else 12)


@given(
    size=st.integers(1, 3),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    group=st.sampled_from([1, 2]),
    rank=st.integers(1, 3),
    padding=st.sampled_from([0, 1, "SAME_UPPER", "SAME_LOWER", "VALID"]),
)
def test_patches_times_rows_is_the_convolution(size, stride, dilation, group, rank, padding):
    net = Net()
    placing = {"strides": [stride] * rank, "group": group}
    if isinstance(padding, str):
        placing["auto_pad"] = padding  # onnxruntime takes no dilation with it
    else:
        placing |= {"pads": [padding] * rank + [0] * rank, "dilations": [dilation] * rank}
    x = net.random(2, 4, *[7] * rank)
    weight = net.random(6, 4 // group, *[size] * rank)
    model = net.model(net.op("Conv", net.input("x", *x.shape), weight, **placing))
    [layer] = find_layers(ir.from_proto(model))

    patches = PatchSampler(layer).draw(x, 10**6, net.rng).reshape(-1, group, layer.row_length)

    ours = np.einsum("pgk,gok->pgo", patches, layer.rows().reshape(group, -1, layer.row_length))
    assert_allclose(
        ours.ravel(), np.moveaxis(run_model(model, {"x": x})[0], 1, -1).ravel(), atol=1e-4
    )
