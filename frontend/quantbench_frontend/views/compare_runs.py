"""Several runs side by side: their figures, what differs, and whether they can be compared."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from quantbench.analysis.quality import error_in_words
from quantbench.errors import BadInput
from quantbench.schema.result import Measurement, Quality, Result, VariantResult
from quantbench_frontend import wording
from quantbench_frontend.views.comparisons import Comparison
from quantbench_frontend.views.sweep import describe_point, measurements_on, sizes_in_all
from quantbench_frontend.views.table.cells import Cell
from quantbench_frontend.views.table.columns import changes_of
from quantbench_frontend.views.table.standing import REJECTED, accuracy_standing

MOST_RUNS = 8

Runs = Mapping[str, Result]  # by what to call each
_Column = dict[tuple[str, str], Cell]  # by the two lines that name a row


class Compared(NamedTuple):
    cautions: list[str]
    tables: list[Comparison]
    comparable: bool  # whether all did the same work, and were scored on the same samples

    def as_json(self) -> dict[str, object]:
        tables = {
            table.title: [
                {
                    header: {"text": cell.text, "detail": cell.interval}
                    for header, cell in zip(table.headers, row, strict=True)
                }
                for row in table.rows
            ]
            for table in self.tables
        }
        return {"comparable": self.comparable, "cautions": self.cautions, "tables": tables}


def check_count(runs: int, fewest: int = 2) -> None:
    if not fewest <= runs <= MOST_RUNS:
        raise BadInput(
            f"A comparison takes {fewest} to {MOST_RUNS} different runs, not {runs}.",
            "Choose others.",
        )


def compare_runs(runs: Runs, only: Collection[str] = ()) -> Compared:
    """`only` names the variants whose figures to list, if not all."""

    def table(
        title: str, caption: str, first: str, read: Callable[[Result], _Column]
    ) -> Comparison:
        columns = [read(each) for each in runs.values()]
        names = dict.fromkeys(name for column in columns for name in column)
        rows = [(Cell(*x), *(column.get(x, Cell("–")) for column in columns)) for x in names]
        return Comparison(title, caption, (first, *runs), rows)

    targets = _repeated(x.label for run in runs.values() for x in run.targets if x.status == "ok")
    variants = _repeated(each.name for run in runs.values() for each in run.variants)
    apart = (
        "Medians, with 95% intervals. Runs are timed apart, so the machine's own drift shows too."
    )
    settings = table(
        "What differs",
        "In the spec, and on the machine.",
        "Setting",
        partial(_settings, targets, variants),
    )
    figures = [
        table("Accuracy", "Each against its own run's fp32.", "Variant", _accuracies),
        table("Latency", apart, "Variant", _latencies),
    ]
    tables = [
        settings._replace(rows=[row for row in settings.rows if len(set(row[1:])) > 1]),
        *(
            figure._replace(rows=[row for row in figure.rows if row[0].text in only or not only])
            for figure in figures
        ),
    ]
    obstacles = list(_obstacles(runs))
    cautions = [*_other_causes(runs), *obstacles]
    return Compared(cautions, [each for each in tables if each.rows], comparable=not obstacles)


def _repeated(names: Iterable[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}


def _differ(runs: Runs, read: Callable[[Result], object]) -> bool:
    return len({repr(read(each)) for each in runs.values()}) > 1


def _other_causes(runs: Runs) -> Iterator[str]:
    if _differ(runs, lambda run: sorted({each.device for each in run.targets if each.device})):
        yield "They ran on different devices, so a difference in latency may be the device's."
    if _differ(runs, lambda run: [(x.threads, x.concurrency) for x in _timed(run)[:1]]):
        yield "Their threads or callers differ, which a difference in latency may be due to."


def _obstacles(runs: Runs) -> Iterator[str]:
    if _differ(runs, lambda run: run.workload):
        yield "They time different workloads, so their latencies cannot be compared."
    if not sizes_in_all(map(_timed, runs.values())):
        yield "No size of input was timed in all of them, so their latencies cannot be compared."
    shapes: dict[str, set[str]] = {}
    for timed in (each for run in runs.values() for each in _timed(run) if each.shapes):
        shapes.setdefault(timed.describe_size(), set()).add(repr([*timed.shapes.values()]))
    if any(len(each) > 1 for each in shapes.values()):
        yield "Their inputs differ in shape, so a call is not the same work in each."
    if not _scored_alike(runs):
        yield "They were scored on different samples, so their accuracies cannot be compared."
    if random := [name for name, run in runs.items() if run.data.random]:
        yield f"The inputs were random in {' and '.join(random)}, where accuracy means nothing."


def _scored_alike(runs: Runs) -> bool:
    """By name and number only if a result is from before there were fingerprints."""
    if all(run.data.fingerprint for run in runs.values()):
        return not _differ(runs, lambda run: run.data.fingerprint)
    return not _differ(runs, lambda run: (run.data.name, run.data.scored))


def _timed(run: Result) -> list[Measurement]:
    return [each for variant in run.variants for each in variant.measurements if each.latency_ms]


def _latencies(run: Result) -> _Column:
    return {
        (variant.name, f"{target.label}, {describe_point(each)}"): _marked(
            _latency(each), run, variant, target.id
        )
        for target in run.targets
        if target.status == "ok"
        for variant in run.variants
        for each in measurements_on(variant, target.id)
    }


def _latency(timed: Measurement) -> Cell:
    if timed.latency_ms is None:
        return Cell(timed.status)
    interval = timed.latency_interval_ms
    return Cell(
        wording.milliseconds(timed.latency_ms.p50), wording.bounds(interval) if interval else ""
    )


def _accuracies(run: Result) -> _Column:
    return {
        (variant.name, run.target(x.target).label): _marked(_accuracy(x), run, variant, x.target)
        for variant in run.variants
        for x in variant.quality
    }


def _accuracy(quality: Quality) -> Cell:
    samples = wording.plural(quality.samples, "window" if "kl" in quality.metrics else "sample")
    if "kl" in quality.metrics:
        loss = f"KL {wording.divergence(quality.metrics['kl'])} on {samples}"
    elif changes := changes_of(quality):
        loss = f"{changes.in_words} changed"
    else:
        loss = f"{error_in_words(quality.sqnr_db)} output error on {samples}"
    if not quality.metric or quality.value is None:
        return Cell(loss)
    score = wording.score(quality.metric, quality.value)
    return Cell(f"{wording.metric(quality.metric)} {score}", loss)


def _marked(cell: Cell, run: Result, variant: VariantResult, target: str) -> Cell:
    """So that the fastest figure is not taken for the best."""
    if (standing := accuracy_standing(run, variant, target)) not in REJECTED:
        return cell
    return cell._replace(interval=", ".join(filter(None, [cell.interval, standing])))


def _settings(shared: set[str], shared_variants: set[str], run: Result) -> _Column:
    """With the recipes of the variants that another run has too, and likewise the environments.

    Where no target is in two runs, those that are recommended stand for their runs.
    """
    facts: dict[str, object] = {"model": run.model_name, "commit": run.commit, "labels": run.labels}
    facts |= {"data": run.data.name, "calibration": run.data.calibration_name}
    facts["spec"] = spec = dict(run.spec)
    if isinstance(listed := spec.get("variants"), list):
        recipes = {str(x.get("name")): x.get("steps") for x in listed if isinstance(x, dict)}
        own = {name: steps for name, steps in recipes.items() if name in shared_variants}
        spec |= {"variants": ", ".join(recipes), "recipes": own}
    column = {(name, ""): Cell(text) for name, text in _flattened(facts)}
    targets = {x.label: x for x in run.targets if x.status == "ok" and x.label in shared}
    if not shared and run.recommendation:
        targets = {"": run.target(run.recommendation.target)}
    for label, target in targets.items():
        seen = {"device": target.device, **target.environment}
        column |= {(name, label): Cell(text) for name, text in _flattened(seen)}
    return column


def _flattened(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        is_list_of_steps = isinstance(value, list) and value and isinstance(value[0], dict)
        if isinstance(value, list) and is_list_of_steps:
            value = {str(place): each for place, each in enumerate(value, start=1)}
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield (
                f"{prefix}{name}",
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
            )
