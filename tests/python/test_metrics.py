"""A function as the metric: of each sample, or of all at once as in scikit-learn."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from quantbench.errors import BadSpec
from quantbench_workers.metrics.counted import custom
from tests.workers.scoring.scores import Scored, scores_for

LABELS = np.array([0] * 50 + [1] * 10)
GIVEN = np.array([0] * 56 + [1] * 4)


@pytest.fixture
def quality(monkeypatch):
    monkeypatch.setattr("quantbench_workers.metrics.counted.base._RESAMPLES", 40)

    def of(function, *arrays, **spec):
        monkeypatch.setattr(custom, "installed_metric", lambda _: function)
        arrays = arrays or (scores_for(LABELS, 2), scores_for(GIVEN, 2), LABELS)
        return Scored(*arrays, task={"custom_metric": "mine"}, **spec).quality

    return of


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda prediction, label: prediction == label, 54 / 60),
        (metrics.recall_score, 4 / 10),
        (partial(metrics.f1_score, average="macro"), (100 / 106 + 8 / 14) / 2),
    ],
)
def test_it_has_the_value_that_all_samples_give(function, wanted, quality):
    found = quality(function)

    assert (found.value, found.drop.value) == pytest.approx((100 * wanted, 100 - 100 * wanted))
    assert found.drop.low < found.drop.value < found.drop.high


def test_a_regression_keeps_its_outputs_apart(quality):
    labels, noise = np.random.default_rng(0).standard_normal((2, 40, 2), np.float32)
    labels *= [1, 10]

    found = quality(metrics.r2_score, labels, labels + noise / 2, labels, metric="rmse")

    assert found.value == pytest.approx(100 * metrics.r2_score(labels, labels + noise / 2))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (metrics.mean_squared_error, "gives 0 for perfect predictions"),
        (lambda y_true, y_pred: 100 * np.mean(y_true == y_pred), "gave 100"),
        (metrics.confusion_matrix, "must give one score"),
        (lambda prediction, label: 1 / 0, "failed: ZeroDivisionError"),
    ],
)
def test_one_that_would_judge_wrongly_is_refused(function, words, quality):
    with pytest.raises(BadSpec, match=words):
        quality(function)
