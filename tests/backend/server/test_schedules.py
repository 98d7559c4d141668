"""Each due time makes one run."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import delete, update

from quantbench.errors import BadInput, BadModel, Forbidden, NotFound
from quantbench.protocol.monitoring import ScheduleChange, ScheduleSettings
from quantbench.protocol.resources import Caller
from quantbench.schema.assets import Origin
from quantbench.server.db.tables import ModelRow, ScheduleRow
from quantbench.server.monitoring.cron import CronSchedule, checked_cron, checked_zone
from tests.backend.server.bench import LONG_AGO, TrustingInspector
from tests.backend.server.nights import Nights
from tests.frontend.results import changed

SPRING, AUTUMN = datetime(2027, 3, 27, 12, tzinfo=UTC), datetime(2027, 10, 30, 12, tzinfo=UTC)


def tick(nights, *, overdue=True):
    schedules = nights.service.schedules
    if overdue:
        with nights.bench.installation.database.writing() as session:
            session.execute(update(ScheduleRow).filter_by(paused=False).values(due_at=LONG_AGO))
    due = schedules.due()
    with ThreadPoolExecutor(4) as servers:
        list(servers.map(schedules.fire, due * 4))


@pytest.mark.parametrize(
    ("start", "hours"), [(SPRING, ["01:00", "00:30"]), (AUTUMN, ["00:30", "01:30"])]
)
def test_a_time_that_daylight_saving_skips_or_repeats_comes_once(start, hours):
    times = islice(CronSchedule("30 2 * * *", "Europe/Berlin").after(start), 2)

    assert [f"{each:%H:%M}" for each in times] == hours


@given(
    st.sampled_from(["30 2 * * *", "30 * * * *", "*/20 1-3 * * *", "0,45 2 * * *"]),
    st.sampled_from([SPRING, AUTUMN]),
    st.integers(600, 1000),
)
def test_the_times_ahead_are_the_same_from_whichever_moment_one_looks(cron, start, minutes):
    timetable, now = CronSchedule(cron, "Europe/Berlin"), start + timedelta(minutes=minutes)
    walked = takewhile(lambda each: each < start + timedelta(days=4), timetable.after(start))

    assert list(islice(timetable.after(now), 2)) == [each for each in walked if each > now][:2]


@pytest.mark.parametrize(
    "cron", ["* * * * * *", "0 0 30 2 *", "61 * * * *", "nightly", "0 0 * * ²"]
)
def test_a_cron_line_that_cannot_work_is_refused(cron):
    with pytest.raises(BadInput, match="cron line"):
        checked_cron(cron)


def test_zones_and_lines_may_be_typed_loosely():
    assert checked_zone(" america/new york") == "America/New_York"
    assert CronSchedule(checked_cron(" @Daily "), "UTC").in_words == "At 00:00 every day"
    with pytest.raises(BadInput, match="Europe/Berlin"):
        checked_zone("berlin")
    with pytest.raises(BadInput, match="America/New_York"):
        checked_zone("New York")


@pytest.mark.parametrize(("typed", "percent"), [("5%", 5), ("2,5", 2.5), (" 7.5 % ", 7.5), (8, 8)])
def test_a_threshold_is_read_as_people_write_it(typed, percent):
    settings = ScheduleSettings(name="x", cron="@daily", threshold_percent=typed)

    assert settings.threshold_percent == percent


@pytest.mark.parametrize("name", ["   ", "\u200b", "\u00a0"])
def test_a_name_that_cannot_be_seen_is_refused(name):
    with pytest.raises(ValueError, match="name"):
        ScheduleSettings(name=name, cron="@daily")


def test_requests_with_one_key_make_one_schedule_and_one_run_even_at_once(bench):
    schedules, name = bench.service.schedules, bench.add_model().name
    settings = ScheduleSettings(name="nightly", cron="@daily", model_name=name)

    with ThreadPoolExecutor(4) as pool:
        made = set(pool.map(lambda key: schedules.add(settings, None, None, key).id, "aaab"))
        started = set(pool.map(lambda key: schedules.trigger(1, idempotency_key=key), "aaab"))

    assert made == started == {1, 2}
    assert schedules.add(settings, "another user", None, "a").id == 3
    assert schedules.trigger(2, idempotency_key="a") == 3


def test_a_removed_users_schedule_passes_to_an_admin_and_never_to_a_namesake(bench):
    accounts = bench.installation.accounts
    for name, role in (("ada", "admin"), ("al", "admin"), ("bob", "member")):
        accounts.add_user(name, "a long password", role)
    nights = Nights(bench, owner="bob")
    run_id = nights.run()

    accounts.remove_user("bob", Caller(name="al", role="admin"))
    assert bench.service.schedules.get(nights.id).owner == "al"

    accounts.add_user("bob", "a long password", "member")
    namesake = Caller(name="bob", role="member")
    with pytest.raises(Forbidden):
        bench.service.schedules.remove(nights.id, namesake)
    with pytest.raises(Forbidden):
        bench.service.runs.delete(run_id, namesake)


@pytest.mark.parametrize(
    ("shorthand", "first"),
    [
        ("@hourly", "2026-03-04 06:00"),
        ("@daily", "2026-03-05 00:00"),
        ("@midnight", "2026-03-05 00:00"),
        ("@weekly", "2026-03-08 00:00"),
        ("@monthly", "2026-04-01 00:00"),
        ("@yearly", "2027-01-01 00:00"),
        ("@annually", "2027-01-01 00:00"),
    ],
)
def test_each_of_crons_shorthands_comes_due_when_it_does_there(shorthand, first):
    times = CronSchedule(checked_cron(shorthand), "UTC").after(
        datetime(2026, 3, 4, 5, 6, tzinfo=UTC)
    )

    assert f"{next(times):%F %R}" == first


def test_after_years_away_several_servers_make_one_run_and_none_behind_it(bench):
    nights = Nights(bench)
    tick(nights, overdue=False)
    assert nights.run_count == 0

    tick(nights)
    assert nights.run_count == 1
    assert bench.service.schedules.get(nights.id).next_times[0] > datetime.now(UTC)

    tick(nights)
    assert (nights.run_count, bench.service.schedules.get(nights.id).skipped) == (1, 1)

    nights.settle()
    tick(nights)
    assert nights.run_count == 2


def test_a_new_version_waits_its_turn_and_the_newest_is_run(bench):
    nights = Nights(bench, on_new_version=True)
    tick(nights, overdue=False)
    assert nights.run_count == 0

    nights.upload(10)
    tick(nights, overdue=False)
    nights.upload(10), nights.upload(10)
    tick(nights, overdue=False)
    nights.settle()
    tick(nights, overdue=False)

    assert [each.model_version for each in bench.service.runs.listed().items] == [4, 2]


def test_a_change_keeps_the_rest_and_a_paused_one_only_runs_when_asked(bench):
    nights, schedules = (
        Nights(bench, timezone="Asia/Tokyo", on_new_version=True),
        bench.service.schedules,
    )
    before = schedules.get(nights.id)

    after = schedules.change(nights.id, ScheduleChange(cron="15 3 * * 1"))
    assert after == changed(
        before, cron="15 3 * * 1", in_words="At 03:15 on Monday", next_times=after.next_times
    )
    assert f"{after.next_times[0]:%a %H:%M}" == "Sun 18:15"

    assert schedules.change(nights.id, ScheduleChange(paused=True)).next_times == ()
    nights.upload(10)
    tick(nights)
    assert nights.run_count == 0
    first = nights.run()
    resumed = schedules.change(nights.id, ScheduleChange(paused=False))
    assert resumed == changed(after, baseline_run_id=first)

    with pytest.raises(Forbidden):
        schedules.remove(nights.id, Caller(name="bob", role="member"))
    schedules.remove(nights.id)
    assert len(bench.service.runs.listed().items) == 1


def test_a_model_that_is_missing_is_refused_at_first_and_an_alert_later(bench):
    nights = Nights(bench)
    with pytest.raises(NotFound, match="No model is named 'nett'"):
        bench.service.schedules.add(ScheduleSettings(name="x", cron="@daily", model_name="nett"))

    with bench.installation.database.writing() as session:  # as the first release allowed
        session.execute(delete(ModelRow))
    tick(nights), tick(nights)

    assert [each.message for each in nights.alerts] == ["nightly could not start."]


def test_the_hub_gives_a_new_version_only_when_it_has_moved_on(bench, monkeypatch, tmp_path):
    def hub_model(inspector, reference, scratch):
        if (revision := revisions.pop(0)) is None:
            raise BadModel("The hub is away.")
        (path := scratch / "model.onnx").write_text(revision)
        found = inspector.model(path, path.name, scratch)
        return changed(
            found,
            summary=changed(found.summary, origin=Origin(repository="a/b", revision=revision)),
        )

    revisions, schedules = ["one", "one", "two", None], bench.service.schedules
    monkeypatch.setattr(TrustingInspector, "hub_model", hub_model, raising=False)
    schedule = schedules.add(ScheduleSettings(name="x", cron="@daily", hub="hf:a/b@main"))

    runs = [bench.service.runs.cancel(schedules.trigger(schedule.id)) for _ in range(3)]

    assert [(each.model_name, each.model_version) for each in runs] == [
        ("b", 1),
        ("b", 1),
        ("b", 2),
    ]
    with pytest.raises(BadModel, match="away"):
        schedules.trigger(schedule.id)
