"""Schedules: keep them, and make their runs when they are due."""

from collections.abc import Callable
from datetime import datetime
from itertools import islice, pairwise

from sqlalchemy import ColumnElement, Exists, delete, exists, func, or_, select
from sqlalchemy.orm import Session

from quantbench.analysis.regressions.describe import changes_between
from quantbench.analysis.regressions.judge import ACTIVE
from quantbench.analysis.regressions.series import Figures
from quantbench.errors import BadInput, NotFound, QuantbenchError, suggest
from quantbench.planning.request import Controls
from quantbench.protocol.monitoring import HistoryEntry, Schedule, ScheduleChange, ScheduleSettings
from quantbench.protocol.resources import ANYONE_HERE, Caller, Page
from quantbench.schema.options.hub import HubReference
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import parse_spec, read_spec
from quantbench.server.db import queries
from quantbench.server.db.engine import clock
from quantbench.server.db.queries import find, hashed_key, made_with
from quantbench.server.db.search import holding
from quantbench.server.db.tables import AlertRow, CheckRow, ModelRow, RunRow, ScheduleRow
from quantbench.server.installation import Installation
from quantbench.server.monitoring.alerts import deleted_among, raise_once
from quantbench.server.monitoring.cron import CronSchedule, checked_cron, checked_zone
from quantbench.server.monitoring.review import figures_of
from quantbench.server.queue.dispatch import announce_if_possible
from quantbench.server.queue.starting import add_run, checked_request, stored_dataset

_TIMES_SHOWN = 3

FollowHub = Callable[[str, str, str | None], None]  # a reference, the model's name, its owner


