"""Each metric's value and interval."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, top_k_accuracy_score

from quantbench_workers.metrics.base import Predictions
from quantbench_workers.metrics.error import MeanError
from tests.workers.scoring.scores import Scored, scores_for

WANTED = np.array([[1.0, 0], [1, 0], [1, 0], [0, 1]])
GOT = np.array([[1.0, 0], [0, 1], [0, 1], [1, 0]])


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [[0], [0], [1], [1]], np.eye(2)[[0, 0, 1, 1]]])
def test_answers_are_counted_in_pairs(labels):
    score = Scored(WANTED, GOT, labels).score
    counts = score.agreed, score.labelled, score.correct, score.lost, score.gained
    assert (counts, score.metric) == ((1, 4, 2, 2, 1), "top1")
    assert (score.signal, score.noise) == (4, 6)


def test_a_negative_label_does_not_count():
    assert Scored(WANTED, GOT, [0, -100, -100, 1]).score.labelled == 2


def test_rows_that_only_fill_a_fixed_batch_do_not_count():
    fixed = {"inputs": [{"name": "x", "dtype": "float32", "shape": (3, 1)}]}
    score = Scored(WANTED, GOT, [0, 0, 1, 1], model=fixed).score
    assert (score.samples, score.answers, score.noise) == (4, 4, 6)


def test_nan_breaks_a_variant_and_is_no_answer():
    score = Scored(np.array([[1.0, 0]]), np.array([[np.nan, 0]]), [0]).score
    assert (score.broken, score.agreed, score.correct) == (True, 0, 0)


def test_what_is_not_finite_in_fp32_too_is_no_fault():
    assert not Scored(*[np.array([[1, -np.inf]])] * 2).score.broken


def test_a_large_output_cannot_hide_a_ruined_small_one():
    boxes = np.full((1, 4), 500.0)
    score = Scored(
        {"a": boxes, "b": np.ones((1, 1))}, {"a": boxes + 1, "b": np.zeros((1, 1))}
    ).score
    assert (score.signal, score.noise) == (1, 1)


@pytest.mark.parametrize(
    ("shape", "count"),
    [((2, 5), 2), ((2, 7, 5), 14), ((2, 5, 1, 1), 2), ((2, 1, 1, 5), 2), ((2, 5, 3, 3), 18)],
)
def test_classes_are_found_on_their_usual_axis(shape, count):
    assert Scored(np.zeros(shape), np.zeros(shape)).score.answers == count


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 1, 4, 4)])
def test_a_single_value_names_no_class(shape):
    assert Scored(np.zeros(shape), np.zeros(shape)).quality.agreement is None


def test_changed_answers_are_listed_with_their_labels():
    changed = Scored(WANTED, GOT, [0, 0, 1, -1]).score.changed
    assert [(x.sample, x.label, x.before, x.after) for x in changed] == [
        (1, 0, 0, 1),
        (2, 1, 0, 1),
        (3, None, 1, 0),
    ]


def test_top5_and_f1_are_what_scikit_learn_gives():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, 400)
    wanted = rng.standard_normal((400, 10)) + 2 * np.eye(10)[labels]
    got = wanted + rng.standard_normal((400, 10))
    before, after = (100 * f1_score(labels, x.argmax(1), average="macro") for x in (wanted, got))

    result = Scored(wanted, got, labels, metric="f1").quality

    assert result.metrics["top5"] == pytest.approx(100 * top_k_accuracy_score(labels, got, k=5))
    assert (result.value, result.drop.value) == pytest.approx((after, before - after))
    assert 0 < result.drop.low < result.drop.value < result.drop.high


@pytest.mark.parametrize(("ending", "cut"), [("Sigmoid", 0.5), ("Gemm", 0)])
def test_several_labels_get_the_micro_f1_that_scikit_learn_gives(ending, cut):
    rng = np.random.default_rng(0)
    labels = rng.random((300, 6)) < 0.3
    wanted = cut + labels - 0.5 + 0.3 * rng.standard_normal(labels.shape)
    got = wanted + 0.3 * rng.standard_normal(labels.shape)
    before, after = (100 * f1_score(labels, x > cut, average="micro") for x in (wanted, got))

    result = Scored(wanted, got, labels.astype(int), model={"ends_in": ending}).quality

    assert result.metric == "multilabel-f1"
    assert (result.value, result.drop.value) == pytest.approx((after, before - after))
    assert 0 < result.drop.low < result.drop.value < result.drop.high
    assert result.agreement == pytest.approx(
        100 * f1_score(wanted > cut, got > cut, average="micro")
    )


def test_a_single_score_is_a_class_above_its_threshold():
    scores = np.array([[0.2], [0.7]]), np.array([[0.6], [0.7]])
    result = Scored(*scores, [0, 1], model={"ends_in": "Sigmoid"}).quality
    moved = Scored(*scores, [0, 1], model={"ends_in": "Sigmoid"}, task={"threshold": 0.65}).quality
    assert (result.value, result.agreement, moved.value) == (50, 50, 100)


def test_the_pixels_of_one_picture_do_not_count_as_independent():
    labels = np.random.default_rng(0).integers(0, 3, (20, 12, 12))
    answers = labels.copy()
    answers[0] = (answers[0] + 1) % 3
    drop = Scored(scores_for(labels, 3), scores_for(answers, 3), labels).quality.drop
    assert (drop.value, drop.low < 0, drop.high > 14) == (pytest.approx(5), True, True)


def test_a_regression_is_judged_by_the_growth_of_its_error():
    given = np.array([[2.0], [-2], [9]]), np.array([[3.0], [-3], [9]]), [0, 0, np.nan]
    result = Scored(*given).quality
    assert (result.value, result.drop.value, result.agreement) == (3, pytest.approx(50), None)
    assert Scored(*given).phrase == "has 50.0% more RMSE"
    assert Scored(*given, max_drop=60).kept


def test_the_interval_of_an_errors_growth_covers_the_truth_about_19_times_in_20():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        wanted, errors = rng.standard_normal((300, 1)), MeanError(power=2)
        for before, after in zip(
            wanted, wanted + 0.75 * rng.standard_normal((300, 1)), strict=True
        ):
            errors.add(Predictions(before, after, np.zeros(1)))
        covered += errors.figure().drop.low < 25 < errors.figure().drop.high
    assert 180 <= covered <= 198


def test_embeddings_are_judged_by_their_angle_and_their_neighbours():
    angles = np.sort(np.random.default_rng(0).uniform(0, 6, 60))
    wanted, turned = (np.c_[np.cos(angles + by), np.sin(angles + by)] for by in (0, np.pi / 3))

    result = Scored(wanted, 5 * turned, metric="cosine").quality
    shuffled = Scored(wanted, np.random.default_rng(1).permutation(wanted), metric="recall").quality

    assert result.metrics == pytest.approx({"cosine": 50, "recall": 100})
    assert (result.drop.value, result.agreement) == (pytest.approx(50), None)
    assert shuffled.value == pytest.approx(100 * 10 / 59, abs=6)


def test_other_outputs_have_their_channels_of_unlike_scale_judged_apart():
    result = Scored(
        np.array([[500, 400, 0.5]]), np.array([[500, 400, 0.45]]), metric="sqnr"
    ).quality
    assert (result.sqnr_db, result.metric, result.agreement) == (pytest.approx(20), None, None)
