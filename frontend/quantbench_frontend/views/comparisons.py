"""Tables that set figures side by side, such as sparse variants beside dense ones."""

from typing import NamedTuple

from quantbench.schema.result import Result
from quantbench_frontend.views.sweep import describe_point, measurements_on
from quantbench_frontend.views.table.cells import Cell, ratio_cell


class Comparison(NamedTuple):
    title: str
    caption: str
    headers: tuple[str, ...]
    rows: list[tuple[Cell, ...]]  # the first cell names its row


def comparisons(result: Result) -> list[Comparison]:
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
        return []
    table = Comparison(
        "What sparsity itself gains",
        "Each sparse variant against the dense one of the same precision.",
        ("Variant", "Gain", "Layers eligible", "Layers chosen"),
        rows,
    )
    return [table]
