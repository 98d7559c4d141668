"""adaround, adaquant and distill."""

from itertools import product

import numpy as np
import onnx_ir as ir
import pytest
import torch
from numpy.testing import assert_array_equal

from quantbench.errors import Unsupported
from quantbench_workers.compress import time_budget
from quantbench_workers.compress.calibration import activation_cache
from quantbench_workers.compress.steps.finetune import step, training
from quantbench_workers.compress.steps.finetune.losses import label_regret
from quantbench_workers.graph.blocks import find_blocks
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.process import progress
from tests.builders import Net, classifier, images, run_model
from tests.workers.harness import compress, sqnr_db

pytestmark = pytest.mark.usefixtures("one_thread")

DATA = {"image": images(200)}
MAGNITUDE = {"prune": {"method": "magnitude"}}
PLAIN = {"rounding": "nearest", "bias_correction": False, "self_check": False}
INT4 = {"quantize": {"weight_bits": 4, **PLAIN}}


def tuning(name, **settings):
    return {name: {"iterations": 80, **settings}}


def unseen_db(result, model=None, feeds=None):
    feeds = feeds or {"image": images(300, seed=9)}
    return sqnr_db(*(run_model(each, feeds)[0] for each in (model or classifier(), result.model)))


def transformer():
    net = Net()
    ids = net.input("ids", "batch", 6, dtype=np.int64)
    x = net.op("Gather", net.random(40, 16), ids)
    normed = net.op("LayerNormalization", x, np.ones(16))
    query, key, value = (net.linear(normed, 16, 16, name) for name in "qkv")
    scores = net.op("MatMul", query, net.op("Transpose", key, perm=[0, 2, 1]))
    attended = net.op("MatMul", net.op("Softmax", net.op("Div", scores, np.float32(4))), value)
    x = net.op("Add", x, net.linear(attended, 16, 16, "out"))
    wide = net.relu(net.linear(net.op("LayerNormalization", x, np.ones(16)), 16, 32, "up"))
    return net.model(net.op("Add", x, net.linear(wide, 32, 16, "down")))


def sentences(count, seed=0):
    return {"ids": np.random.default_rng(seed).integers(0, 40, (count, 6))}


@pytest.mark.parametrize(
    ("model", "blocks"),
    [
        (classifier(), [["stem"], ["inner", "outer"], ["head"]]),
        (transformer(), [["q", "k", "v", "out"], ["up", "down"]]),
    ],
)
def test_a_block_ends_after_its_residual_sum(model, blocks):
    graph = ir.from_proto(model)
    found = list(
        find_blocks(graph, [x for x in find_layers(graph) if x.is_linear], (), single=False)
    )
    assert [[layer.name for layer in block.layers] for block in found] == blocks
    assert [len(block.outputs) for block in found] == [1] * len(blocks)


@pytest.mark.parametrize(
    "recipe",
    [
        [INT4, tuning("adaround")],
        [INT4, tuning("adaround", by="layer", drop_ratio=0.5)],
        [INT4, tuning("adaquant")],
        [INT4, tuning("distill")],
        [MAGNITUDE, tuning("adaquant", learning_rate=3e-3)],
        [MAGNITUDE, tuning("distill", learning_rate=3e-3)],
        [MAGNITUDE, {"cast": {"format": "bfp16"}}, tuning("adaquant", learning_rate=3e-3)],
        [MAGNITUDE, {"cast": {"format": "fp16"}}, tuning("distill", learning_rate=3e-3)],
    ],
    ids=str,
)
def test_tuning_wins_accuracy_back_on_unseen_samples(recipe):
    before, after = (compress(classifier(), DATA, steps) for steps in (recipe[:-1], recipe))
    assert unseen_db(after) > unseen_db(before) + 2


@pytest.mark.parametrize("name", ["adaround", "distill"])
def test_a_transformer_with_dynamic_activations_is_tuned(name):
    recipe = [INT4, tuning(name, iterations=150)]
    before, after = (compress(transformer(), sentences(400), x) for x in (recipe[:-1], recipe))
    figures = [unseen_db(each, transformer(), sentences(200, seed=1)) for each in (before, after)]
    assert after.operators["MatMulInteger"] == 6
    assert figures[1] > figures[0] + 0.3


def test_distilling_from_thousands_of_samples_clearly_improves_on_the_best_one_shot():
    data, admm = {"image": images(4000)}, {"prune": {"method": "admm", "only_accelerable": False}}
    before, after = (compress(classifier(), data, x) for x in ([admm], [admm, "distill"]))
    assert unseen_db(after) > unseen_db(before) + 1


def test_powers_of_two_stay_powers_of_two():
    pow2 = {"quantize": {"calibration": "pow2-minmse", "weight_bits": 4, **PLAIN}}
    before, after = (compress(classifier(), DATA, x) for x in ([pow2], [pow2, tuning("adaround")]))
    scales = [after.constants[node.input[1]] for node in after.nodes("DequantizeLinear")]
    assert all((np.frexp(scale)[0] == 0.5).all() for scale in scales)
    assert unseen_db(after) > unseen_db(before) + 2


