"""What a schedule's runs raise, what they do not, and how an alert ends."""

from itertools import cycle

import pytest

from quantbench.analysis.regressions import judge
from quantbench.errors import BadInput, Conflict
from quantbench.protocol.monitoring import ScheduleSettings
from quantbench.protocol.resources import RuntimeReport
from quantbench.server.queue import registry
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.backend.server.nights import Nights

only_embedded = pytest.mark.parametrize("stack", ["embedded"], indirect=True)


@pytest.fixture
def nights(bench):
    return Nights(bench)


def states(nights):
    return [(alert.cause, alert.state) for alert in nights.alerts]


def test_a_slower_version_is_named_once_from_the_second_run_and_resolves_itself(nights):
    good = nights.run()
    nights.upload(12.5)
    nights.host = 1.5  # which must not be blamed on the version

    seen = nights.run()

    (alert,) = nights.alerts
    assert alert.message == "Version 2 of net is 25% slower."
    assert (alert.run_id, alert.regressions[0].good_run_id) == (seen, good)
    assert nights.service.runs.get(alert.confirming_run_id).labels == {"confirms run": str(seen)}
    assert len(alert.regressions) == 2  # one for each batch size
    assert alert.changes == ("model version 1 → 2",)
    assert alert.layers == ("head: 6.75 ms and 36% of the time, was 2 ms and 20%",)

    nights.host = 1
    nights.run(2)
    assert nights.run_count == 5  # what is known is not confirmed again
    nights.upload(12.6)
    nights.run()
    assert states(nights) == [("model", "open")]

    nights.upload(10.1)
    mended = nights.run()
    assert states(nights) == [("model", "resolved")]
    assert nights.alerts[0].resolved_by == mended


@only_embedded
def test_small_changes_and_one_bad_night_raise_nothing(nights):
    nights.run(8)
    assert nights.run_count == 8
    nights.upload(10.3)
    nights.run()

    nights.host = 2
    nights.service.schedules.trigger(nights.id)
    nights.work(), nights.work(), nights.review()
    nights.host = 1
    nights.settle()

    assert (nights.run_count, nights.alerts) == (12, [])


@only_embedded
@pytest.mark.parametrize(
    ("runtime", "cause", "message"),
    [
        ("1.0", "host", "The host is slower, and not the model"),
        ("1.1", "software", "Since onnxruntime 1.0 → 1.1, net is 30% slower."),
    ],
)
def test_when_all_is_slower_the_host_or_the_upgrade_is_named(nights, runtime, cause, message):
    nights.run(8)
    nights.host, nights.runtime = 1.3, runtime
    nights.run(2)

    assert states(nights) == [(cause, "open")]
    assert message in nights.alerts[0].message

    nights.host, nights.runtime = 1, "1.0"
    nights.run()
    assert states(nights) == [(cause, "resolved")]


@only_embedded
def test_versions_that_each_add_one_percent_are_caught(nights):
    nights.run(10)
    for step in range(1, 13):
        nights.upload(10 * 1.01**step)
        nights.run()
        if nights.alerts:
            break

    (alert,) = nights.alerts
    assert alert.cause == "model"
    assert "crept up" in alert.details[-1]


@only_embedded
def test_a_loss_of_accuracy_is_told_and_a_few_samples_are_not(nights):
    nights.run()
    for drop, expected in ((0.6, []), (3, ["Version 3 of net is less accurate."])):
        nights.upload(10, drop=drop)
        nights.run()
        assert [each.message for each in nights.alerts] == expected


@only_embedded
def test_a_word_error_rate_is_worse_when_it_rises_even_on_a_few_clips(nights):
    nights.scores = lambda drop: {"metric": "wer", "value": 9 + drop, "samples": 16}
    nights.run()
    for drop, expected in ((-3, []), (-1, ["Version 3 of net is less accurate."])):
        nights.upload(10, drop=drop)
        nights.run()
        assert [each.message for each in nights.alerts] == expected


def test_worse_still_is_news_and_accepting_it_makes_the_baseline(nights):
    nights.run()
    for ms in (12, 15):
        nights.upload(ms)
        nights.run()
    first, second = nights.alerts
    assert nights.service.alerts.acknowledge(first.id).state == "acknowledged"

    nights.service.alerts.accept(second.id)
    nights.run(2)
    assert states(nights) == [("model", "accepted")] * 2
    with pytest.raises(Conflict, match="accepted already"):
        nights.service.alerts.acknowledge(first.id)

    nights.upload(18)
    nights.run()
    assert nights.alerts[-1].message == "Version 4 of net is 20% slower."


