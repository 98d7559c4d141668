"""A schedule whose runs are played from a recording, and judged by the service's own rules.

The n-th scheduled run is the n-th recorded one. A confirming run with k loads is the k recorded
runs that came next, joined, so it meets the load that the suspect run would really have left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Self

from quantbench.analysis.conclude import conclude
from quantbench.analysis.regressions.judge import Judge, confirming_timing
from quantbench.analysis.regressions.series import Figures, Snapshot, snapshot_of
from quantbench.analysis.regressions.terms import LOOKBACK, Regression, Rules
from quantbench.planning.dag import Outcome, plan
from quantbench.planning.request import RunRequest
from quantbench.schema.evidence import Series
from quantbench.schema.result import Interval, Noise


class Recording:
    """Of benchmarks/record_timings.py. Its end is followed by its start."""

    def __init__(self, file: Path) -> None:
        request, *lines = file.read_text().splitlines()
        self.request = RunRequest.model_validate_json(request)
        self._runs = [Outcome.model_validate_json(each).output for each in lines]
        self._concluded: dict[tuple[int, int, bool], Snapshot] = {}

    def __len__(self) -> int:
        return len(self._runs)

    def run(self, start: int, loads: int, *, paired: bool) -> Snapshot:
        if (key := (start % len(self), loads, paired)) not in self._concluded:
            parts = [self._runs[(start + n) % len(self)] for n in range(loads)]
            own = [each.variants["fp32"] for each in parts]
            series = {
                "series": _joined([each.series for each in own]),
                "earlier_series": _joined([each.earlier_series for each in own]) if paired else (),
            }
            whole = {
                "variants": {"fp32": own[0].model_copy(update=series)},
                "reference": _joined([each.reference for each in parts]),
            }
            outcome = Outcome(output=parts[0].model_copy(update=whole))
            result = conclude(self.request, {plan(self.request.spec)[0].key: outcome})
            self._concluded[key] = snapshot_of(result)
        return self._concluded[key]


@dataclass(frozen=True)
class Change:
    """What is planted in a run: factors on the recorded times."""

    version: int = 1
    file: float = 1  # which the last good file is spared
    kernels: float = 1  # which the reference workload is spared
    host: float = 1


@dataclass(frozen=True)
class Alert:
    cause: str
    run_id: int
    regressions: tuple[Regression, ...]
    state: str = "open"
    resolved_by: int | None = None


@dataclass(frozen=True)
class Schedule:
    """As it stands after some runs. Nobody accepts an alert."""

    history: tuple[Snapshot, ...] = ()
    alerts: tuple[Alert, ...] = ()
    confirming_runs: int = 0
    speeds: dict[int, float] = field(default_factory=dict)  # of each version's file

    def after(self, recording: Recording, at: int, change: Change) -> Self:
        run_id, speeds = len(self.history) + 1, self.speeds | {change.version: change.file}
        now = _planted(recording.run(at, 1, paired=False), run_id, change, None)
        judge, at = Judge(self._in_sight(run_id), self.alerts, Rules(), now), at + 1
        while judge.wants_another_run:
            versions = (
                x.last_good.model_version for x in judge.suspicions if x.quantity == "latency"
            )
            earlier = next((speeds[x] for x in versions if x != change.version), None)
            loads = confirming_timing(recording.request.spec.timing, len(judge.confirming)).loads
            again = recording.run(at, loads, paired=earlier is not None)
            confirming = (*judge.confirming, _planted(again, run_id, change, earlier))
            judge, at = replace(judge, confirming=confirming), at + loads
        over, news = judge.over, judge.news
        alerts = [
            replace(each, state="resolved", resolved_by=run_id) if each in over else each
            for each in self.alerts
        ]
        for cause in dict.fromkeys(each.cause for each in news):
            alerts.append(Alert(cause, run_id, tuple(x for x in news if x.cause == cause)))
        if judge.is_newly_unsteady:
            alerts.append(Alert("host", run_id, ()))
        kept = now.calmed_by(judge.confirming).without(judge.doubtful)
        confirming_runs = self.confirming_runs + len(judge.confirming)
        return type(self)((*self.history, kept), tuple(alerts), confirming_runs, speeds)

    def _in_sight(self, run_id: int) -> list[Snapshot]:
        """As much as the service reads: what came before this run, and before each open alert."""
        active = (x for each in self.alerts if each.state == "open" for x in each.regressions)
        starts = {run_id, *(each.since_run_id for each in active)}
        return [x for x in self.history if any(0 < each - x.run_id <= LOOKBACK for each in starts)]


def _joined(runs: Sequence[Sequence[Series]]) -> tuple[Series, ...]:
    return tuple(
        parts[0].model_copy(
            update={
                "loads": tuple(load for each in parts for load in each.loads),
                "peak_memory_bytes": min(each.peak_memory_bytes for each in parts),
                "noise": Noise(
                    **{
                        name: fmean(getattr(each.noise, name) for each in parts)
                        for name in ("other_cores", "waiting", "stolen")
                    }
                ),
            }
        )
        for parts in zip(*runs, strict=True)
    )


def _planted(run: Snapshot, run_id: int, change: Change, earlier: float | None) -> Snapshot:
    shared = change.kernels * change.host

    def changed(figures: Figures) -> Figures:
        update = {
            "file": f"version {change.version}",
            "latency": _scaled(figures.latency, change.file * shared),
            "calm_latency": _scaled(figures.calm_latency, change.file * shared),
            "over_reference": figures.over_reference * change.file * change.kernels,
        }
        if earlier:
            update["earlier_latency"] = _scaled(figures.earlier_latency, earlier * shared)
            update["over_earlier"] = _scaled(figures.over_earlier, change.file / earlier)
        return figures.model_copy(update=update)

    series = {key: changed(each) for key, each in run.series.items()}
    return run.model_copy(
        update={"run_id": run_id, "model_version": change.version, "series": series}
    )


def _scaled(interval: Interval | None, factor: float) -> Interval | None:
    return interval and Interval(**{name: value * factor for name, value in interval})
