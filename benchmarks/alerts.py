"""Replay recorded timings with planted changes: what is caught, and what is raised in vain?

python benchmarks/alerts.py RECORDING

A replay starts anywhere in the recording and goes forwards or backwards, so slow spells stay whole.
The run that follows stands for the confirming one. The other two rules get the same latencies.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev

from common import print_table
from quantbench.analysis.regressions.detect import Rules
from quantbench.analysis.regressions.judge import Judge
from quantbench.analysis.regressions.series import Snapshot
from quantbench.schema.result import Interval

HISTORY, DRIFT_RUNS = 20, 15
COLUMNS = "Ours, on the model", "Ours, on the host", "5% over the last", "z-score of 5"


def planted(run: Snapshot, number: int, factor: float, kind: str) -> Snapshot:
    """A new version and a slower kernel spare the reference workload. A slower host does not."""
    series = {
        key: each.model_copy(
            update={
                "latency": scaled(each.latency, factor),
                "over_reference": each.over_reference * (1 if kind == "host" else factor),
                "file": f"{factor}" if kind == "version" else "1",
            }
        )
        for key, each in run.series.items()
    }
    return run.model_copy(update={"run_id": number, "series": series})


def scaled(interval: Interval, factor: float) -> Interval:
    return Interval(**{name: value * factor for name, value in interval})


def causes(history: list[Snapshot], now: Snapshot, again: Snapshot) -> set[str]:
    judge, series = Judge(history, [], Rules()), dict(again.series)
    for each in judge.suspicions(now):
        if each.quantity == "latency":
            # The recorded ratio of the file to its own copy, times what was planted between them.
            new, old = (float(x.series[each.key].file) for x in (now, each.last_good))
            paired = scaled(series[each.key].over_earlier, new / old) if new != old else None
            series[each.key] = series[each.key].model_copy(update={"over_earlier": paired})
    return {x.cause for x in judge.confirmed(now, again.model_copy(update={"series": series}))}


def latencies(history: list[Snapshot], now: Snapshot) -> Iterator[tuple[list[float], float]]:
    for key, each in now.series.items():
        yield [run.series[key].latency.value for run in history], each.latency.value


def five_percent(history: list[Snapshot], now: Snapshot) -> bool:
    return any(new > 1.05 * old[-1] for old, new in latencies(history, now))


def z_score(history: list[Snapshot], now: Snapshot) -> bool:
    """Conbench's default: five deviations from the mean of up to 100 earlier results."""
    return any(new > mean(old) + 5 * stdev(old) for old, new in latencies(history[-100:], now))


def verdicts(runs: list[Snapshot], factors: list[float], kind: str) -> Iterator[tuple[bool, ...]]:
    """For each run after the history: what each of `COLUMNS` says."""
    every = [1] * HISTORY + factors
    seen = [planted(runs[n], n, factor, kind) for n, factor in enumerate(every)]
    for n in range(HISTORY, len(every)):
        found = causes(seen[:n], seen[n], planted(runs[n + 1], n, every[n], kind))
        peers = five_percent(seen[:n], seen[n]), z_score(seen[:n], seen[n])
        yield bool(found - {"host"}), "host" in found, *peers


def main(file: str) -> None:
    recorded = [Snapshot.model_validate_json(x) for x in Path(file).read_text().splitlines()]
    replays = [(way * 2)[at:] for way in (recorded, recorded[::-1]) for at in range(len(recorded))]
    slope, rows = [1.01 ** (n + 1) for n in range(DRIFT_RUNS)], []
    steady = {
        "Alerts in 500 steady runs": ([1] * 5, "kernel"),
        "Alerts in 500 new versions of equal speed": (
            [1 + n * 1e-9 for n in range(1, 6)],
            "version",
        ),
    }
    planted_changes = {
        "10% step, in a new version": ([1.1], "version"),
        "10% step, with the same file": ([1.1], "kernel"),
        "10% step, of the whole host": ([1.1], "host"),
        "1% a run, in new versions": (slope, "version"),
        "1% a run, with the same file": (slope, "kernel"),
    }
    for name, case in steady.items():
        said = [each for runs in replays for each in verdicts(runs, *case)]
        rows.append([name, *(f"{500 * mean(each):.0f}" for each in zip(*said, strict=True))])
    for name, case in planted_changes.items():
        caught = [map(any, zip(*verdicts(runs, *case), strict=True)) for runs in replays]
        rows.append([name, *(f"{mean(each):.0%}" for each in zip(*caught, strict=True))])
    print_table([f"{len(recorded)} recorded runs", *COLUMNS], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