@only_embedded
def test_what_could_not_be_confirmed_does_not_become_the_baseline(nights):
    nights.run()
    nights.upload(13)
    nights.service.schedules.trigger(nights.id)
    nights.work(), nights.work(), nights.review()
    nights.device = "Another CPU"
    nights.settle()
    assert nights.alerts == []

    nights.device = "Test CPU"
    nights.run()
    assert states(nights) == [("model", "open")]


def test_runs_that_fail_are_one_alert_until_one_succeeds(nights):
    nights.failure = "The disk is full."
    nights.run(2)
    (alert,) = nights.alerts
    assert (alert.message, alert.details) == ("The runs of nightly fail.", ("The disk is full.",))
    with pytest.raises(Conflict, match="no measurements"):
        nights.service.alerts.accept(alert.id)

    nights.failure = None
    nights.run()
    assert states(nights) == [("failure", "resolved")]


def test_a_run_that_no_worker_could_take_is_one_alert(stack):
    stack.values["alert_minutes"] = "0"
    with open_installation(stack.settings) as installation:
        nights = Nights(Bench(installation, stack.folder))
        nights.service.schedules.trigger(nights.id)
        registry.check_in(
            installation.database, "box", "cpu", {"onnxruntime-cpu": RuntimeReport(available=True)}
        )
        assert not nights.review()

        registry.check_out(installation.database, "box")
        nights.review(), nights.review()
        assert [each.details for each in nights.alerts] == [
            ("Run 1 waits for a worker with onnxruntime-cpu: box is away.",)
        ]

        nights.settle()
        assert states(nights) == [("unattended", "resolved")]


def test_the_history_marks_what_changed_and_outlives_a_deleted_run(nights):
    first = nights.run()
    nights.runtime = "1.1"
    nights.run(2)
    nights.service.runs.delete(first + 2)
    nights.run()

    newest = nights.service.schedules.history(nights.id, None, 3)
    oldest = nights.service.schedules.history(nights.id, newest.next, 2)

    entries = [(x.run_id, x.changes, x.is_deleted) for x in (*newest.items, *oldest.items)]
    assert entries == [
        (4, (), False),
        (3, (), True),
        (2, ("onnxruntime 1.0 → 1.1",), False),
        (1, (), False),
    ]
    assert newest.items[1].series == newest.items[0].series
    assert oldest.next is None


@only_embedded
def test_a_slow_host_hides_no_slower_version_and_an_old_bad_night_no_slow_host(nights):
    nights.run(10)
    nights.host = 2
    nights.service.schedules.trigger(nights.id)
    nights.work(), nights.work(), nights.review()
    nights.host = 1
    nights.settle()

    nights.host = 1.4
    nights.run()
    nights.upload(12.5)
    nights.run()

    assert states(nights) == [("host", "open"), ("model", "open")]


@only_embedded
def test_an_upgrade_that_speeds_up_only_the_reference_raises_nothing(nights):
    nights.run(8)
    nights.runtime, nights.reference = "1.1", 0.8

    nights.run(5)

    assert (nights.alerts, nights.run_count) == ([], 13)


@only_embedded
def test_a_confirming_run_that_fails_is_told_and_a_retry_that_succeeds_ends_its_alert(nights):
    nights.run(), nights.upload(13)
    nights.service.schedules.trigger(nights.id)
    nights.work(), nights.work(), nights.review()
    nights.failure = "Memory ran out."
    nights.settle()
    assert [each.message for each in nights.alerts] == ["The confirming runs of nightly fail."]

    failed = nights.run()
    nights.failure = None
    nights.service.runs.retry(failed)
    nights.settle()

    assert states(nights) == [("failure", "resolved")] * 2 + [("model", "open")]


def test_the_watched_run_is_the_baseline_for_a_version_that_comes_before_the_first_night(bench):
    nights = Nights(bench, watching=True)
    assert nights.service.schedules.get(nights.id).baseline_run_id == nights.watched
    nights.upload(30)

    nights.run()

    (alert,) = nights.alerts
    assert (alert.cause, alert.runs["last good in"]) == ("model", nights.watched)
    assert alert.regressions[0].ratio.value == 3


