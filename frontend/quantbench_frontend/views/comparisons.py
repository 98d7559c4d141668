"""Tables that set figures side by side: a run's targets, and sparse variants beside dense ones."""

from typing import NamedTuple

from quantbench.schema.result import Measurement, Result
from quantbench_frontend import wording
from quantbench_frontend.views.sweep import describe_point, headline, measurements_on
from quantbench_frontend.views.table import Cell, ratio_cell


class Comparison(NamedTuple):
    title: str
    caption: str
    headers: tuple[str, ...]
    rows: list[tuple[Cell, ...]]  # the first cell names its row


def comparisons(result: Result) -> list[Comparison]:
    return [each for each in (_targets(result), _sparsity(result)) if each]


def _targets(result: Result) -> Comparison | None:
    targets = [target for target in result.targets if target.status == "ok"]
    if len(targets) < 2 or result.imported_from:
        return None
    rows = []
    for variant in result.variants:
        timed = (headline(result, variant, target.id) for target in targets)
        rows.append((Cell(variant.name), *(_latency_and_rate(result, each) for each in timed)))
    headers = ("Variant", *(target.label for target in targets))
    if len(targets) > len(rows):  # the longer side runs down the page
        across = zip(headers[1:], *(row[1:] for row in rows), strict=True)
        headers = ("Target", *(variant.name for variant in result.variants))
        rows = [(Cell(label), *cells) for label, *cells in across]
    return Comparison(
        "Runtimes and settings side by side",
        "Targets are timed one after another, so small differences between them may be noise.",
        headers,
        rows,
    )


def _latency_and_rate(result: Result, timed: Measurement | None) -> Cell:
    if not (timed and timed.latency_ms):
        return Cell("–")
    rate = f"{wording.number(timed.throughput or 0)} {wording.rate_unit(result)}"
    beneath = f"{rate}, batch {timed.batch_size}" if timed.throughput else ""
    return Cell(wording.milliseconds(timed.latency_ms.p50), beneath)


def _sparsity(result: Result) -> Comparison | None:
    able = [x for x in result.targets if x.environment.get("sparse_kernels") is not False]
    rows: list[tuple[Cell, ...]] = []
    for target in able:
        on = f" on {target.label}" if len(result.targets) > 1 else ""
        for variant in result.variants:
            for timed in measurements_on(variant, target.id):
                if timed.sparsity_gain:
                    lists = (timed.observed.get(f"sparse_{x}") for x in ("eligible", "chosen"))
                    counts = (Cell(str(len(x)) if isinstance(x, list) else "–") for x in lists)
                    name = Cell(
                        f"{variant.name} over {timed.dense_variant}{on}", describe_point(timed)
                    )
                    rows.append((name, ratio_cell(timed.sparsity_gain), *counts))
    if not rows:
        return None
    return Comparison(
        "What sparsity itself gains",
        "Each sparse variant against the dense one of the same precision.",
        ("Variant", "Gain", "Layers eligible", "Layers chosen"),
        rows,
    )