@pytest.mark.parametrize("name", ["adaround", "adaquant", "distill"])
def test_the_zeros_survive_exactly(name):
    pruned = compress(classifier(), DATA, [MAGNITUDE])
    distilled = compress(classifier(), DATA, [MAGNITUDE, tuning("distill")])
    tuned = compress(distilled.model, DATA, [INT4, tuning(name)])
    for result, layer in product((distilled, tuned), ("inner", "outer", "head")):
        assert result.report.changed
        assert not result.weight(layer).astype(float)[pruned.weight(layer) == 0].any()


def test_every_width_that_a_target_may_ask_for_is_tuned():
    result = compress(classifier(), DATA, [{"quantize": PLAIN}, tuning("adaround", iterations=20)])
    assert [part.weight_bits for part in result.report.parts] == [7, 7, 7, 8, 8, 8]


def test_the_same_seed_gives_the_same_file_whether_or_not_activations_go_to_disk(monkeypatch):
    def built(seed):
        return compress(classifier(), DATA, [INT4, tuning("adaround", seed=seed)]).model

    first, other = built(1), built(2)
    monkeypatch.setattr(activation_cache, "MEMORY_BYTES", 5000)
    assert built(1) == first != other


def test_a_spool_holds_no_more_than_its_allowance(monkeypatch, tmp_path):
    monkeypatch.setattr(activation_cache, "MEMORY_BYTES", 1000)
    memory, arrays = (
        activation_cache.MemoryBudget(tmp_path),
        [np.full(100, n) for n in range(3)] + [np.array(1.5), np.zeros((0, 2))],
    )
    kept = activation_cache.ActivationCache(memory)
    for array in arrays * 40:
        kept.append(array)
    assert memory.taken_bytes <= 1000
    for call, array in enumerate(arrays * 40):
        assert_array_equal(kept[call], array, strict=True)
    del kept
    assert memory.taken_bytes == 0


class Killed(Exception):
    pass


