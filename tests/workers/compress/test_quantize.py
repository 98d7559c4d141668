"""The options of `quantize`, and the forms that it is exported in."""

import numpy as np
import pytest
from onnx import TensorProto

from quantbench.errors import BadSpec, Unsupported
from quantbench_workers.runtimes.forms import CPU_WITH_DOT_PRODUCTS, CPU_WITHOUT_VNNI, TENSORRT
from tests.builders import Net, classifier, images, run_model
from tests.workers.harness import compress, prepared

DATA = {"image": images(64)}
LAYERS = ("stem", "inner", "outer", "head")


def quantized(form=None, **settings):
    return compress(classifier(), DATA, [{"quantize": settings}], form)


def test_a_residual_network_runs_in_integers_from_its_input_to_its_last_layer():
    kernels = quantized().kernels

    assert kernels["QLinearConv"] == 3
    assert kernels["QLinearAdd"] == kernels["QLinearAveragePool"] == kernels["QGemm"] == 1
    assert kernels["QuantizeLinear"] == 1
    assert kernels["DequantizeLinear"] == kernels["Relu"] == 0


def test_the_logits_stay_in_float_so_that_classes_do_not_tie():
    result = quantized()
    assert result.producer(result.model.graph.output[0].name).op_type == "Gemm"


@pytest.mark.parametrize(("form", "limit"), [(CPU_WITH_DOT_PRODUCTS, 127), (CPU_WITHOUT_VNNI, 63)])
def test_weights_use_all_the_range_that_the_processor_can_sum(form, limit):
    result = quantized(form)
    assert [np.abs(result.weight(layer)).max() for layer in LAYERS] == [limit] * 4


def test_a_width_that_the_recipe_names_holds_on_any_processor():
    assert np.abs(quantized(CPU_WITH_DOT_PRODUCTS, weight_bits=7).weight("inner")).max() == 63
    assert np.abs(quantized(CPU_WITHOUT_VNNI, weight_bits=8).weight("inner")).max() == 127


def test_the_tensorrt_form_is_symmetric_int8_with_float_biases():
    result = quantized(TENSORRT)

    for node in result.nodes("QuantizeLinear") + result.nodes("DequantizeLinear"):
        scale, zero = (result.constants[name] for name in node.input[1:])
        assert zero.dtype == np.int8
        assert not zero.any()
        assert (scale > 0).all()
        assert scale.ndim == 0 or node.input[0] in result.constants
    assert {result.constants[result.node(layer).input[2]].dtype.name for layer in LAYERS} == {
        "float32"
    }
    added = {result.producer(name).op_type for name in result.nodes("Add")[0].input}
    assert added == {"Conv", "DequantizeLinear"}
    assert result.sqnr_db > 28


def sequence_model():
    net = Net()
    model = net.model(
        net.linear(net.relu(net.linear(net.input("x", "batch", 6, 16), 16, 32)), 32, 4)
    )
    return model, {"x": net.random(32, 6, 16)}


def test_sequences_are_quantized_dynamically_unless_the_target_cannot():
    assert compress(*sequence_model()).kernels["DynamicQuantizeMatMul"] == 2
    for_tensorrt = compress(*sequence_model(), form=TENSORRT).operators
    assert (for_tensorrt["DynamicQuantizeLinear"], for_tensorrt["QuantizeLinear"]) == (0, 2)
    with pytest.raises(Unsupported, match="no dynamic quantization"):
        compress(*sequence_model(), "int8-dynamic", TENSORRT)


def test_dynamic_quantization_covers_convolutions_too():
    result = compress(classifier(), DATA, "int8-dynamic")
    assert (result.operators["ConvInteger"], result.operators["MatMulInteger"]) == (3, 1)
    assert result.sqnr_db > 28


@pytest.mark.parametrize("calibration", ["pow2-minmse", "pow2-nonoverflow"])
def test_powers_of_two_give_one_symmetric_scale_for_each_tensor(calibration):
    result = quantized(calibration=calibration, self_check=False)

    for node in result.nodes("DequantizeLinear"):
        scale, *zero = (result.constants[name] for name in node.input[1:])
        assert scale.shape == ()
        assert np.frexp(scale)[0] == 0.5
        assert all(each == (128 if each.dtype == np.uint8 else 0) for each in zero)
    assert result.sqnr_db > 15


def test_int4_stores_four_bits_and_still_runs_integer_kernels():
    result = compress(classifier(), DATA, "int4")

    large = [each for each in result.model.graph.initializer if len(each.dims) > 1]
    assert {each.data_type for each in large} == {TensorProto.INT4}
    assert result.float_products == 0


def test_compensated_rounding_beats_rounding_to_nearest():
    nearest, compensated = (
        quantized(weight_bits=4, rounding=rounding, self_check=False).sqnr_db
        for rounding in ("nearest", "compensated")
    )
    assert compensated > nearest + 3


