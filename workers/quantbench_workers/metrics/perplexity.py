"""Compare a language model's next-token distributions with fp32's, one window at a time."""

from typing import NamedTuple

import numpy as np

from quantbench.analysis.quality import sqnr_db
from quantbench.inputs.text import TOKEN_IDS
from quantbench.schema.evidence import Figure, Score
from quantbench.schema.result import EXACT_DB, Check, Interval
from quantbench.schema.samples import ChangeCount
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.samples import Batch

LOGITS = "logits"
_VALUES_AT_ONCE = 2**18  # they then stay in the processor's cache
_RESAMPLES = 200
_TAIL = 99
_MOST_NATS = 50.0  # so that a ruined model's perplexity stays a number


class _Tokens(NamedTuple):
    """One value for each position."""

    kl: Array
    agrees: Array
    loss_before: Array
    loss: Array
    spread: Array  # the variance of fp32's logits, under its own distribution


class TokenScorer:
    """Its SQNR is that of the logits, each weighted by its probability: their noise is 2 × KL."""

    def __init__(self) -> None:
        self._windows: list[_Tokens] = []
        self._is_broken = False

    def add(self, batch: Batch, reference: Tensors, outputs: Tensors) -> None:
        """Only the second half counts, since the first has too little context."""
        ids = batch.feeds[TOKEN_IDS][0]
        self._add(ids[len(ids) // 2 :], reference, outputs)

    def add_for_sqnr(self, batch: Batch, reference: Tensors, outputs: Tensors) -> None:
        self._add(batch.feeds[TOKEN_IDS][0], reference, outputs)

    @property
    def sqnr_db(self) -> float:
        return -EXACT_DB if self._is_broken else sqnr_db(*self._signal_and_noise())

    def score(self, expected: int) -> Score:
        signal, noise = self._signal_and_noise()
        score = Score(
            samples=expected,
            signal=signal,
            noise=noise,
            broken=self._is_broken,
            metric="perplexity",
            tasks={LOGITS: "next-token"},
        )
        if self._is_broken:
            return score
        tokens = _Tokens(*map(np.stack, zip(*self._windows, strict=True)))
        perplexity = _exponential(_mean_of_windows(tokens.loss))
        grown = _exponential(_mean_of_windows(tokens.loss - tokens.loss_before))
        drop = Interval(**{name: 100 * (ratio - 1) for name, ratio in grown})
        kl = _between(_mean_of_windows(tokens.kl), 0, np.inf)
        figures = {
            "samples": len(self._windows),
            "figures": {
                "perplexity": Figure(value=perplexity.value, drop=drop, interval=perplexity)
            },
            "divergences": {"kl": kl, "kl-p99": _tail(tokens.kl)},
            "agreement": _between(_mean_of_windows(100 * tokens.agrees), 0, 100),
            "change_count": ChangeCount(
                changed=int((tokens.agrees == 0).sum()), total=tokens.agrees.size, noun="top token"
            ),
            "checks": (
                Check(output=LOGITS, measure="perplexity", value=drop),
                Check(output=LOGITS, measure="kl", value=kl, is_guard=True),
            ),
        }
        return score.model_copy(update=figures)

    def _add(self, ids: Array, reference: Tensors, outputs: Tensors) -> None:
        """The logits end where the ids do. The last have no next token to be held against."""
        wanted, got = (each[LOGITS][0, -len(ids) : -1] for each in (reference, outputs))
        if wanted.shape != got.shape or not (got.max(axis=1) < np.inf).all():
            self._is_broken = True
            return
        step = max(_VALUES_AT_ONCE // wanted.shape[1], 1)
        parts = (
            _compared(wanted[at : at + step], got[at : at + step], ids[at + 1 : at + 1 + step])
            for at in range(0, len(wanted), step)
        )
        self._windows.append(_Tokens(*map(np.concatenate, zip(*parts, strict=True))))

    def _signal_and_noise(self) -> tuple[float, float]:
        signal = sum(float(each.spread.sum()) for each in self._windows)
        return signal, 2 * sum(float(each.kl.sum()) for each in self._windows)


def _compared(wanted: Array, got: Array, truth: Array) -> _Tokens:
    (before, shares), (after, _) = _log_softmax(wanted), _log_softmax(got)
    rows, entropy = np.arange(len(truth)), -np.vecdot(shares, before)
    return _Tokens(
        kl=np.maximum(np.vecdot(shares, before - after), 0).astype(float),
        agrees=(wanted.argmax(axis=1) == got.argmax(axis=1)).astype(float),
        loss_before=-before[rows, truth].astype(float),
        loss=-after[rows, truth].astype(float),
        spread=np.vecdot(shares, np.square(before + entropy[:, None])).astype(float),
    )


def _log_softmax(logits: Array) -> tuple[Array, Array]:
    """And the probabilities. The floor keeps a masked token's logarithm finite."""
    shifted = logits.astype(np.float32) - logits.max(axis=1, keepdims=True)
    np.maximum(shifted, -_MOST_NATS, out=shifted)
    shares = np.exp(shifted)
    total = shares.sum(axis=1, keepdims=True)
    return shifted - np.log(total), shares / total


def _mean_of_windows(values: Array) -> Interval:
    """Student's t over the windows, since the tokens within one are not independent."""
    from scipy.special import stdtrit

    means, count = values.mean(axis=1), len(values)
    reach = stdtrit(count - 1, 0.975) * means.std(ddof=1) / np.sqrt(count) if count > 1 else 0
    return Interval(value=means.mean(), low=means.mean() - reach, high=means.mean() + reach)


def _tail(values: Array) -> Interval:
    draws = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    low, high = np.percentile([np.percentile(values[x], _TAIL) for x in draws], [2.5, 97.5])
    value = float(np.percentile(values, _TAIL))
    return Interval(value=value, low=min(low, value), high=max(high, value))


def _exponential(interval: Interval) -> Interval:
    return Interval(**{name: np.exp(min(nats, 2 * _MOST_NATS)) for name, nats in interval})


def _between(interval: Interval, least: float, most: float) -> Interval:
    return Interval(**{name: min(max(each, least), most) for name, each in interval})
