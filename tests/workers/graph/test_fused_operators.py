"""Weights come out of onnxruntime's fused operators, and the results stay the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper

from tests.builders import Net, run_model
from tests.workers.harness import compress, prepared

CONTRIB = "com.microsoft"
LENGTHS = np.array([5, 3, 1], np.int32)
FLAGS = (np.arange(5) < LENGTHS[:, None]).astype(np.int32)


def fused(net, op_type, *inputs, more=(), name="fused", **attributes):
    first = net.op(op_type, *inputs, name=name, domain=CONTRIB, **attributes)
    net.nodes[-1].output.extend(more)
    return first


def lowers_to(op_type, model, feeds):
    lowered = prepared(model)
    for got, wanted in zip(run_model(lowered, feeds), run_model(model, feeds), strict=True):
        assert_allclose(got, wanted, atol=1e-4, strict=True)
    return next(node.op_type for node in lowered.graph.node if node.name == "fused") == op_type


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Relu"},
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "Clip", "activation_params": [-0.5, 1.0]},
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ],
)
def test_fused_conv(activation, residual):
    net = Net()
    x = net.input("x", "batch", 4, 5, 5)
    inputs = x, net.random(4, 2, 3, 3), net.random(4), *[x] * residual
    y = fused(net, "FusedConv", *inputs, pads=[1] * 4, group=2, **activation)

    assert lowers_to("Conv", net.model(y), {"x": net.random(2, 4, 5, 5)})


@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Tanh"},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.4},
    ],
)
def test_fused_gemm(activation):
    net = Net()
    inputs = net.input("x", "batch", 4), net.random(6, 4), net.random(6)
    y = fused(net, "FusedGemm", *inputs, transB=1, alpha=0.5, beta=2.0, **activation)

    assert lowers_to("Gemm", net.model(y), {"x": net.random(3, 4)})


@pytest.mark.parametrize("weight_first", [False, True])
@pytest.mark.parametrize("flags", [{}, {"transA": 1}, {"transB": 1}, {"transA": 1, "transB": 1}])
def test_fused_matmul(flags, weight_first):
    net = Net()
    inputs = [net.input("x", "batch", 4, 4), net.random(4, 4)]
    y = fused(net, "FusedMatMul", *inputs[:: -1 if weight_first else 1], alpha=0.25, **flags)

    assert lowers_to("MatMul", net.model(y), {"x": net.random(3, 4, 4)})


def attention(net, *rest, columns=24, **attributes):
    packed = net.random(8, columns, scale=0.3), net.random(columns)
    x = net.input("x", "batch", 5, 8)
    return fused(net, "Attention", x, *packed, *rest, num_heads=2, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"unidirectional": 1},
        {"scale": 0.1, "mask_filter_value": -2.0},
        {"qkv_hidden_sizes": [4, 4, 12], "columns": 20},
    ],
)
@pytest.mark.parametrize("mask", [None, LENGTHS, FLAGS, np.tril(FLAGS[:, None].repeat(5, 1))])
def test_attention(mask, attributes):
    net = Net()
    feeds = {"x": net.random(3, 5, 8)}
    if mask is not None:
        feeds[net.input("mask", "batch", *mask.shape[1:], dtype=np.int32)] = mask
    y = attention(net, *list(feeds)[1:], **attributes)

    assert lowers_to("MatMul", net.model(y), feeds)


@pytest.mark.parametrize("earlier", [0, 3])
def test_attention_with_a_cache(earlier):
    net = Net()
    past = net.input("past", 2, "batch", 2, "earlier", 4)
    y = attention(net, "", past, more=["present"], unidirectional=1)
    feeds = {"x": net.random(3, 5, 8), "past": net.random(2, 3, 2, earlier, 4)}

    assert lowers_to("MatMul", net.model(y, "present"), feeds)


def test_attention_with_a_bias_on_its_scores():
    net = Net()
    y = attention(net, "", "", net.random(1, 2, 5, 5))

    assert lowers_to("MatMul", net.model(y), {"x": net.random(3, 5, 8)})


def test_attention_stays_if_its_mask_holds_starts_as_well_as_ends():
    net = Net()
    y = attention(net, net.input("mask", "twice", dtype=np.int32))
    feeds = {"x": net.random(3, 5, 8), "mask": np.array([5, 4, 3, 0, 1, 2], np.int32)}

    assert lowers_to("Attention", net.model(y), feeds)


def embedding(net, *, segments=True, mask=True, positions=False, more=("lengths",)):
    def given(name, wanted=True):
        return net.input(name, "batch", "time", dtype=np.int32) if wanted else ""

    tables = net.random(40, 16), net.random(20, 16), net.random(2, 16) if segments else ""
    inputs = given("ids"), given("segments", segments), *tables, net.random(16), net.random(16)
    inputs += given("mask", mask), given("positions", positions)
    return fused(net, "EmbedLayerNormalization", *inputs, more=more, epsilon=0.01)


def token_feeds(net, count):
    feeds = {each.name: net.rng.integers(2, size=(count, 5), dtype=np.int32) for each in net.inputs}
    feeds["ids"] = net.rng.integers(40, size=(count, 5), dtype=np.int32)
    return feeds | ({"mask": np.resize(FLAGS, (count, 5))} if "mask" in feeds else {})


@pytest.mark.parametrize("parts", [{}, {"segments": False, "mask": False}, {"positions": True}])
def test_embed_layer_normalization(parts):
    net = Net()
    y = embedding(net, more=["lengths", "sum"], **parts)

    assert lowers_to("Gather", net.model(y, "lengths", "sum"), token_feeds(net, 3))


@pytest.mark.parametrize("opset", [11, 17])
def test_an_optimized_encoder_runs_in_integers(opset):
    net = Net(opset=opset)
    packed = net.random(16, 48, scale=0.2), net.random(48, scale=0.1)
    x = fused(net, "Attention", embedding(net), *packed, "lengths", num_heads=2, name="attention")
    model = net.model(fused(net, "FusedMatMul", x, net.random(8, 16), transB=1, name="out"))
    shape = "batch", "time", 8
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("out_out", TensorProto.FLOAT, shape)
    )

    result = compress(model, token_feeds(net, 32))

    assert set(result.report.changed) == {"fused", "fused_positions_Gather", "attention", "out"}
    assert result.report.weight_share == 1
    assert result.float_products == result.kernels["Attention"] == 0
    assert result.sqnr_db > 30