@pytest.mark.parametrize(
    ("recipe", "dies_at"),
    [
        ([INT4, tuning("adaround")], lambda x: x.stage == "Tuning inner" and len(x.losses) > 20),
        ([MAGNITUDE, tuning("distill")], lambda x: len(x.losses) > 20),
        ([{"prune": {"method": "admm"}}], lambda x: x.stage == "Pruning outer"),
    ],
    ids=["adaround", "distill", "admm"],
)
def test_a_killed_build_resumes_and_gives_the_same_file(monkeypatch, tmp_path, recipe, dies_at):
    monkeypatch.setattr(time_budget, "_SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr(training, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    whole, resumed = [], []

    def die(update):
        if dies_at(update):
            raise Killed

    with progress.listening(whole.append):
        wanted = compress(classifier(), DATA, recipe)
    with progress.listening(die), pytest.raises(Killed):
        compress(classifier(), DATA, recipe, cache=tmp_path)
    with progress.listening(resumed.append):
        got = compress(classifier(), DATA, recipe, cache=tmp_path)

    assert (got.model, got.report) == (wanted.model, wanted.report)
    assert len(resumed) < 0.75 * len(whole)
    assert any(update.seconds_left for update in whole)


def test_a_diverging_loss_keeps_the_old_weights_and_says_so():
    pruned = compress(classifier(), DATA, [MAGNITUDE])
    result = compress(classifier(), DATA, [MAGNITUDE, tuning("distill", learning_rate=30)])
    assert_array_equal(result.weight("inner"), pruned.weight("inner"))
    assert result.report.parts[0].ending == "diverged"
    assert "The loss diverged" in result.report.notes[1]
    assert result.report.skipped["inner"] == "tuning did not improve it"


def test_the_time_budget_ends_a_training_that_would_take_hours():
    result = compress(
        classifier(), DATA, [MAGNITUDE, tuning("distill", iterations=10**7, seconds=3)]
    )
    assert result.report.parts[0].ending == "out of time"
    assert result.report.changed
    assert "cut short" in result.report.notes[1]


def test_early_stop_ends_a_training_that_no_longer_gains():
    still = tuning(
        "adaquant", iterations=400, learning_rate=1e-30, update_bias=False, early_stop=True
    )
    parts = compress(classifier(), DATA, [MAGNITUDE, still]).report.parts[1:]  # the pruned ones
    assert {(part.ending, part.iterations) for part in parts} == {("stopped early", 120)}


@pytest.mark.parametrize("name", ["adaround", "distill"])
def test_an_operator_without_a_gradient_is_named_and_both_sides_are_still_tuned(name):
    net = Net()
    x = net.relu(net.conv(net.input("image", "batch", 3, 8, 8), 3, 8, name="before"))
    model = net.model(net.conv(net.op("LRN", x, size=3), 8, 8, name="after"))
    plain, result = (compress(model, DATA, x) for x in ([INT4], [INT4, tuning(name)]))
    assert "No gradient passes through LRN (1)" in result.report.notes[1]
    for layer in ("before", "after"):
        assert (result.weight(layer) != plain.weight(layer)).any()


def test_a_fixed_batch_and_pictures_large_enough_to_crop():
    net = Net()
    x = net.relu(net.conv(net.input("image", 1, 3, 16, 16), 3, 16))
    model = net.model(net.conv(x, 16, 8))
    pictures = {"image": images(12).repeat(2, axis=2).repeat(2, axis=3)}
    plain = compress(model, pictures, [MAGNITUDE])
    tuned = compress(
        model, pictures, [{"prune": {"method": "admm"}}, tuning("distill", iterations=10)]
    )
    assert tuned.sqnr_db > plain.sqnr_db + 3


def test_labels_count_only_where_the_student_is_less_sure_of_them_than_the_teacher():
    teacher = np.zeros((1, 2), np.float32)
    student = torch.tensor([[np.log(3), 0]], dtype=torch.float32)  # 3 to 1 for class 0
    regrets = [float(label_regret(student, teacher, np.array([label]))) for label in (0, 1, -1)]
    assert regrets == pytest.approx([0, np.log(2), 0])


def test_labels_are_used_if_there_are_any():
    labelled = DATA | {"labels": run_model(classifier(), DATA)[0].argmax(axis=1)}
    plain, using, ignoring = (
        compress(classifier(), data, [MAGNITUDE, tuning("distill", iterations=20, use_labels=use)])
        for data, use in ((DATA, True), (labelled, True), (labelled, False))
    )
    assert plain.model == ignoring.model != using.model


def test_without_torch_only_an_optional_step_goes_on(monkeypatch):
    monkeypatch.setattr(step, "find_spec", lambda _: None)
    result = compress(classifier(), DATA, "sparse-finetuned")
    assert result.report.notes[0].startswith("Nothing was tuned: torch is not installed")
    with pytest.raises(Unsupported, match=r"quantbench\[finetune\]"):
        compress(classifier(), DATA, "int4-adaround")


def test_a_training_device_that_is_missing_is_refused():
    with pytest.raises(Unsupported, match="no device 'cuda:99'"):
        compress(classifier(), DATA, [INT4, tuning("adaround", training_device="cuda:99")])


@pytest.mark.parametrize(("dtype", "least_db"), [("int8", 25), ("int16", 38), ("uint16", 38)])
def test_activations_take_the_type_that_is_asked_for(dtype, least_db):
    settings = {
        "activation_type": dtype,
        "symmetric": True,
        "calibration": "minmax",
        "weight_bits": 7 if dtype == "int8" else 8,  # 8 by 8 bits overflows without VNNI
    }
    result = compress(classifier(), DATA, [{"quantize": settings}])
    zeros = [result.constants[node.input[2]] for node in result.nodes("QuantizeLinear")]
    assert {(zero.dtype.name, int(zero)) for zero in zeros} == {
        (dtype, 2**15 * (dtype == "uint16"))
    }
    assert result.sqnr_db > least_db


@pytest.mark.parametrize("recipe", ["sparse-finetuned", [INT4, tuning("adaround", iterations=20)]])
def test_awkward_graphs_are_tuned_as_far_as_they_can_be(recipe):
    net = Net()
    x = net.relu(net.conv(net.input("image", "batch", 3, 8, 8), 3, 16, name="first"))
    x = net.op("ConvTranspose", x, net.random(16, 16, 2, 2), auto_pad="SAME_UPPER", name="up")
    x = net.op("Add", x, net.op("MatMul", net.random(8, 16), net.random(16, 8), name="queries"))
    labels = net.op("ArgMax", net.conv(x, 16, 8, name="last"), axis=1)
    constant = net.op("Identity", net.random(1, 4))

    report = compress(net.model(labels, constant), DATA, recipe).report

    assert report.skipped["up"] == "torch cannot run this ConvTranspose with auto_pad=SAME_UPPER"
    assert all(part.before_db < 100 for part in report.parts)
    assert any("last" in part.layers for part in report.parts)


def test_tuning_gives_no_bias_to_a_half_precision_layer_that_had_none():
    net = Net()
    model = net.model(net.op("Conv", net.input("x", "batch", 4, 4, 4), net.random(8, 4, 3, 3)))
    data = {"x": net.random(60, 1, 4, 4).repeat(4, axis=1) + 1}
    result = compress(model, data, [MAGNITUDE, "cast", tuning("distill", learning_rate=0.01)])
    assert result.report.changed
    assert len(result.nodes("Conv")[0].input) == 2


def test_a_part_that_has_lost_nothing_is_not_trained():
    first = compress(classifier(), DATA, [MAGNITUDE, tuning("adaquant")]).report.parts[0]
    assert (first.layers, first.iterations, first.ending) == (("stem",), 0, "finished")
