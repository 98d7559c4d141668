from datetime import UTC, datetime, timedelta

import pytest

from quantbench.protocol.progress import Progress
from quantbench.schema.result import EXACT_DB
from quantbench_frontend import wording
from quantbench_frontend.rendering import render


@pytest.mark.parametrize(
    ("value", "written"),
    [(0, "0"), (0.000012345, "0.0000123"), (6.1, "6.10"), (9.996, "10.0"), (4259.4, "4,259")],
)
def test_a_number_has_three_digits_and_no_exponent(value, written):
    assert wording.number(value) == written


@pytest.mark.parametrize(
    ("size", "written"),
    [(0, "0 B"), (999, "999 B"), (1000, "1.00 kB"), (999_900, "1.00 MB"), (46_800_000, "46.8 MB")],
)
def test_a_size_takes_the_largest_unit_that_fits(size, written):
    assert wording.size(size) == written


def test_only_large_counts_are_rounded():
    assert [wording.count(amount) for amount in (5738, 11_689_512)] == ["5,738", "11.7 million"]


def test_a_loss_that_rounds_to_nothing_has_no_sign():
    assert [wording.tenths(value) for value in (-0.04, -0.06)] == ["0.0", "−0.1"]


def test_identical_outputs_are_called_exact():
    assert [wording.decibels(value) for value in (26.04, EXACT_DB)] == ["26.0 dB", "exact"]


def test_durations_keep_their_two_largest_units():
    written = [wording.duration(timedelta(seconds=seconds)) for seconds in (4.4, 59.7, 3725)]

    assert written == ["4 s", "1 min 0 s", "1 h 2 min"]


def test_ages_are_rounded_down_and_a_clock_that_is_ahead_does_no_harm():
    now = datetime(2026, 1, 2, tzinfo=UTC)

    written = [wording.ago(now - timedelta(seconds=age), now) for age in (-5, 119, 7200, 90000)]

    assert written == ["just now", "1 minute ago", "2 hours ago", "1 day ago"]


def test_a_job_that_trains_shows_its_loss_curve_and_the_time_left():
    progress = Progress(stage="Tuning fc", done=1, total=4, seconds_left=200, losses=(3, 1, 2))
    job = {
        "id": 1,
        "title": "Build",
        "kind": "build",
        "status": "running",
        "progress": progress,
        "attempt": 1,
        "started_at": None,
    }

    html = render("pages/jobs.html", run={"has_ended": False, "jobs": [job]}, files_url="/")

    assert "Tuning fc: 1 of 4, about 3 min left" in html
    assert 'points="0.0,0.0 50.0,20.0 100.0,10.0"' in html
