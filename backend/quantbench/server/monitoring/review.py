"""Review a schedule's runs in their order: confirm what looks worse, then alert or resolve."""

from collections.abc import Sequence
from typing import cast

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from quantbench.analysis.regressions import describe
from quantbench.analysis.regressions.judge import OF_THE_LAST, STEADY_RUNS, Judge, Raised
from quantbench.analysis.regressions.series import Snapshot, snapshot_of
from quantbench.analysis.regressions.terms import LOOKBACK, Cause, Regression, Rules
from quantbench.protocol.monitoring import Explanation
from quantbench.protocol.resources import ENDED
from quantbench.server.db.queries import find
from quantbench.server.db.tables import AlertRow, CheckRow, RunRow, ScheduleRow
from quantbench.server.installation import Installation
from quantbench.server.monitoring.alerts import active_alerts, raise_alert, raise_once, resolve
from quantbench.server.monitoring.confirming import start_confirming
from quantbench.server.monitoring.failure_alerts import (
    judge_failures,
    no_worker,
    who_uploaded,
    why_unattended,
)
from quantbench.server.queue.dispatch import announce_if_possible

_MOST_DETAILS = 10


def unreviewed(installation: Installation) -> list[int]:
    """The schedules that have something to review, or a run that waits in vain."""
    with installation.database.reading() as session:
        oldest = (
            select(func.min(CheckRow.id)).where(~CheckRow.is_done).group_by(CheckRow.schedule_id)
        )
        return [
            check.schedule_id
            for check in session.scalars(select(CheckRow).where(CheckRow.id.in_(oldest))).all()
            if not (run := _awaited(session, check))
            or why_unattended(session, check, run, installation.settings)
        ]


def review(installation: Installation, schedule_id: int) -> None:
    with installation.database.writing() as session:
        schedule = find(session, ScheduleRow, schedule_id, lock=True)
        waiting = select(CheckRow).filter_by(schedule_id=schedule_id, is_done=False)
        if (check := session.scalar(waiting.order_by(CheckRow.id).limit(1))) is None:
            return
        if not (run := _awaited(session, check)):
            _Review(session, schedule, check).advance()
        elif why := why_unattended(session, check, run, installation.settings):
            raise_once(session, schedule, "unattended", no_worker(schedule), [why], run.id)
    announce_if_possible(installation.database, installation.broker)


def review_again(session: Session, retried: RunRow) -> None:
    """If it is a schedule's latest run and had no figures, or is that run's confirming one."""
    own = select(CheckRow).filter_by(schedule_id=retried.schedule_id).order_by(CheckRow.id.desc())
    if (latest := session.scalar(own.limit(1))) is None:
        return
    if retried.id == (latest.confirming_run_id if latest.snapshot else latest.run_id):
        latest.is_done = False


def figures_of(run: RunRow | None) -> Snapshot | None:
    if run is None or run.result is None or run.status != "succeeded":
        return None
    return snapshot_of(run.result, run.id, run.model.version, run.data_id, run.calibration_id)


def _awaited(session: Session, check: CheckRow) -> RunRow | None:
    run = session.get(RunRow, check.confirming_run_id or check.run_id)
    return run if run and run.status not in ENDED else None


