"""A time beside its controls' is taken from the rounds that nothing disturbed."""

from quantbench.analysis.regressions.controls import beside_controls
from quantbench.schema.evidence import Series, Turn
from quantbench.schema.result import Noise, Point


def series(*rounds, other_cores=1):
    """Each round is its time, and the share of it that was spent waiting for a core."""
    turns = [
        Turn(calls_ms=[ms], calls_per_second=1e3 / ms, noise=Noise(waiting=waiting))
        for ms, waiting in rounds
    ]
    point = Point(batch_size=1, threads=2, concurrency=1)
    return Series(point=point, loads=[turns], noise=Noise(other_cores=other_cores))


def test_rounds_in_which_either_waited_for_a_core_do_not_count():
    own = series(*[(10, 0)] * 3, *[(40, 0.6)] * 4, (10, 0))
    copy = series(*[(10, 0)] * 7, (50, 0.7))

    figures = beside_controls(own, [], [copy])

    assert figures["over_earlier"].low == figures["over_earlier"].high == 1
    assert (figures["calm_ms"].value, figures["earlier_ms"].value) == (10, 10)
    assert figures["calm_loads"] == 1


def test_with_too_few_calm_rounds_all_count_and_the_figures_say_so():
    figures = beside_controls(series((10, 0), *[(40, 0.6)] * 4), [series(*[(5, 0)] * 5)], [])

    assert (figures["calm_loads"], figures["over_reference"].value) == (0, 8)


def test_threads_that_wait_only_for_each_other_are_not_disturbed():
    own, reference = (series(*[(ms, 0.5)] * 5, other_cores=0) for ms in (10, 5))

    assert beside_controls(own, [reference], [])["calm_loads"] == 1
