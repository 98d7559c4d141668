"""From a stream of values to a range."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from quantbench.schema.options.steps import Quantize
from quantbench_workers.compress.steps.quantize.calibrators import choose_range
from quantbench_workers.compress.steps.quantize.histogram import Histogram

CALIBRATORS = ["minmax", "percentile", "entropy", "mse", "pow2-minmse", "pow2-nonoverflow"]


def range_of(values, calibration, **settings):
    histogram = Histogram(with_counts=True)
    for chunk in np.array_split(np.asarray(values, np.float32), -(-len(values) // 4000)):
        histogram.add(chunk)
    return choose_range(histogram, Quantize(calibration=calibration, **settings))


@pytest.fixture(scope="module")
def with_outlier():
    return np.append(np.random.default_rng(0).standard_normal(2_000_000), 40)


def test_minmax_covers_everything_and_zero():
    assert range_of([2, 5, 3], "minmax") == (0, 5)


def test_percentile_cuts_where_numpy_does(with_outlier):
    low, high = range_of(with_outlier, "percentile", percentile=99.9)
    assert -low == high == pytest.approx(np.percentile(np.abs(with_outlier), 99.9), rel=0.01)


@pytest.mark.parametrize("calibration", ["mse", "entropy", "percentile"])
def test_a_lone_outlier_does_not_set_the_range(with_outlier, calibration):
    low, high = range_of(with_outlier, calibration)
    assert 3 < -low < 6
    assert 3 < high < 32


def test_mse_gives_less_error_than_minmax(with_outlier):
    def error(low, high):
        step = (high - low) / 255
        return np.square(np.rint(with_outlier.clip(low, high) / step) * step - with_outlier).mean()

    assert error(*range_of(with_outlier, "mse")) < 0.8 * error(*range_of(with_outlier, "minmax"))


@pytest.mark.parametrize("calibration", ["mse", "entropy"])
def test_an_even_spread_is_not_clipped(calibration):
    _, high = range_of(np.random.default_rng(0).uniform(0, 7, 100_000), calibration)
    assert high == pytest.approx(7, rel=0.02)


def test_non_overflow_takes_the_nearest_power_even_if_it_clips():
    assert range_of([1.3, -0.2], "pow2-nonoverflow") == (-127 * 2**-7, 127 * 2**-7)


def test_min_mse_takes_the_power_with_the_least_error():
    rng = np.random.default_rng(0)
    assert range_of(rng.uniform(-1.3, 1.3, 9000), "pow2-minmse")[1] == 127 * 2**-6
    mostly_small = np.append(rng.uniform(-0.4, 0.4, 400_000), 1)
    assert range_of(mostly_small, "pow2-minmse")[1] == 127 * 2**-8


@given(
    arrays(np.float32, st.integers(1, 50), elements=st.floats(-(2.0**100), 2.0**100, width=32)),
    st.sampled_from(CALIBRATORS),
)
def test_any_values_give_a_usable_range(values, calibration):
    low, high = range_of(np.append(values, [np.inf, np.nan]), calibration)
    assert low <= 0 <= high
    assert 0 < np.float32((high - low) / 255) < np.inf


def test_memory_does_not_grow_with_the_samples():
    histogram, rng = Histogram(with_counts=True), np.random.default_rng(0)
    tracemalloc.start()
    for _ in range(200):
        histogram.add(rng.standard_normal(20_000, np.float32))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20_000 * 4  # less than one sample
