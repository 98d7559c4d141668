"""Replay recorded timings with planted changes: what is caught, and what is raised in vain?

python -m benchmarks.alerts RECORDING...

One schedule goes through the recordings in their order. Each change is planted in turn at every
run that has 20 before it, and counts as caught if the review of that very run raises it.
The other two rules get the same latencies.

A change multiplies the recorded times: the model's alone or, for the host, the reference workload's
too. A drift has 15 runs in which to be caught. Every cause but `host` counts as blaming the model.
Conbench's rule alerts at a z-score of 5.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks.common import print_table
from benchmarks.harness.replay import Change, Recording, Schedule

HISTORY, DRIFT_RUNS, DRIFTS_APART = 20, 15, 5
COLUMNS = "Ours, on the model", "Ours, on the host", "5% over the last run", "z-score of 5"
STEPS = {
    "10% step, in a new version": [Change(version=2, file=1.1)],
    "10% step, with the same file": [Change(kernels=1.1)],
    "10% step, of the whole host": [Change(host=1.1)],
}
DRIFTS = {
    "1% a run, in new versions": [Change(n + 2, file=1.01 ** (n + 1)) for n in range(DRIFT_RUNS)],
    "1% a run, with the same file": [Change(kernels=1.01 ** (n + 1)) for n in range(DRIFT_RUNS)],
}

Counts = list[int]  # of alerts, by `COLUMNS`


class Replay:
    def __init__(self, schedule: Schedule, latencies: Sequence[float]) -> None:
        self.schedule, self.latencies = schedule, list(latencies)

    def copy(self) -> "Replay":
        return Replay(self.schedule, self.latencies)

    def play(self, recording: Recording, start: int, changes: Sequence[Change]) -> Counts:
        said = [self._play_one(recording, at, each) for at, each in enumerate(changes, start)]
        return [sum(each) for each in zip(*said, strict=True)]

    def _play_one(self, recording: Recording, at: int, change: Change) -> Counts:
        known, self.schedule = len(self.schedule.alerts), self.schedule.after(recording, at, change)
        causes = [each.cause for each in self.schedule.alerts[known:]]
        (figures,) = recording.run(at, 1, paired=False).series.values()
        new, old = (
            figures.latency.value * change.file * change.kernels * change.host,
            self.latencies,
        )
        self.latencies = [*old, new][-100:]
        # Conbench's default: five deviations from the mean of up to 100 earlier results.
        is_outlier = len(old) > 1 and new > mean(old) + 5 * stdev(old)
        host = causes.count("host")
        return [len(causes) - host, host, bool(old) and new > 1.05 * old[-1], is_outlier]


def rows_on(recording: Recording, steady: Replay, versions: Replay) -> Iterator[list[object]]:
    """The two replays go on from the recording before, and into the next."""
    starts, alerts, confirmed = [], [], steady.schedule.confirming_runs
    for at in range(len(recording)):
        if len(steady.latencies) >= HISTORY:
            starts.append((at, steady.copy()))
        alerts.append(steady.play(recording, at, [Change()]))
    confirmed = steady.schedule.confirming_runs - confirmed
    totals = map(sum, zip(*alerts, strict=True))
    yield [f"Alerts in {len(recording)} steady runs, with {confirmed} confirming", *totals]
    first = len(versions.schedule.history) + 1
    equal = [Change(version=first + n) for n in range(len(recording))]
    yield [f"Alerts in {len(equal)} versions of equal speed", *versions.play(recording, 0, equal)]
    for name, changes in (STEPS | DRIFTS).items():
        tried = starts[:: DRIFTS_APART if name in DRIFTS else 1]
        caught = [replay.copy().play(recording, at, changes) for at, replay in tried]
        shares = (f"{mean(map(bool, each)):.1%}" for each in zip(*caught, strict=True))
        yield [f"{name}: {len(tried)} tries", *shares]


def main(*files: str) -> None:
    steady, versions = Replay(Schedule(), ()), Replay(Schedule(), ())
    for file in map(Path, files):
        print_table([file.name, *COLUMNS], list(rows_on(Recording(file), steady, versions)))
    for alert in steady.schedule.alerts:
        kind = alert.cause if alert.regressions else "unsteady host"
        print(f"In the steady runs: {kind}, from run {alert.run_id} to {alert.resolved_by}")


if __name__ == "__main__":
    main(*sys.argv[1:])