class Schedules:
    def __init__(self, installation: Installation, follow_hub: FollowHub) -> None:
        self._database, self._broker = installation.database, installation.broker
        self._follow_hub = follow_hub

    def add(
        self,
        settings: ScheduleSettings,
        owner: str | None = None,
        baseline_run_id: int | None = None,
        idempotency_key: str | None = None,
    ) -> Schedule:
        """With the key and settings of an earlier call, it gives the schedule that that made."""
        key = hashed_key(owner, idempotency_key, settings.model_dump_json())
        with self._database.writing() as session:
            if earlier := made_with(session, ScheduleRow, key):
                return _as_schedule(session, earlier)
            row = ScheduleRow(owner=owner, idempotency_key=key, created_at=clock(session))
            _apply(session, row, settings)
            session.add(row)
            session.flush()
            if baseline_run_id is not None:
                _start_from(session, row, find(session, RunRow, baseline_run_id, keep=True))
            return _as_schedule(session, row)

    def change(
        self, schedule_id: int, change: ScheduleChange, caller: Caller = ANYONE_HERE
    ) -> Schedule:
        with self._database.writing() as session:
            row = _own_schedule(session, schedule_id, caller)
            given = change.model_dump(exclude_unset=True)
            if given == {"paused": True}:  # even if it could not run as it is
                row.paused, row.due_at = True, None
            else:
                settings = ScheduleSettings.model_construct(
                    **{name: getattr(row, name) for name in ScheduleSettings.model_fields} | given
                )
                _apply(session, row, settings)
            return _as_schedule(session, row)

    def remove(self, schedule_id: int, caller: Caller = ANYONE_HERE) -> None:
        """With its history and alerts. Its runs stay."""
        with self._database.writing() as session:
            _own_schedule(session, schedule_id, caller)
            session.execute(delete(ScheduleRow).filter_by(id=schedule_id))

    def get(self, schedule_id: int) -> Schedule:
        with self._database.reading() as session:
            return _as_schedule(session, find(session, ScheduleRow, schedule_id))

    def listed(self, cursor: int | None, limit: int, q: str = "") -> Page[Schedule]:
        with self._database.reading() as session:
            columns = ScheduleRow.name, ScheduleRow.model_name, ScheduleRow.owner
            every = select(ScheduleRow).where(holding(q, *columns))
            return queries.page(
                session, ScheduleRow, every, lambda x: _as_schedule(session, x), cursor, limit
            )

    def history(self, schedule_id: int, cursor: int | None, limit: int) -> Page[HistoryEntry]:
        with self._database.reading() as session:
            find(session, ScheduleRow, schedule_id)
            own = select(CheckRow).filter_by(schedule_id=schedule_id)
            own = own.where(CheckRow.snapshot.is_not(None))
            # One more, since an entry's changes are from the one before it.
            rows = queries.page(session, CheckRow, own, lambda row: row, cursor, limit + 1).items
            gone = deleted_among(session, [each.run_id for each in rows])
        snapshots = [each.snapshot for each in rows if each.snapshot]
        entries = [
            HistoryEntry(
                **dict(now),
                changes=tuple(changes_between(before, now)),
                is_deleted=now.run_id in gone,
            )
            for now, before in pairwise([*snapshots, *snapshots[-1:]])
        ]
        return Page(items=tuple(entries[:limit]), next=rows[limit].id if rows[limit:] else None)

    def following(self, model_name: str, *, not_of: str | None) -> list[str]:
        """For an uploader: a sentence on each of other people's schedules that follows the name."""
        query = select(ScheduleRow).filter_by(model_name=model_name).order_by(ScheduleRow.id)
        with self._database.reading() as session:
            return [
                f"The schedule '{each.name}' of {each.owner or 'an admin'} runs the newest version "
                f"of '{model_name}', and may alert on it. If yours is another model, delete it "
                "and upload it under another name."
                for each in session.scalars(query)
                if each.owner != not_of
            ]

    def trigger(
        self, schedule_id: int, caller: Caller = ANYONE_HERE, idempotency_key: str | None = None
    ) -> int:
        """Run it now, even if it is paused or busy, and give the run's id."""
        schedule = self.get(schedule_id)
        caller.require_to_own(schedule.owner, f"The schedule '{schedule.name}'")
        self._fetch(schedule)
        key = hashed_key(caller.name, idempotency_key, schedule_id)
        with self._database.writing() as session:
            if earlier := made_with(session, RunRow, key):
                return earlier.id
            run_id = _start_run(session, find(session, ScheduleRow, schedule_id, lock=True), key)
        announce_if_possible(self._database, self._broker)
        return run_id

    def due(self) -> list[int]:
        with self._database.reading() as session:
            return list(session.scalars(select(ScheduleRow.id).where(*_is_due(clock(session)))))

    def fire(self, schedule_id: int) -> None:
        """Make one run if it is still due, however many times it has missed."""
        failure, own = None, select(ScheduleRow.id).filter_by(id=schedule_id)
        with self._database.reading() as session:
            schedule = _as_schedule(session, find(session, ScheduleRow, schedule_id))
            is_free = not session.scalar(own.where(_is_busy()))
        try:
            if is_free:
                self._fetch(schedule)  # slow, and so before the lock
        except QuantbenchError as error:
            failure = error
        with self._database.writing() as session:
            row, now = find(session, ScheduleRow, schedule_id, lock=True), clock(session)
            if not session.scalar(own.where(*_is_due(now))):
                return  # another server was first
            row.due_at = next(CronSchedule(row.cron, row.timezone).after(now), None)
            if not is_free or session.scalar(own.where(_is_busy())):
                row.skipped += 1
                return
            try:
                if failure:
                    raise failure
                _start_run(session, row)
            except QuantbenchError as error:
                _note_newest(session, row)
                raise_once(session, row, "failure", f"{row.name} could not start.", [str(error)])
        announce_if_possible(self._database, self._broker)

    def _fetch(self, schedule: Schedule) -> None:
        if schedule.hub:
            self._follow_hub(schedule.hub, schedule.model_name, schedule.owner)


def _start_from(session: Session, row: ScheduleRow, run: RunRow) -> None:
    """Make the run the first of the schedule's history."""
    if run.model.name != row.model_name:
        why = f"it is of '{run.model.name}', and the schedule follows '{row.model_name}'"
    elif not ((figures := figures_of(run)) and figures.series):
        why = "it measured nothing" if run.status == "succeeded" else f"its status is {run.status}"
    elif not any(_would_time(row.spec, each) for each in figures.series.values()):
        why = "the schedule's spec has none of its variants on the same runtime and batch size"
    else:
        session.add(CheckRow(schedule_id=row.id, run_id=run.id, is_done=True, snapshot=figures))
        row.seen_model_id = run.model_id  # so that a version from since then is new
        return
    raise BadInput(
        f"Run {run.id} cannot be the baseline: {why}.",
        "Give a finished run of that model and spec, or no baseline.",
    )


def _would_time(spec: Spec, figures: Figures) -> bool:
    return (
        figures.variant in {each.name for each in spec.with_implied_variants().variants}
        and figures.target in {each.label for each in spec.targets}
        and figures.point.batch_size in spec.sweep.batch_sizes
    )


def _is_busy() -> Exists:
    """Its last run, or that run's confirmation, is not over."""
    return exists().where(CheckRow.schedule_id == ScheduleRow.id, ~CheckRow.is_done)