class _Review:
    def __init__(self, session: Session, schedule: ScheduleRow, check: CheckRow) -> None:
        self._session, self._schedule, self._check = session, schedule, check
        # Either may have been deleted. A confirming run is of the same model and spec.
        ids = filter(None, (check.confirming_run_id, check.run_id))
        self._ended = session.get(RunRow, next(ids), with_for_update={"read": True})
        self._first = session.get(RunRow, check.run_id, with_for_update={"read": True})

    def advance(self) -> None:
        check, session, ended = self._check, self._session, self._ended
        if ended and ended.status != "cancelled":
            judge_failures(session, self._schedule, ended)
        check.is_done, figures = True, figures_of(ended)
        if check.confirming_run_id is None:
            check.snapshot = figures
        if (now := check.snapshot) is None:
            return
        if figures and check.confirming_run_id:
            self._note_confirmation(now, figures)
        judge = self._judge(now)
        if figures and self._first and judge.wants_another_run:
            check.is_done = False
            check.confirming_run_id = start_confirming(session, self._first, judge)
        else:
            check.doubtful = judge.doubtful
            self._tell(judge)

    def _note_confirmation(self, now: Snapshot, again: Snapshot) -> None:
        # On a worker with other libraries, it neither confirms nor clears anything.
        unlike = [key for key, x in again.series.items() if not again.ran_like(now, x.target)]
        earlier = (x for x in self._check.confirmations or () if x.run_id != again.run_id)
        self._check.confirmations = (*earlier, again.without(unlike))

    def _tell(self, judge: Judge) -> None:
        over, news, is_unsteady = judge.over, judge.news, judge.is_newly_unsteady
        for alert in active_alerts(self._session, self._schedule):
            if cast("Raised", alert) in over:
                resolve(self._session, alert, judge.now.run_id)
        for cause in dict.fromkeys(each.cause for each in news):
            alike = [each for each in news if each.cause == cause]
            alike.sort(key=lambda each: (each.quantity != "latency", -each.growth))
            if known := self._alert_for(cause, judge):
                known.regressions += tuple(alike)
            else:
                self._raise(alike, judge)
        if is_unsteady:
            self._give_notice(judge)

    def _alert_for(self, cause: Cause, judge: Judge) -> AlertRow | None:
        """With nothing changed since an alert, a series that follows later belongs to it."""
        runs = [*judge.history, judge.now]
        unchanged = {x.run_id for x in runs if not any(describe.changes_between(x, judge.now))}
        for alert in active_alerts(self._session, self._schedule):
            is_alike = cause == alert.cause or (cause == "unknown" and alert.cause != "host")
            if alert.regressions and alert.run_id in unchanged and is_alike:
                return alert
        return None

    def _judge(self, now: Snapshot) -> Judge:
        own = {"schedule_id": self._schedule.id}
        alerts = self._session.scalars(select(AlertRow).filter_by(**own)).all()
        done = select(CheckRow).filter_by(**own).where(CheckRow.id < self._check.id)
        done = done.where(CheckRow.snapshot.is_not(None)).order_by(CheckRow.id.desc())
        # However long an alert lasts, the good runs from before it stay in sight.
        active = active_alerts(self._session, self._schedule)
        starts = {now.run_id, *(x.since_run_id for each in active for x in each.regressions)}
        rows = {
            row.id: row.snapshot.calmed_by(row.confirmations or ()).without(row.doubtful)
            for start in starts
            for row in self._session.scalars(done.where(CheckRow.run_id < start).limit(LOOKBACK))
            if row.snapshot
        }
        run = self._first or self._ended
        spec = run.request.spec if run else self._schedule.spec
        rules = Rules(self._schedule.threshold_percent, spec.max_drop)
        history = [rows[each] for each in sorted(rows)]
        return Judge(
            history, cast("Sequence[Raised]", alerts), rules, now, self._check.confirmations or ()
        )

    def _raise(self, regressions: Sequence[Regression], judge: Judge) -> None:
        first, now = regressions[0], judge.now
        good = next(each for each in judge.history if each.run_id == first.good_run_id)
        details = [describe.in_figures(each) for each in regressions[:_MOST_DETAILS]]
        if first.since_run_id != now.run_id:
            details.append(f"It has crept up since about run {first.since_run_id}.")
        message = describe.headline(self._schedule.model_name, regressions, good, now)
        if first.cause == "model" and (run := self._first or self._ended):
            message = " ".join([message, *who_uploaded(self._schedule, run)])
        explanation = Explanation(
            details=tuple(details),
            changes=tuple(describe.changes_between(good, now)),
            layers=tuple(self._layers(first, now)),
            findings=tuple(describe.new_findings(good, now)),
        )
        self._add(first.cause, message, explanation, regressions)

    def _give_notice(self, judge: Judge) -> None:
        why = "It has turned slower again, by as much for a fixed workload as for the model."
        latest = judge.latest(OF_THE_LAST)
        if disturbed := judge.disturbed_runs:
            why = f"Other work disturbed {disturbed} of the last {len(latest)} runs."
        details = (
            why,
            *describe.unsteadiness(latest),
            "The model is still judged, by the rounds that nothing disturbs. Where there are none, "
            "only a large change shows.",
            f"This stands for all alerts on the host until {STEADY_RUNS} runs in a row are steady.",
        )
        message = f"The host of {self._schedule.name} is unsteady."
        self._add("host", message, Explanation(details=details), ())

    def _layers(self, first: Regression, now: Snapshot) -> list[str]:
        if first.quantity != "latency" or first.cause == "host":
            return []
        before = self._session.scalar(select(RunRow.result).filter_by(id=first.good_run_id))
        if not (before and self._first and self._first.result):
            return []
        figures = now.series[first.series]
        return describe.moved_layers(before, self._first.result, figures, first.growth)

    def _add(
        self, cause: Cause, message: str, why: Explanation, regressions: Sequence[Regression]
    ) -> None:
        row = AlertRow(
            schedule_id=self._schedule.id,
            cause=cause,
            message=message,
            explanation=why,
            regressions=tuple(regressions),
            run_id=self._check.run_id,
            confirming_run_id=self._check.confirming_run_id if regressions else None,
        )
        raise_alert(self._session, row)
