"""Each counted metric against the library that its field goes by."""

import jiwer
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from seqeval.metrics import f1_score
from sklearn.metrics import jaccard_score, label_ranking_average_precision_score, ndcg_score

from quantbench.portable.outputs.boxes import Boxes
from quantbench.portable.outputs.entities import entities_in
from quantbench_workers.metrics.base import Predictions
from quantbench_workers.metrics.counted.answer_f1 import AnswerF1, ExactMatch
from quantbench_workers.metrics.counted.base import Bootstrapped
from quantbench_workers.metrics.counted.entity_f1 import EntityF1
from quantbench_workers.metrics.counted.mean_ap import MeanAveragePrecision
from quantbench_workers.metrics.counted.miou import MeanIou
from quantbench_workers.metrics.counted.ndcg import Ndcg, ReciprocalRank
from quantbench_workers.metrics.counted.wer import WordErrors

WORDS = ["the", "A", "cat", "cat,", "sat", "on", "Mat.", "an", "U.S."]


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


def ours(kind, pairs, rng):
    """Its value on a resample, and that resample written out for the library."""
    tally, weights = kind(), rng.integers(0, 3, len(pairs))
    for pair in pairs:
        tally.add(*pair)
    return tally.weighted(weights) / 100, np.repeat(np.arange(len(pairs)), weights)


def sentence(rng, least=1):
    return " ".join(rng.choice(WORDS, rng.integers(least, 6)))


def picture_with_boxes(rng):
    count = rng.integers(0, 7)
    starts = rng.uniform(0, 0.6, (count, 2))
    corners = np.hstack([starts, starts + rng.uniform(0.1, 0.4, (count, 2))])
    labels = Boxes(corners, rng.integers(0, 3, count), np.ones(count), rng.random(count) < 0.15)
    near = labels.only(rng.integers(0, count, 2 * count) if count else np.zeros(0, int))
    moved = np.vstack(
        [near.corners + rng.normal(0, 0.012, near.corners.shape), [0.1, 0.1, 0.5, 0.5]]
    )
    classes = np.where(rng.random(len(moved)) < 0.2, 3, np.append(near.classes, 0))
    return Boxes.of(moved, classes, rng.random(len(moved))), labels


def as_coco(pictures):
    rows = [
        {
            "image_id": image,
            "category_id": int(kind),
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
            "score": score,
            "iscrowd": int(is_crowd),
        }
        for image, boxes in enumerate(pictures)
        for (left, top, right, bottom), kind, score, is_crowd in zip(*boxes, strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(pictures))],
        "categories": [{"id": kind} for kind in range(4)],
        "annotations": [row | {"id": number} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco


def test_map_is_that_of_pycocotools(rng):
    pairs = [picture_with_boxes(rng) for _ in range(25)]
    value, resample = ours(MeanAveragePrecision, pairs, rng)

    theirs = COCOeval(*(as_coco([pairs[x][side] for x in resample]) for side in (1, 0)), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()

    assert 0.1 < value == pytest.approx(theirs.stats[0])


def test_miou_is_that_of_scikit_learn(rng):
    pairs = [(rng.integers(0, 5, (6, x)), rng.integers(-1, 4, (6, x))) for x in range(3, 15)]
    value, resample = ours(MeanIou, pairs, rng)

    given, truth = (np.hstack([pairs[x][side] for x in resample]) for side in (0, 1))

    assert value == pytest.approx(
        jaccard_score(truth[truth >= 0], given[truth >= 0], average="macro")
    )


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entity_f1_is_that_of_seqeval(rng, prefixes):
    tags = ["O", "O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "LOC"))]
    truths = [rng.choice(tags, rng.integers(1, 12)).tolist() for _ in range(40)]
    givens = [[x if rng.random() < 0.8 else str(rng.choice(tags)) for x in row] for row in truths]
    pairs = [tuple(map(entities_in, pair)) for pair in zip(givens, truths, strict=True)]
    value, resample = ours(EntityF1, pairs, rng)

    assert value == pytest.approx(
        f1_score([truths[x] for x in resample], [givens[x] for x in resample])
    )


@pytest.mark.parametrize(("kind", "name"), [(AnswerF1, "f1"), (ExactMatch, "exact_match")])
def test_answer_metrics_are_those_of_torchmetrics(rng, kind, name):
    from torchmetrics.functional.text import squad

    pairs = [((sentence(rng, 0),), (sentence(rng), sentence(rng))) for _ in range(80)]
    value, resample = ours(kind, pairs, rng)

    theirs = squad(
        [{"id": str(n), "prediction_text": pairs[x][0][0]} for n, x in enumerate(resample)],
        [{"id": str(n), "answers": {"text": pairs[x][1]}} for n, x in enumerate(resample)],
    )

    assert 100 * value == pytest.approx(theirs[name].item(), rel=1e-5)


def test_ndcg_is_that_of_scikit_learn_with_ties_too(rng):
    scores, grades = rng.integers(0, 9, (30, 16)) / 2, rng.integers(0, 4, (30, 16)) * 1.0
    value, resample = ours(Ndcg, list(zip(scores, grades, strict=True)), rng)

    assert value == pytest.approx(ndcg_score(grades[resample], scores[resample], k=10))


def test_mrr_is_that_of_scikit_learn_with_ties_too(rng):
    scores, grades = rng.integers(0, 9, (30, 10)) / 2, np.eye(10)[rng.integers(0, 10, 30)]
    value, resample = ours(ReciprocalRank, list(zip(scores, grades, strict=True)), rng)

    # With one relevant passage, the two are the same.
    assert value == pytest.approx(
        label_ranking_average_precision_score(grades[resample], scores[resample])
    )


def test_wer_is_that_of_jiwer_on_all_clips_together(rng):
    pairs = [(sentence(rng, 0), sentence(rng)) for _ in range(30)]
    value, resample = ours(WordErrors, pairs, rng)

    assert value == pytest.approx(
        jiwer.wer(*([pairs[x][side] for x in resample] for side in (1, 0)))
    )


def test_the_interval_holds_the_true_drop_although_a_clips_words_fail_together():
    rng, said, held = np.random.default_rng(0), "a b c d e f g h", 0
    for _ in range(60):
        metric = Bootstrapped(WordErrors)
        for is_ruined in rng.random(50) < 0.2:
            metric.add(
                Predictions("x" + said, "x x x x x f g h" if is_ruined else "x" + said, said)
            )
        drop = metric.figure().drop
        held += drop.low <= 0.2 * 50 <= drop.high
        assert drop.high - drop.low < 16

    assert held >= 53
