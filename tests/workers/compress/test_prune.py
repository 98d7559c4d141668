"""2:4 sparsity."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from quantbench.errors import Unsupported
from quantbench_workers.compress.calibration import moments
from quantbench_workers.compress.steps.prune import in_sequence, step
from tests.builders import Net, classifier, images
from tests.workers.harness import compress

DATA = {"image": images(96)}
ADMM = {"prune": {"method": "admm"}}
ANY_ADMM = {"prune": {"method": "admm", "only_accelerable": False}}


def most_of_four(weight, axis):
    by_channel = np.moveaxis(weight, axis, -1)
    return np.count_nonzero(by_channel.reshape(*by_channel.shape[:-1], -1, 4), axis=-1).max()


def test_magnitude_keeps_the_two_largest_of_four_and_explains_the_layer_it_skips():
    net = Net()
    weight = np.array([[0.1, -0.9, 0.5, 0.2], [0.7, 0.1, -0.2, -0.8]])
    wide = net.op("Gemm", net.input("x", "batch", 4), weight, transB=1, name="wide")
    model = net.model(net.op("MatMul", wide, np.array([[0.3], [0.4]]), name="narrow"))

    result = compress(model, {"x": net.random(4, 4)}, "sparse-magnitude")

    assert_allclose(result.weight("wide"), [[0, -0.9, 0.5, 0], [0.7, 0, 0, -0.8]])
    assert result.report.skipped == {"narrow": "its input channels (2) are not a multiple of 4"}
    assert result.report.weight_share == 0.8


@pytest.mark.parametrize("preset", ["sparse", "sparse-magnitude", [ANY_ADMM, "quantize"]])
def test_the_pattern_runs_along_the_input_channels(preset):
    result = compress(classifier(), DATA, preset)
    assert [most_of_four(result.weight(name), 1) for name in ("inner", "outer", "head")] == [2] * 3


@given(
    channels=st.sampled_from([4, 8, 20]),
    size=st.integers(1, 3),
    group=st.sampled_from([1, 2]),
    widest_block=st.sampled_from([40, 4608]),
)
def test_correction_beats_magnitude_for_any_convolution(
    monkeypatch, channels, size, group, widest_block
):
    monkeypatch.setattr(step, "_EFFORT", moments.Effort(widest_block, 8, 2048))
    net, inputs = Net(), channels * group
    x = net.conv(net.input("x", "batch", 3, 8, 8), 3, inputs)
    model = net.model(net.conv(x, inputs, 6, size, group, name="pruned"))

    corrected, plain = (
        compress(model, {"x": images(16)}, p) for p in ("sparse", "sparse-magnitude")
    )

    assert most_of_four(corrected.weight("pruned"), 1) == 2
    assert corrected.sqnr_db > plain.sqnr_db + 1  # four channels leave little to correct with


@pytest.mark.parametrize("recipe", ["sparse", [ADMM]])
def test_of_four_inputs_it_keeps_the_best_pair_that_there_is(recipe):
    net = Net()
    x = net.random(4000, 3) @ net.random(3, 4) + net.random(4000, 4, scale=0.1)
    weight = net.random(4, 6)
    model = net.model(net.op("MatMul", net.input("x", "batch", 4), weight))
    errors = [np.linalg.lstsq(x[:, pair], x @ weight)[1] for pair in combinations(range(4), 2)]
    best_db = 10 * np.log10(np.square(x @ weight).sum() / np.min(errors, axis=0).sum())

    assert compress(model, {"x": x}, recipe).sqnr_db == pytest.approx(best_db, abs=0.5)


def test_a_matmul_is_pruned_along_its_first_axis_and_keeps_its_mean():
    net = Net()
    model = net.model(net.linear(net.input("x", "batch", 3, 16), 16, 6, name="product"))

    result = compress(model, {"x": 2 + net.random(64, 3, 16)}, "sparse")

    assert most_of_four(result.weight("product"), 0) == 2
    assert_allclose(result.got[0].mean(axis=(0, 1)), result.wanted[0].mean(axis=(0, 1)), atol=1e-4)


def test_inputs_that_repeat_each_other_are_pruned_almost_without_loss():
    net = Net()
    model = net.model(net.gemm(net.input("x", "batch", 16), 16, 8))
    assert compress(model, {"x": net.random(512, 8).repeat(2, axis=1)}, "sparse").sqnr_db > 25


def test_several_passes_give_what_one_does(monkeypatch):
    in_one = compress(classifier(), DATA, ["prune", "quantize"])
    monkeypatch.setattr(moments, "_PASS_BYTES", 1)
    assert compress(classifier(), DATA, ["prune", "quantize"]).model == in_one.model


def test_a_model_that_is_sparse_already_is_left_as_it_is_and_quantized_with_its_zeros():
    sparse = compress(classifier(), DATA, "sparse")

    again = compress(sparse.model, DATA, "sparse")
    quantized = compress(sparse.model, DATA, "int8")

    assert_array_equal(again.weight("inner"), sparse.weight("inner"))
    assert again.report.notes == ("3 layers had the 2:4 pattern already.",)
    assert not quantized.weight("inner")[sparse.weight("inner") == 0].any()


def test_a_model_with_nothing_to_prune_is_refused():
    net = Net()
    model = net.model(net.conv(net.input("x", "batch", 3, 8, 8), 3, 4))
    with pytest.raises(Unsupported, match="No layer"):
        compress(model, {"x": images(4)}, "sparse")


def test_admm_makes_up_for_the_layers_before_and_so_beats_one_shot():
    data = {"image": images(400)}
    one_shot, in_turn = (compress(classifier(), data, recipe) for recipe in ("sparse", [ANY_ADMM]))
    assert in_turn.sqnr_db > one_shot.sqnr_db + 1


@given(size=st.integers(1, 3), group=st.sampled_from([1, 2]), block=st.sampled_from([40, 4608]))
def test_admm_beats_magnitude_for_any_convolution_with_a_shortcut(monkeypatch, size, group, block):
    monkeypatch.setattr(in_sequence, "_EFFORT", moments.Effort(block, 8, 2048))
    net = Net()
    x = net.conv(net.input("x", "batch", 3, 8, 8), 3, 24)
    y = net.conv(net.relu(net.conv(x, 24, 24)), 24, 24, size, group, name="pruned")
    model = net.model(net.op("Add", x, y) if size % 2 else y)

    fitted, plain = (compress(model, {"x": images(32)}, p) for p in ([ADMM], "sparse-magnitude"))

    assert most_of_four(fitted.weight("pruned"), 1) == 2
    assert fitted.sqnr_db > plain.sqnr_db + 3


def test_admm_leaves_dense_what_no_gpu_would_speed_up_and_says_so():
    result = compress(classifier(), DATA, [ADMM])
    assert result.report.changed == ("inner", "outer")
    excluding = compress(classifier(), DATA, [{"prune": {"method": "admm", "exclude": "head"}}])
    assert result.sqnr_db > excluding.sqnr_db + 0.5  # the dense head makes up for the others
    assert result.report.skipped["head"].endswith("16 outputs, and it has 64 and 10")


def test_admm_out_of_time_still_gives_the_pattern():
    result = compress(classifier(), DATA, [{"prune": {"method": "admm", "seconds": 1e-6}}])
    assert most_of_four(result.weight("outer"), 1) == 2
    assert result.report.notes == ("Time ran out at inner, so the rest was pruned in one shot.",)


@pytest.mark.parametrize(
    ("view", "axis"),
    [(lambda w: w.reshape(-1, 4), "as they lie in memory"), (lambda w: w.T, "the output channels")],
)
def test_a_pattern_along_the_wrong_axis_is_reported_and_put_right(view, axis):
    net = Net()
    weight = net.random(4, 8, 3, 3)
    fours = view(weight)
    np.put_along_axis(fours, np.abs(fours).argsort(axis=-1)[..., :2], 0, axis=-1)
    model = net.model(net.op("Conv", net.input("x", "batch", 8, 5, 5), weight, name="conv"))

    result = compress(model, {"x": net.random(8, 8, 5, 5)}, "sparse")

    assert axis in result.report.notes[0]
    assert most_of_four(result.weight("conv"), 1) == 2