def test_bias_correction_takes_out_the_mean_of_the_error():
    net = Net()
    model = net.model(net.gemm(net.input("x", "batch", 32), 32, 16))
    data = {"x": 3 + net.random(64, 32, scale=0.1)}

    def mean_error(bias_correction):
        plain = {"calibration": "minmax", "weight_bits": 4, "bias_correction": bias_correction}
        result = compress(model, data, [{"quantize": plain}])
        return np.abs((result.got[0] - result.wanted[0]).mean(axis=0)).mean()

    assert mean_error(True) < mean_error(False) / 20


@pytest.mark.parametrize(("layer", "inputs"), [("inner", 16), ("head", 64)])
def test_an_excluded_layer_really_runs_in_float(layer, inputs):
    result = quantized(exclude=[layer])

    assert result.weight(layer).dtype == np.float32
    assert result.weight(layer).shape[1] == inputs
    assert result.report.skipped == {layer: "the recipe excludes it"}
    assert result.float_products == 1


def test_a_float_layer_between_integer_ones_is_not_quantized_behind_our_back():
    net = Net()
    x = net.op("Flatten", net.relu(net.conv(net.input("x", "batch", 4, 2, 2), 4, 4)))
    side = net.gemm(x, 16, 4)
    model = net.model(net.gemm(net.gemm(x, 16, 16, name="kept"), 16, 4), side)

    settings = {"exclude": ["kept"], "self_check": False}
    result = compress(model, {"x": net.random(32, 4, 2, 2)}, [{"quantize": settings}])

    assert (result.kernels["QGemm"], result.float_products) == (2, 1)


def test_a_misspelt_exclusion_names_the_nearest_layer():
    with pytest.raises(BadSpec, match="Did you mean 'inner'"):
        quantized(exclude=["iner"])


def test_the_self_check_backs_off_from_the_one_layer_that_ruins_the_output():
    net = Net()
    x = net.input("x", "batch", 16)
    # A large offset that the next layer cancels: no scaling of channels can help.
    offset = net.op("Add", net.op("Tanh", net.gemm(x, 16, 16)), 300.0)
    weight = net.random(16, 8)
    y = net.op("Gemm", offset, weight, -300 * weight.sum(axis=0), name="fragile")
    model, data = net.model(net.gemm(y, 8, 64)), {"x": net.random(64, 16)}

    checked = compress(model, data)

    assert checked.sqnr_db > 25
    assert list(checked.report.skipped | checked.report.partly) == ["fragile"]
    assert compress(model, data, [{"quantize": {"self_check": False}}]).sqnr_db < 10


def test_the_same_seed_gives_the_same_file():
    assert quantized().model.SerializeToString() == quantized().model.SerializeToString()


@pytest.mark.parametrize("device", ["cuda", "migraphx"])
def test_calibration_runs_on_the_device_asked_for_or_not_at_all(device):
    import onnxruntime

    provider = {"cuda": "CUDAExecutionProvider", "migraphx": "MIGraphXExecutionProvider"}[device]
    plain = onnxruntime.InferenceSession(
        classifier().SerializeToString(), providers=[provider, "CPUExecutionProvider"]
    )
    if plain.get_providers()[0] == provider:
        assert quantized(device=device).sqnr_db > 28
    else:
        with pytest.raises(Unsupported, match=provider):
            quantized(device=device)


def test_a_model_without_layers_is_refused_rather_than_returned_unchanged():
    net = Net()
    model = net.model(net.relu(net.input("x", "batch", 4)))
    with pytest.raises(Unsupported, match="No layer"):
        compress(model, {"x": net.random(8, 4)})


@pytest.mark.parametrize(
    ("shape", "is_folded"), [((), True), ((1, 4, 1, 1), True), ((4, 1, 1), True), ((4,), False)]
)
def test_a_gain_and_bias_in_nodes_of_their_own_are_folded_if_they_go_by_channel(shape, is_folded):
    net = Net()
    x = net.op("Mul", net.random(*shape), net.conv(net.input("x", "batch", 3, 4, 4), 3, 4))
    model, feeds = net.model(net.op("Add", x, net.random(*shape))), {"x": net.random(2, 3, 4, 4)}

    folded = prepared(model)

    assert (len(folded.graph.node) == 1) == is_folded
    np.testing.assert_allclose(run_model(folded, feeds), run_model(model, feeds), atol=1e-5)


def test_small_probabilities_are_no_reason_to_give_up_layers():
    net = Net()
    logits = net.op(
        "Mul", net.gemm(net.relu(net.gemm(net.input("x", "batch", 16), 16, 32)), 32, 3), 6.0
    )
    rare = net.op("Add", logits, np.array([14.0, 0, 0]))

    result = compress(net.model(net.op("Softmax", rare)), {"x": net.random(64, 16, scale=0.5)})

    assert (result.report.skipped, result.report.partly) == ({}, {})
    assert result.operators["DynamicQuantizeLinear"] == 0
