"""Intervals, percentiles and verdicts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.analysis.quality import paired_drop, quality_of
from quantbench.analysis.speed import latency_of, measurement_of, speedup_of, verdict_of
from quantbench.schema.evidence import Score, Series, Turn
from quantbench.schema.result import Interval, Point


def series(round_times, batch_size=1):
    loads = [
        [Turn(calls_ms=[time] * 3, calls_per_second=1000 / time) for time in load]
        for load in round_times
    ]
    return Series(point=Point(batch_size=batch_size, threads=1, concurrency=1), loads=loads)


@pytest.mark.parametrize(
    ("calls", "given_percentiles"), [(63, 0), (64, 1), (129, 1), (130, 2), (661, 2), (662, 3)]
)
def test_a_percentile_is_given_only_with_enough_calls(calls, given_percentiles):
    latency = latency_of(range(calls))
    tail = [latency.p90, latency.p95, latency.p99]
    assert [each is not None for each in tail] == [index < given_percentiles for index in range(3)]


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.021, 1.04, "faster"),
        (1.019, 1.04, "same"),
        (1.019, 1.06, "unsure"),
        (0.95, 1.05, "same"),
        (0.5, 0.979, "slower"),
        (0.9, 0.981, "unsure"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, verdict):
    assert verdict_of(Interval(value=(low + high) / 2, low=low, high=high)) == verdict


def test_a_disturbance_that_hits_both_variants_cancels():
    machine = np.random.default_rng(0).uniform(1, 3, (3, 20))
    speedup = speedup_of(series(2 * machine), series(4 * machine))
    assert (speedup.low, speedup.high) == pytest.approx((2, 2))


def test_one_lucky_load_widens_the_interval_however_steady_its_rounds():
    speedup = speedup_of(series([[0.8] * 30, [1] * 30, [1] * 30]), series([[1] * 30] * 3))
    assert (speedup.value, verdict_of(speedup)) == (1, "unsure")


def test_throughput_counts_samples_not_calls():
    measurement = measurement_of(series([[4] * 5], batch_size=8), None, "t1", "runtime", None)
    assert (measurement.latency_ms.p50, measurement.throughput, measurement.samples) == (
        4,
        2000,
        15,
    )


def test_the_paired_interval_covers_the_true_drop_95_times_in_100():
    rng = np.random.default_rng(0)
    for lost, gained, samples in [(0.02, 0.01, 500), (0.1, 0.02, 100), (0.002, 0, 200)]:
        counts = rng.multinomial(samples, [lost, gained, 1 - lost - gained], 2000)
        intervals = [paired_drop(a, b, samples) for a, b, _ in counts]
        assert (
            np.mean([each.low <= 100 * (lost - gained) <= each.high for each in intervals]) > 0.94
        )


def test_pairing_is_tighter_than_comparing_two_accuracies():
    drop = paired_drop(lost=6, gained=4, samples=500)
    assert (drop.value, drop.low, drop.high) == pytest.approx((0.4, -0.95, 1.75), abs=0.01)


@given(st.integers(0, 50), st.integers(0, 50), st.integers(1, 50))
def test_an_interval_holds_its_estimate(lost, gained, rest):
    drop = paired_drop(lost, gained, lost + gained + rest)
    assert -100 <= drop.low <= drop.value <= drop.high <= 100


def test_quality_without_labels_has_agreement_and_sqnr_only():
    score = Score(samples=200, signal=1000, noise=1, answers=200, agreed=190)

    quality = quality_of(score, "t1", "runtime")

    assert (quality.value, quality.drop, quality.agreement, quality.sqnr_db) == (None, None, 95, 30)
    interval = quality.agreement_interval
    assert (interval.low, interval.high) == pytest.approx((91.04, 97.26), abs=0.01)


def test_the_interval_covers_the_true_speedup_though_there_are_only_three_loads():
    rng = np.random.default_rng(0)

    def noisy():
        return series(np.exp(rng.normal(0, 0.03, (3, 1)) + rng.normal(0, 0.01, (3, 10))))

    intervals = [speedup_of(noisy(), noisy()) for _ in range(300)]

    assert np.mean([each.low <= 1 <= each.high for each in intervals]) >= 0.92