def _is_due(now: datetime) -> tuple[ColumnElement[bool], ...]:
    newer = exists().where(
        ModelRow.name == ScheduleRow.model_name, ModelRow.id > ScheduleRow.seen_model_id
    )
    # Unlike a due time, a new version is not skipped: it waits until the schedule is free.
    has_news = ScheduleRow.on_new_version & newer & ~_is_busy()
    return ~ScheduleRow.paused, or_(ScheduleRow.due_at <= now, has_news)


def _start_run(session: Session, row: ScheduleRow, key: str | None = None) -> int:
    model = _newest(session, row.model_name)
    request = checked_request(session, row.spec, model.id, row.data_id, row.calibration_id)
    if request.workload.language:  # so that the schedule shows that model's own defaults
        row.spec = request.spec
    run = RunRow(
        request=request.model_copy(update={"controls": Controls()}),
        model_id=model.id,
        data_id=row.data_id,
        calibration_id=row.calibration_id,
        owner=row.owner,
        schedule_id=row.id,
        idempotency_key=key,
    )
    session.add(CheckRow(schedule_id=row.id, run_id=add_run(session, run).id))
    row.seen_model_id, row.skipped = model.id, 0
    return run.id


def _apply(session: Session, row: ScheduleRow, settings: ScheduleSettings) -> None:
    """Refuse now what would otherwise fail at night."""
    if not (
        name := settings.model_name or (settings.hub and HubReference.parse(settings.hub).name)
    ):
        raise BadInput(
            "The schedule names no model.", "Give an uploaded model's name, or a name on the hub."
        )
    if row.model_name not in (None, name):
        raise BadInput(
            f"This schedule's history is of '{row.model_name}'.",
            "Make a new one for another model.",
        )
    spec = read_spec(settings.spec) if isinstance(settings.spec, str) else parse_spec(settings.spec)
    if settings.hub:
        HubReference.parse(settings.hub)
        for data_id in (settings.data_id, settings.calibration_id):
            stored_dataset(session, data_id, keep=True)
    else:
        model_id = _newest(session, name).id
        asked = checked_request(session, spec, model_id, settings.data_id, settings.calibration_id)
        spec = asked.spec if asked.workload.language else spec  # with that model's own defaults
    when = {"cron": checked_cron(settings.cron), "timezone": checked_zone(settings.timezone)}
    timing = row.cron, row.timezone, row.paused
    followed = row.on_new_version
    given = {key: getattr(settings, key) for key in ScheduleSettings.model_fields}
    for key, value in (given | when | {"model_name": name, "spec": spec}).items():
        setattr(row, key, value)
    if timing != (row.cron, row.timezone, row.paused):
        times = CronSchedule(row.cron, row.timezone).after(clock(session))
        row.due_at = None if row.paused else next(times, None)
    if not followed:
        _note_newest(session, row)


def _note_newest(session: Session, row: ScheduleRow) -> None:
    row.seen_model_id = (
        newest.id if (newest := queries.newest_model(session, row.model_name)) else 0
    )


def _newest(session: Session, name: str) -> ModelRow:
    if model := queries.newest_model(session, name):
        return model
    guess = suggest(name, session.scalars(select(ModelRow.name).distinct()), most=0)
    remedy = f"{guess} If not, upload it." if guess else "Upload it first."
    raise NotFound(f"No model is named '{name}'.", remedy)


def _own_schedule(session: Session, schedule_id: int, caller: Caller) -> ScheduleRow:
    row = find(session, ScheduleRow, schedule_id, lock=True)
    caller.require_to_own(row.owner, f"The schedule '{row.name}'")
    return row


def _as_schedule(session: Session, row: ScheduleRow) -> Schedule:
    timetable = CronSchedule(row.cron, row.timezone)
    times = (
        [row.due_at, *islice(timetable.after(row.due_at), _TIMES_SHOWN - 1)] if row.due_at else []
    )
    active = AlertRow.schedule_id == row.id, AlertRow.state.in_(ACTIVE)
    measured = CheckRow.schedule_id == row.id, CheckRow.snapshot.is_not(None)
    derived = {
        "baseline_run_id": session.scalar(select(func.min(CheckRow.run_id)).where(*measured)),
        "in_words": timetable.in_words,
        "next_times": times,
        "spec": row.spec.model_dump(mode="json", exclude_none=True),
        "active_alerts": session.scalar(select(func.count()).where(*active)),
    }
    stored = {name: getattr(row, name) for name in Schedule.model_fields if name not in derived}
    return Schedule.model_validate(stored | derived)
