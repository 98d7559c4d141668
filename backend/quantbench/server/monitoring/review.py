"""Review a schedule's runs in their order: confirm what looks worse, then alert or resolve."""

from collections.abc import Iterator, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from quantbench.analysis.regressions import describe
from quantbench.analysis.regressions.detect import LOOKBACK, Cause, Regression, Rules, Suspicion
from quantbench.analysis.regressions.judge import Judge
from quantbench.analysis.regressions.series import Snapshot, snapshot_of
from quantbench.planning.request import Controls, EarlierFile
from quantbench.protocol.monitoring import Explanation
from quantbench.protocol.resources import ENDED
from quantbench.schema.evidence import Measured
from quantbench.schema.options.tags import Tags
from quantbench.server.db.queries import find
from quantbench.server.db.tables import AlertRow, CheckRow, JobRow, RunRow, ScheduleRow
from quantbench.server.installation import Installation
from quantbench.server.monitoring.alerts import active_alerts, raise_alert, raise_once, resolve
from quantbench.server.monitoring.failure_alerts import judge_failures, no_worker, why_unattended
from quantbench.server.queue.dispatch import announce_if_possible
from quantbench.server.queue.starting import add_run

_MOST_DETAILS = 10
_LOADS_TO_BE_SURE = 6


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


def _awaited(session: Session, check: CheckRow) -> RunRow | None:
    run = session.get(RunRow, check.confirming_run_id or check.run_id)
    return run if run and run.status not in ENDED else None


