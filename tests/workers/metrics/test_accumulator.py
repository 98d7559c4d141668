"""Comparing outputs."""

import numpy as np
import pytest
from quantbench_workers.metrics.classification import answers

from quantbench.analysis.judgement import judge
from quantbench.analysis.quality import quality_of
from quantbench.inputs.task import TaskSpec
from quantbench.schema.spec import Spec
from quantbench_workers.data.samples import Batch
from quantbench_workers.scoring.scorer import MetricAccumulator


def scored(wanted, got, labels=None, size=None, task_spec=None):
    wanted, got = np.array(wanted, float), np.array(got, float)
    labels = None if labels is None else np.array(labels)
    batch = Batch(
        {"x": wanted},
        labels,
        size or len(wanted),
        size is not None,
        tuple(range(size or len(wanted))),
    )
    accumulator = MetricAccumulator(task_spec or TaskSpec())
    accumulator.add(batch, {"y": wanted}, {"y": got})
    return accumulator.score(batch.size)


WANTED = [[1, 0], [1, 0], [1, 0], [0, 1]]
GOT = [[1, 0], [0, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [[0], [0], [1], [1]], np.eye(2)[[0, 0, 1, 1]]])
def test_answers_are_counted_in_pairs(labels):
    score = scored(WANTED, GOT, labels)
    assert (score.agreed, score.labelled, score.correct, score.lost, score.gained) == (
        1,
        4,
        2,
        2,
        1,
    )
    assert (score.signal, score.noise) == (4, 6)


def test_a_negative_label_does_not_count():
    assert scored(WANTED, GOT, [0, -100, -100, 1]).labelled == 2


def test_rows_that_only_fill_a_fixed_batch_do_not_count():
    score = scored(WANTED, GOT, [0], size=1)
    assert (score.samples, score.answers, score.noise) == (1, 1, 0)


def test_nan_breaks_a_variant_and_is_no_answer():
    score = scored([[1, 0]], [[np.nan, 0]], [0])
    assert (score.broken, score.agreed, score.correct) == (True, 0, 0)


def test_what_is_not_finite_in_fp32_too_is_no_fault():
    assert not scored([[1, -np.inf]], [[1, -np.inf]]).broken


def test_a_large_output_cannot_hide_a_ruined_small_one():
    accumulator, boxes = MetricAccumulator(TaskSpec()), np.full((1, 4), 500.0)
    batch = Batch({"x": boxes}, None, 1, padded=False)
    accumulator.add(
        batch, {"a": boxes, "b": np.ones((1, 1))}, {"a": boxes + 1, "b": np.zeros((1, 1))}
    )
    assert (accumulator.score(1).signal, accumulator.score(1).noise) == (1, 1)


@pytest.mark.parametrize(
    ("shape", "count"),
    [((2, 5), 2), ((2, 7, 5), 14), ((2, 5, 1, 1), 2), ((2, 1, 1, 5), 2), ((2, 5, 3, 3), 18)],
)
def test_classes_are_found_on_their_usual_axis(shape, count):
    assert answers(np.zeros(shape)).size == count


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 1, 4, 4)])
def test_a_single_value_names_no_class(shape):
    assert answers(np.zeros(shape)) is None


def quality(wanted, got, labels, *task_spec):
    return quality_of(scored(wanted, got, labels, task_spec=TaskSpec(*task_spec)), "t1", "cpu")


def test_changed_answers_are_listed_with_their_labels():
    changed = scored(WANTED, GOT, [0, 0, 1, -1]).changed
    assert [(x.sample, x.label, x.before, x.after) for x in changed] == [
        (1, 0, 0, 1),
        (2, 1, 0, 1),
        (3, None, 1, 0),
    ]


def test_top5_and_f1_are_what_scikit_learn_gives():
    from sklearn.metrics import f1_score, top_k_accuracy_score

    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, 400)
    wanted = rng.standard_normal((400, 10)) + 2 * np.eye(10)[labels]
    got = wanted + rng.standard_normal((400, 10))
    before, after = (100 * f1_score(labels, x.argmax(1), average="macro") for x in (wanted, got))

    result = quality(wanted, got, labels, "classes", "f1")

    assert result.metrics["top5"] == pytest.approx(100 * top_k_accuracy_score(labels, got, k=5))
    assert (result.value, result.drop.value) == pytest.approx((after, before - after))
    assert 0 < result.drop.low < result.drop.value < result.drop.high


def test_a_single_score_is_a_class_above_its_threshold():
    result = quality([[0.2], [0.7]], [[0.6], [0.7]], [0, 1], "classes", "top1", 0.5)
    assert (result.value, result.agreement) == (50, 50)


def test_a_regression_is_judged_by_the_growth_of_its_error():
    result = quality([[2], [-2], [9]], [[3], [-3], [9]], [0, 0, np.nan], "regression", "rmse")
    assert (result.value, result.drop.value, result.agreement) == (3, pytest.approx(50), None)
    assert judge(result, Spec().limits).phrase == "has 50.0% more RMSE"
    assert judge(result, Spec(max_drop=60).limits).kept


def test_the_interval_of_an_errors_growth_covers_the_truth_about_19_times_in_20():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        wanted = rng.standard_normal((300, 1))
        got = wanted + 0.75 * rng.standard_normal((300, 1))
        drop = quality(wanted, got, np.zeros(300), "regression", "rmse").drop
        covered += drop.low < 25 < drop.high
    assert 180 <= covered <= 198


def test_embeddings_are_judged_by_their_angle_and_their_neighbours():
    angles = np.sort(np.random.default_rng(0).uniform(0, 6, 60))
    wanted, turned = (np.c_[np.cos(angles + by), np.sin(angles + by)] for by in (0, np.pi / 3))

    result = quality(wanted, 5 * turned, None, "embedding", "cosine")
    shuffled = quality(
        wanted, np.random.default_rng(1).permutation(wanted), None, "embedding", "recall"
    )

    assert result.metrics == pytest.approx({"cosine": 50, "recall": 100})
    assert (result.drop.value, result.agreement) == (pytest.approx(50), None)
    assert shuffled.value == pytest.approx(100 * 10 / 59, abs=6)


def test_other_outputs_have_their_channels_of_unlike_scale_judged_apart():
    result = quality([[500, 400, 0.5]], [[500, 400, 0.45]], None, "other", None)
    assert (result.sqnr_db, result.metric, result.agreement) == (pytest.approx(20), None, None)
