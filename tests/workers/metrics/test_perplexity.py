"""Perplexity, KL and agreement, against torch's own functions."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from quantbench.analysis.judgement import judge
from quantbench.analysis.quality import quality_of
from quantbench.schema.spec import Spec
from quantbench_workers.data.samples import Batch
from quantbench_workers.metrics.perplexity import TokenScorer


def windows(noise, count=6, seed=0):
    """Texts that the first logits could have written."""
    rng = np.random.default_rng(seed)
    wanted = rng.normal(0, 3, (count, 40, 50)).astype(np.float32)
    ids = np.roll((wanted + rng.gumbel(size=wanted.shape)).argmax(-1), 1, axis=1)
    return ids, wanted, wanted + rng.normal(0, noise, wanted.shape).astype(np.float32)


def quality(ids, wanted, got):
    scorer = TokenScorer()
    for row, before, after in zip(ids, wanted, got, strict=True):
        batch = Batch({"input_ids": row[None]}, None, 1, None)
        scorer.add(batch, {"logits": before[None]}, {"logits": after[None, 20:]})
    return quality_of(scorer.score(len(ids)), "t", "r")


def test_the_figures_are_torchs_over_each_second_half():
    ids, wanted, got = windows(0.5)
    before, after = (torch.tensor(x[:, 20:-1]).flatten(0, 1).log_softmax(1) for x in (wanted, got))
    truth = torch.tensor(ids[:, 21:]).flatten()
    kl = functional.kl_div(after, before, log_target=True, reduction="none").sum(1)
    old, new = (functional.nll_loss(x, truth).exp().item() for x in (before, after))

    found = quality(ids, wanted, got)

    assert found.metrics == pytest.approx(
        {"perplexity": new, "kl": kl.mean().item(), "kl-p99": kl.quantile(0.99).item()}, rel=1e-4
    )
    assert found.drop.value == pytest.approx(100 * (new / old - 1), rel=1e-3)
    differ = (before.argmax(1) != after.argmax(1)).sum().item()
    assert found.change_count.in_words == f"{differ} of {len(truth)} top tokens"
    assert found.agreement == pytest.approx(
        100 * (before.argmax(1) == after.argmax(1)).numpy().mean()
    )


def test_the_intervals_hold_the_truth_about_as_often_as_they_say():
    truth = quality(*windows(0.5, count=2000))
    draws = [quality(*windows(0.5, seed=seed)) for seed in range(1, 101)]

    assert sum(x.drop.low < truth.drop.value < x.drop.high for x in draws) in range(88, 100)
    held = (x.intervals["kl"].low < truth.metrics["kl"] < x.intervals["kl"].high for x in draws)
    assert sum(held) in range(88, 100)


def test_an_offset_or_a_masked_token_costs_nothing_and_nan_fails():
    ids, wanted, _ = windows(0)
    wanted[..., 0] = -np.inf
    assert quality(ids, wanted, wanted + 7).metrics["kl"] == pytest.approx(0, abs=1e-6)

    got = wanted.copy()
    got[3, 30, 5] = np.nan
    assert "not finite" in judge(quality(ids, wanted, got), Spec().limits).phrase


@pytest.mark.parametrize(
    ("limits", "miss"),
    [
        ({"max_drop": 100, "max_kl": 1}, None),
        ({"max_drop": 100}, "your limit of 0.05"),
        ({"max_kl": 1}, "your limit of 1%"),
    ],
)
def test_both_limits_must_hold(limits, miss):
    verdict = judge(quality(*windows(0.7, count=30)), Spec(**limits).limits)
    assert (None if verdict.kept else verdict.limit) == miss