class _Review:
    def __init__(self, session: Session, schedule: ScheduleRow, check: CheckRow) -> None:
        self._session, self._schedule, self._check = session, schedule, check
        self._run = find(session, RunRow, check.run_id, keep=True)

    def advance(self) -> None:
        check, session = self._check, self._session
        ended = session.get(RunRow, check.confirming_run_id or check.run_id)
        if ended and ended.status != "cancelled":
            judge_failures(session, self._schedule, ended)
        if check.confirming_run_id is None:
            check.snapshot = _snapshot_of(ended)
        check.is_done = True
        if (now := check.snapshot) is None:
            return
        judge = self._judge()
        suspicions, again = judge.suspicions(now), None
        if suspicions and check.confirming_run_id is None:
            check.is_done, check.confirming_run_id = False, self._start_confirming(suspicions, now)
            return
        if check.confirming_run_id and (again := _snapshot_of(ended)):
            # On a worker with other libraries, it neither confirms nor clears anything.
            again = _without(
                again, [key for key, x in again.series.items() if not again.ran_like(now, x.target)]
            )
        check.doubtful = tuple(x.key for x in suspicions if not again or x.key not in again.series)
        news = list(filter(judge.is_news, judge.confirmed(now, again))) if again else []
        for alert in active_alerts(session, self._schedule):
            is_sure = all(each.series not in check.doubtful for each in alert.regressions)
            if is_sure and judge.is_over(alert, now, again):
                resolve(session, alert, now.run_id)
        for cause in dict.fromkeys(each.cause for each in news):
            alike = [each for each in news if each.cause == cause]
            alike.sort(key=lambda each: (each.quantity != "latency", -each.growth))
            if known := self._alert_for(cause, judge, now):
                known.regressions += tuple(alike)
            else:
                self._raise(alike, judge, now)

    def _alert_for(self, cause: Cause, judge: Judge, now: Snapshot) -> AlertRow | None:
        """With nothing changed since an alert, a series that follows later belongs to it."""
        unchanged = {x.run_id for x in judge.history if not any(describe.changes_between(x, now))}
        alerts = (x for x in active_alerts(self._session, self._schedule) if x.regressions)
        return next(
            (x for x in alerts if x.run_id in unchanged and cause in (x.cause, "unknown")), None
        )

    def _judge(self) -> Judge:
        own = {"schedule_id": self._schedule.id}
        alerts = self._session.scalars(select(AlertRow).filter_by(**own)).all()
        done = select(CheckRow).filter_by(**own).where(CheckRow.id < self._check.id)
        done = done.where(CheckRow.snapshot.is_not(None)).order_by(CheckRow.id.desc())
        # However long an alert lasts, the good runs from before it stay in sight.
        active = active_alerts(self._session, self._schedule)
        starts = {
            self._run.id,
            *(regression.since_run_id for each in active for regression in each.regressions),
        }
        rows = {
            row.id: _without(row.snapshot, row.doubtful)
            for start in starts
            for row in self._session.scalars(done.where(CheckRow.run_id < start).limit(LOOKBACK))
            if row.snapshot
        }
        rules = Rules(self._schedule.threshold_percent, self._run.request.spec.max_drop)
        return Judge([rows[each] for each in sorted(rows)], alerts, rules)

    def _start_confirming(self, suspicions: Sequence[Suspicion], now: Snapshot) -> int:
        run, slower = self._run, (each for each in suspicions if each.quantity == "latency")
        earlier = tuple(file for each in slower for file in self._last_good_file(each, now))
        spec = run.request.spec.with_records_only()  # or it would time other kernels
        longer = spec.timing.model_copy(
            update={"loads": max(spec.timing.loads, min(2 * spec.timing.loads, _LOADS_TO_BE_SURE))}
        )
        changes = {
            "spec": spec.model_copy(update={"timing": longer}),
            "controls": Controls(earlier=earlier),
            "tags": Tags(labels={"confirms run": str(run.id)}),
        }
        copied = ("model_id", "data_id", "calibration_id", "owner", "schedule_id")
        row = RunRow(
            request=run.request.model_copy(update=changes), **{x: getattr(run, x) for x in copied}
        )
        return add_run(self._session, row).id

    def _last_good_file(self, suspicion: Suspicion, now: Snapshot) -> Iterator[EarlierFile]:
        then = suspicion.last_good.series[suspicion.key]
        if then.file == now.series[suspicion.key].file:
            return
        its_job = select(JobRow.outcome).filter_by(
            run_id=suspicion.last_good.run_id, key=f"measure:{then.target}"
        )
        outcome = self._session.scalar(its_job)
        if (
            outcome
            and isinstance(outcome.output, Measured)
            and (seen := outcome.output.variants.get(then.variant))
        ):
            for each in (seen.file, seen.fixed_batch.copy_file if seen.fixed_batch else None):
                if each and each.files[each.entry] == then.file:
                    yield EarlierFile(
                        target=then.target, variant=then.variant, point=then.point, manifest=each
                    )

    def _raise(self, regressions: Sequence[Regression], judge: Judge, now: Snapshot) -> None:
        first, layers = regressions[0], []
        good = next(each for each in judge.history if each.run_id == first.good_run_id)
        results = (
            self._session.scalar(select(RunRow.result).filter_by(id=good.run_id)),
            self._run.result,
        )
        if first.quantity == "latency" and first.cause != "host" and results[0] and results[1]:
            layers = describe.moved_layers(
                results[0], results[1], now.series[first.series], first.growth
            )
        details = [describe.in_figures(each) for each in regressions[:_MOST_DETAILS]]
        if first.since_run_id != now.run_id:
            details.append(f"It has crept up since about run {first.since_run_id}.")
        row = AlertRow(
            schedule_id=self._schedule.id,
            cause=first.cause,
            message=describe.headline(self._schedule.model_name, regressions, good, now),
            explanation=Explanation(
                details=tuple(details),
                changes=tuple(describe.changes_between(good, now)),
                layers=tuple(layers),
                findings=tuple(describe.new_findings(good, now)),
            ),
            regressions=tuple(regressions),
            run_id=now.run_id,
            confirming_run_id=self._check.confirming_run_id,
        )
        raise_alert(self._session, row)


def _snapshot_of(run: RunRow | None) -> Snapshot | None:
    if run is None or run.result is None or run.status != "succeeded":
        return None
    return snapshot_of(run.result, run.id, run.model.version, run.data_id, run.calibration_id)


def _without(snapshot: Snapshot, keys: Sequence[str]) -> Snapshot:
    series = {key: each for key, each in snapshot.series.items() if key not in keys}
    return snapshot.model_copy(update={"series": series})
