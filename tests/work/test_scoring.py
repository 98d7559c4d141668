"""Comparing outputs."""

import numpy as np
import pytest

from quantbench_workers.data.samples import Batch
from quantbench_workers.measure.scoring import Tally, answers


def scored(wanted, got, labels=None, size=None):
    wanted, got = np.array(wanted, float), np.array(got, float)
    labels = None if labels is None else np.array(labels)
    batch = Batch({"x": wanted}, labels, size or len(wanted), padded=size is not None)
    tally = Tally()
    tally.add(batch, {"y": wanted}, {"y": got})
    return tally.score(batch.size)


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
    tally, boxes = Tally(), np.full((1, 4), 500.0)
    batch = Batch({"x": boxes}, None, 1, padded=False)
    tally.add(batch, {"a": boxes, "b": np.ones((1, 1))}, {"a": boxes + 1, "b": np.zeros((1, 1))})
    assert (tally.score(1).signal, tally.score(1).noise) == (1, 1)


@pytest.mark.parametrize(
    ("shape", "count"),
    [((2, 5), 2), ((2, 7, 5), 14), ((2, 5, 1, 1), 2), ((2, 1, 1, 5), 2), ((2, 5, 3, 3), 18)],
)
def test_classes_are_found_on_their_usual_axis(shape, count):
    assert answers(np.zeros(shape)).size == count


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 1, 4, 4)])
def test_a_single_value_names_no_class(shape):
    assert answers(np.zeros(shape)) is None
