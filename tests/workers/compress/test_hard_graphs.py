"""Kinds of ordinary graph that break quantizers. `int8`, with no options, must get each right."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.builders import Net, classifier, images
from tests.workers.harness import compress, sqnr_db

COUNT = 48
GOOD_DB = 25


def rows(net, width=24):
    return net.input("x", "batch", width), {"x": net.random(COUNT, width)}


def pictures(net, channels=4):
    return net.input("x", "batch", channels, 6, 6), {"x": net.random(COUNT, channels, 6, 6)}


def tokens(net, width=24):
    return net.input("x", "batch", 5, width), {"x": net.random(COUNT, 5, width)}


def all_in_integers(model, data):
    result = compress(model, data)
    assert result.sqnr_db > GOOD_DB
    assert result.report.weight_share == 1
    assert result.float_products == 0
    return result


def test_scores_survive_being_joined_with_boxes_a_thousand_times_larger():
    net = Net()
    x, data = pictures(net)
    trunk = net.relu(net.conv(x, 4, 12))
    boxes = net.op("Mul", net.op("Sigmoid", net.conv(trunk, 12, 4)), 1280.0)
    scores = net.op("Sigmoid", net.conv(trunk, 12, 3))

    result = all_in_integers(net.model(net.op("Concat", boxes, scores, axis=1)), data)

    assert sqnr_db(result.wanted[0][:, 4:], result.got[0][:, 4:]) > GOOD_DB


def test_one_layer_whose_channels_are_of_unlike_scale_keeps_its_small_ones():
    net = Net()
    x, data = pictures(net)
    head = net.random(6, 12, 1, 1) * np.array([500] * 4 + [0.1] * 2)[:, None, None, None]

    result = compress(
        net.model(net.op("Conv", net.relu(net.conv(x, 4, 12)), head, name="head")), data
    )

    assert sqnr_db(result.wanted[0][:, 4:], result.got[0][:, 4:]) > GOOD_DB
    assert "head" in result.report.skipped | result.report.partly


@pytest.mark.parametrize("penalty", [np.finfo(np.float32).min, -np.inf, -1e4])
def test_an_attention_mask_stays_in_float(penalty):
    net = Net()
    x, data = tokens(net)
    keep = net.input("keep", "batch", 1, 5, dtype=bool)
    data["keep"] = np.arange(5) < net.rng.integers(2, 6, (COUNT, 1, 1))
    keys = net.op("Transpose", net.linear(x, 24, 8), perm=[0, 2, 1])
    scores = net.op("Mul", net.op("MatMul", net.linear(x, 24, 8), keys), 0.3)
    masked = net.op("Add", scores, net.op("Where", keep, 0.0, np.float32(penalty)))
    mixed = net.op("MatMul", net.op("Softmax", masked), net.linear(x, 24, 24))

    for activations in ("auto", "static"):
        result = compress(net.model(mixed), data, [{"quantize": {"activations": activations}}])
        assert result.sqnr_db > GOOD_DB
        assert result.report.weight_share == 1


def test_a_relu_that_never_fires_still_lets_nothing_through():
    net = Net()
    x, data = pictures(net)
    silent = net.relu(net.op("Conv", x, net.random(8, 4, 1, 1), np.full(8, -50.0)))
    all_in_integers(net.model(net.op("Add", net.conv(silent, 8, 5), net.conv(x, 4, 5))), data)


def test_samples_that_are_not_finite_are_left_out_and_counted():
    net = Net()
    x, data = rows(net)
    data["x"][:, 0][[3, 20]] = np.nan, np.inf
    model = net.model(net.gemm(net.relu(net.gemm(x, 24, 16)), 16, 8))

    result = compress(model, data, [{"quantize": {"self_check": False}}])

    assert result.sqnr_db > GOOD_DB
    assert "NaN or infinity ruled out 2 calibration samples." in result.report.notes


def test_channels_that_a_depthwise_convolution_spreads_are_evened_out():
    net = Net()
    x, data = pictures(net)
    spread = np.geomspace(0.02, 40, 12)
    x = net.relu(net.conv(x, 4, 12, size=1))
    x = net.op("Conv", x, net.random(12, 1, 3, 3) * spread[:, None, None, None], group=12)
    model = net.model(net.op("Conv", net.relu(x), net.random(8, 12, 1, 1) / spread[:, None, None]))

    all_in_integers(model, data)
    assert compress(model, data, [{"quantize": {"calibration": "minmax"}}]).sqnr_db < 15


def test_a_channel_with_next_to_no_weight_keeps_its_bias():
    net = Net()
    x, data = pictures(net)
    weight = net.random(4, 4, 3, 3, scale=0.2) * np.array([1, 0, 1e-12, 1e-35])[:, None, None, None]
    model = net.model(net.op("Conv", x, weight, np.array([0.1, 3.0, -2.0, 1.0])))

    result = all_in_integers(model, data)

    np.testing.assert_allclose(result.got[0].mean(axis=(0, 2, 3))[1:], [3, -2, 1], atol=0.05)


@pytest.mark.parametrize("with_shortcut", [False, True])
def test_outliers_after_a_layer_norm_move_into_the_weights(with_shortcut):
    net = Net()
    x, data = tokens(net)
    gain = np.where(np.arange(24) == 7, 120.0, 1.0)
    normed = net.op("LayerNormalization", x, gain, np.zeros(24))
    outputs = [net.op("MatMul", normed, net.random(24, 24, scale=0.2) / gain[:, None])]

    result = all_in_integers(net.model(*outputs, *[normed] * with_shortcut), data)

    smoothing = [node for node in result.nodes("Mul") if "smooth" in node.name]
    assert len(smoothing) == with_shortcut  # otherwise the norm's own gain takes the factors


def test_a_spelled_out_norm_of_large_values_stays_in_float():
    net = Net()
    x, data = tokens(net)
    large = net.op("MatMul", x, net.random(24, 24, scale=200))
    size = net.op("Sqrt", net.op("ReduceMean", net.op("Mul", large, large), axes=[-1]))
    all_in_integers(net.model(net.linear(net.op("Div", large, size), 24, 8)), data)


def test_batch_norm_is_folded_before_it_can_magnify_an_error():
    net = Net()
    x, data = pictures(net)
    spread = np.geomspace(0.01, 20, 8)
    x = net.op("Conv", x, net.random(8, 4, 3, 3, scale=0.2) * spread[:, None, None, None])
    x = net.op("BatchNormalization", x, np.ones(8), np.zeros(8), spread / 10, spread**2)

    result = all_in_integers(net.model(net.conv(net.relu(x), 8, 4)), data)

    assert "BatchNormalization" not in result.operators


def test_bright_inputs_and_full_weights_do_not_overflow_on_this_processor():
    net = Net()
    x = net.input("x", "batch", 96)
    model = net.model(net.op("MatMul", x, np.tile(net.rng.choice([-1.0, 1.0], 8), (96, 1))))
    all_in_integers(model, {"x": net.rng.uniform(0.7, 1, (COUNT, 96)).astype(np.float32)})


@pytest.mark.parametrize("opset", [7, 9, 11, 12])
def test_an_old_opset_is_really_converted(opset):
    net = Net(opset=opset)
    x, data = pictures(net)
    # Before opset 13, Softmax flattens all axes from the one given.
    soft = net.op("Softmax", net.conv(x, 4, 3), axis=1)
    all_in_integers(net.model(net.op("Unsqueeze", soft, axes=[1])), data)


def test_weights_that_are_listed_as_inputs_are_weights():
    model = classifier()
    for weight in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(weight.name, 1, weight.dims))
    model.ir_version = 3
    all_in_integers(model, {"image": images(COUNT)})


def test_weights_in_constant_nodes_are_quantized_too():
    model = classifier()
    for weight in model.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [weight.name], value=weight))
    del model.graph.initializer[:]

    result = all_in_integers(model, {"image": images(COUNT)})

    assert result.model.ByteSize() < model.ByteSize() * 0.6


def test_a_tied_embedding_serves_both_its_uses_from_a_smaller_file():
    net = Net()
    table = net.weight(net.random(300, 32, scale=0.3))
    looked_up = net.op("Gather", table, net.input("ids", "batch", 6, dtype=np.int64))
    model = net.model(net.op("MatMul", net.op("Tanh", looked_up), net.op("Transpose", table)))

    result = all_in_integers(model, {"ids": net.rng.integers(0, 300, (COUNT, 6))})

    assert result.model.ByteSize() < model.ByteSize() * 0.7


def test_a_weight_shared_along_different_axes_is_right_in_both_uses():
    net = Net()
    x, data = rows(net)
    shared = net.weight(net.random(24, 10, scale=0.2) * np.geomspace(0.3, 3, 10))
    code = net.relu(net.op("Gemm", x, shared))
    all_in_integers(net.model(net.op("Gemm", code, shared, transB=1)), data)


def test_a_weight_that_many_layers_share_is_stored_once():
    net = Net()
    x, data = tokens(net, width=64)
    shared = net.weight(net.random(64, 64, scale=0.125))
    for _ in range(6):
        x = net.op("Tanh", net.op("MatMul", x, shared))

    result = all_in_integers(net.model(x), data)

    assert sum(array.shape == (64, 64) for array in result.constants.values()) == 1


def test_a_float16_model_keeps_float16_at_its_edges():
    net = Net()
    x = net.input("x", "batch", 24, dtype=np.float16)
    hidden = net.relu(net.op("MatMul", x, net.random(24, 16).astype(np.float16)))
    model = net.model(net.op("MatMul", hidden, net.random(16, 4).astype(np.float16)), hidden)

    result = all_in_integers(model, {"x": net.random(COUNT, 24).astype(np.float16)})

    assert [output.dtype for output in result.got] == [np.float16] * 2


def test_external_weights_are_found_and_the_result_stands_alone(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="w.bin", size_threshold=0)

    result = all_in_integers(path, {"image": images(COUNT)})

    assert not any(weight.external_data for weight in result.model.graph.initializer)


def test_what_is_quantized_already_is_not_quantized_twice():
    net = Net()
    x, data = rows(net)
    grid = net.weight(np.float32(0.04)), net.weight(np.uint8(128))
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", x, *grid), *grid)
    stored = net.rng.integers(-60, 60, (24, 12)).astype(np.int8)
    theirs = net.op(
        "MatMul", x, net.op("DequantizeLinear", stored, np.float32(0.01)), name="theirs"
    )

    result = compress(net.model(theirs, net.gemm(x, 24, 8)), data)

    assert result.sqnr_db > GOOD_DB
    assert result.report.skipped == {"theirs": "it is already quantized"}
    assert result.operators["QuantizeLinear"] == 1
    np.testing.assert_array_equal(result.weight("theirs"), stored)


def branching(net, x, condition, body):
    branches = {}
    for side in ("then_branch", "else_branch"):
        branch = Net(seed=len(branches) + 1, prefix=side)
        branches[side] = branch.graph(body(branch, x))
    return net.op("If", condition, **branches)


def test_layers_inside_branches_are_calibrated_and_run_in_integers():
    net = Net()
    x, data = pictures(net)
    positive = net.op("Greater", net.op("ReduceSum", x, keepdims=0), 0.0)
    y = branching(net, x, positive, lambda b, x: b.conv(b.relu(b.conv(x, 4, 8)), 8, 3))
    all_in_integers(net.model(y), data)


def test_a_branch_that_no_sample_takes_gets_integer_weights_and_a_reason():
    net = Net()
    x, data = pictures(net)
    never = net.op("Greater", net.op("ReduceSum", x, keepdims=0), 1e9)
    y = branching(net, x, never, lambda branch, x: branch.conv(x, 4, 3))

    result = compress(net.model(y), data)

    assert result.sqnr_db > GOOD_DB
    assert "no sample took" in result.report.partly["then_branchconv0"]


def test_a_product_in_a_loop_is_quantized_dynamically():
    net, body = Net(), Net(prefix="body_")
    x, data = rows(net)
    body.input("turn", dtype=np.int64)
    go_on, state = body.input("go_on", dtype=bool), body.input("state", "batch", 24)
    outputs = body.op("Identity", go_on), body.op("Tanh", body.linear(state, 24, 24))
    model = net.model(net.op("Loop", np.int64(3), np.True_, x, body=body.graph(*outputs)))
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)

    assert all_in_integers(model, data).operators["DynamicQuantizeLinear"] == 1


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrent_layer_stores_integer_weights_and_says_why_no_more(op_type, gates):
    net = Net()
    x, data = tokens(net)
    weights = net.random(1, gates * 16, 24, scale=0.2), net.random(1, gates * 16, 16, scale=0.2)
    steps = net.op("Transpose", x, perm=[1, 0, 2])
    model = net.model(net.op(op_type, steps, *weights, hidden_size=16, name="memory"))

    result = compress(model, data)

    assert result.sqnr_db > GOOD_DB
    assert result.weight("memory").dtype == np.int8
    assert set(result.report.partly) == {"memory/W", "memory/R"}


@pytest.mark.parametrize("group", [1, 2, 4])
def test_a_transposed_convolution_is_scaled_along_its_own_axis(group):
    net = Net()
    x, data = pictures(net)
    weight = net.random(4, 12 // group, 2, 2)
    model = net.model(net.op("ConvTranspose", x, weight, net.random(12), group=group, name="up"))

    result = compress(model, data)

    assert result.sqnr_db > GOOD_DB
    assert result.weight("up").dtype == np.int8


@pytest.mark.parametrize("bias_shape", [(), (8,), (1, 8), (1, 1)])
def test_alpha_and_beta_of_a_gemm_are_folded(bias_shape):
    net = Net()
    x, data = rows(net)
    bias = net.rng.normal(2, 1, bias_shape)
    y = net.op(
        "Gemm", net.op("Transpose", x), net.random(24, 8), bias, alpha=0.3, beta=4.0, transA=1
    )
    all_in_integers(net.model(y), data)


def test_weights_with_three_axes_or_on_the_left_run_in_integers():
    net = Net()
    x = net.input("x", "batch", 3, 5, 8)
    per_head = net.op("MatMul", x, net.random(3, 8, 6))
    model = net.model(net.op("MatMul", net.random(7, 5), per_head))
    all_in_integers(model, {"x": net.random(COUNT, 3, 5, 8)})


def test_the_scales_of_a_resize_stay_exact():
    net = Net()
    x, data = pictures(net)
    larger = net.op("Resize", net.relu(net.conv(x, 4, 8)), "", np.array([1, 1, 2.5, 1.5]))

    result = all_in_integers(net.model(net.conv(larger, 8, 2)), data)

    assert result.got[0].shape[2:] == (15, 9)


@pytest.mark.parametrize("batch", [1, 5])
def test_a_fixed_batch_is_fed_as_it_is(batch):
    net = Net()
    x = net.relu(net.conv(net.input("x", batch, 4, 3, 3), 4, 4))
    model = net.model(net.linear(net.op("Reshape", x, np.array([batch, 36])), 36, 6))
    all_in_integers(model, {"x": net.random(COUNT, 4, 3, 3)})


def test_inputs_and_outputs_of_other_types_are_untouched():
    net = Net()
    x, data = rows(net)
    kind = net.input("kind", "batch", dtype=np.int32)
    bytes_in = net.op("Cast", net.input("raw", "batch", 4, dtype=np.uint8), to=TensorProto.FLOAT)
    parts = x, net.op("Gather", net.random(3, 4), kind), net.op("Div", bytes_in, 128.0)
    scores = net.gemm(net.op("Concat", *parts, axis=1), 32, 5)
    data["kind"] = net.rng.integers(0, 3, COUNT).astype(np.int32)
    data["raw"] = net.rng.integers(0, 256, (COUNT, 4)).astype(np.uint8)
    all_in_integers(net.model(scores, net.op("ArgMax", scores, axis=1)), data)


def test_sizes_that_are_computed_in_float_stay_exact_and_free():
    net = Net()
    x = net.relu(net.conv(net.input("x", "batch", 2, "height", "width"), 2, 4))
    tripled = net.op("Mul", net.op("Cast", net.op("Shape", x), to=1), np.array([1.0, 1, 1, 3]))
    wide = net.op("Resize", x, "", "", net.op("Cast", tripled, to=TensorProto.INT64))
    model = net.model(net.conv(wide, 4, 2))
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(model.graph.output[0].name, 1, ["batch", 2, "h", "w"])
    )

    result = all_in_integers(model, {"x": net.random(COUNT, 2, 3, 301)})

    assert result.got[0].shape[2:] == (3, 903)


def test_layers_inside_a_function_are_found():
    net = Net()
    x, data = rows(net)
    body = [helper.make_node("MatMul", ["a", "w"], ["p"]), helper.make_node("Relu", ["p"], ["b"])]
    block = helper.make_function(
        "mine", "Block", ["a", "w"], ["b"], body, [helper.make_opsetid("", 17)]
    )
    for _ in range(2):
        x = net.op("Block", x, net.random(24, 24, scale=0.3), domain="mine")
    all_in_integers(net.model(x, functions=[block]), data)
