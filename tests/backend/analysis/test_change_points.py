"""The statistics behind alerts, on noise whose truth is known."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from quantbench.analysis.regressions.change_points import change_point, change_points, sudden

levels = st.lists(st.floats(0.01, 1e6), min_size=1, max_size=30)


def noise(seed, count, spread=0.03):
    return np.exp(np.random.default_rng(seed).normal(0, spread, count))


def test_the_chance_of_a_sudden_rise_is_what_it_says():
    chances = np.array([sudden(x[:-1], x[-1:]).chance for x in (noise(n, 11) for n in range(4000))])

    assert 0.03 < np.mean(chances < 0.05) < 0.06


def test_steady_noise_has_no_change_point_and_steps_are_found_where_they_are():
    assert sum(bool(change_points(noise(n, 40), 1.05)) for n in range(200)) <= 1
    assert change_points(noise(0, 40) * np.repeat([1, 1.5, 1.2], [15, 13, 12]), 1.05) == [15, 28]


def test_a_slow_spell_counts_for_less_than_as_many_scattered_runs():
    wave = np.exp(0.05 * np.sin(np.arange(15) / 1.5))
    scattered = np.random.default_rng(0).permutation(wave)

    in_spells, at_random = (change_point([*x, *x * 1.15])[1].chance for x in (wave, scattered))

    assert in_spells > 100 * at_random


@given(levels, st.floats(0.01, 100))
def test_the_unit_does_not_matter_and_no_history_breaks_it(history, unit):
    plain, scaled = sudden(history, [5]), sudden(np.multiply(history, unit), [5 * unit])

    assert np.allclose(plain, scaled)
    assert 0 <= plain.chance <= 1
    assert all(0 < at < len(history) for at in change_points(history, 1.05))