@only_embedded
def test_a_baseline_that_would_judge_nothing_is_refused(bench):
    nights = Nights(bench, watching=True)
    bench.add_model("other")
    cancelled = bench.service.runs.cancel(bench.start_run()).id

    for run_id, settings, why in (
        (cancelled, {}, "its status is cancelled"),
        (nights.watched, {"model_name": "other"}, "it is of 'net'"),
        (nights.watched, {"spec": {"sweep": {"batch_sizes": [4]}}}, "none of its variants"),
    ):
        usual = {"name": "x", "cron": "@daily", "model_name": "net", "spec": {"variants": []}}
        with pytest.raises(BadInput, match=why):
            bench.service.schedules.add(ScheduleSettings(**usual | settings), None, run_id)


@only_embedded
def test_an_alert_gives_the_times_that_were_measured_and_names_who_uploaded(bench):
    nights = Nights(bench, owner="ada")
    nights.run()
    nights.upload(15, owner="bob")
    nights.host = 2

    nights.run()

    (alert,) = nights.alerts
    assert alert.message == "Version 2 of net is 50% slower. Version 2 was uploaded by bob."
    assert alert.details[0].endswith(
        ": 30 ms (27 to 36), and the last good file 20 ms (19.5 to 20.5) in the same rounds. "
        "Round by round, it takes 1.5× (1.49 to 1.51) as long."
    )


@only_embedded
def test_without_a_new_file_an_alert_gives_the_last_good_runs_own_time(nights):
    good = nights.run(8)
    nights.runtime, nights.host, nights.reference = "1.1", 3, 0.5

    nights.run()

    assert f": 30 ms (27 to 36), and 10 ms (9 to 12) in run {good}." in nights.alerts[0].details[0]
    assert "takes 2× (1.9" in nights.alerts[0].details[0]


def test_a_confirming_run_that_is_cancelled_and_retried_is_judged(nights):
    nights.run(), nights.upload(13)
    nights.service.runs.cancel(confirming := nights.run_until_it_is_to_be_confirmed())
    nights.settle()
    assert nights.alerts == []

    nights.service.runs.retry(confirming)
    nights.settle()

    assert [(x.cause, x.confirming_run_id) for x in nights.alerts] == [("model", confirming)]


def test_a_deleted_run_is_still_the_baseline_and_its_alert_knows_that_it_is_gone(nights):
    nights.service.runs.delete(good := nights.run())
    nights.upload(30)

    nights.run()

    (alert,) = nights.alerts
    assert (alert.cause, alert.deleted_run_ids) == ("model", (good,))


@only_embedded
def test_a_host_that_swings_is_one_standing_notice_and_hides_no_slower_version(nights):
    nights.run(8)
    for nights.host in (1.5, 1, 2, 1, 3):
        nights.run()
    assert states(nights) == [("host", "resolved"), ("host", "open")]
    assert nights.alerts[1].message == "The host of nightly is unsteady."

    nights.upload(11)
    nights.run()
    assert states(nights)[1:] == [("host", "open"), ("model", "open")]


@only_embedded
def test_disturbed_runs_blame_no_model_and_their_notice_ends_by_itself(nights, monkeypatch):
    monkeypatch.setattr(judge, "STEADY_RUNS", 3)
    nights.run(3)
    nights.is_disturbed, nights.host = (lambda: True), 3
    for nights.reference in (0.5, 2, 0.4, 0.5):
        nights.run()
    (notice,) = nights.alerts
    assert notice.details[0] == "Other work disturbed 3 of the last 6 runs."

    nights.is_disturbed, nights.host, nights.reference = (lambda: False), 1, 1
    nights.run(2)
    assert states(nights) == [("host", "open")]
    nights.run()
    assert states(nights) == [("host", "resolved")]


@only_embedded
def test_a_disturbed_run_is_repeated_until_two_are_calm(nights):
    nights.run(8)
    nights.is_disturbed = cycle([True, False]).__next__
    nights.host, nights.reference = 1.2, 1 / 1.2

    seen = nights.run()

    assert [(x.cause, x.confirming_run_id) for x in nights.alerts] == [("unknown", seen + 3)]
