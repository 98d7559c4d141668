"""Summarise a table's columns, and keep its rows as JSON Lines of [line, cells]."""

import json
import math
from pathlib import Path
from typing import get_args

from quantbench.errors import BadData
from quantbench.files.tables import Grid
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import LABEL_COLUMNS
from quantbench.portable.inputs.numbers import number_in
from quantbench.schema.assets import Column, DataSummary, Decimal, Inspected
from quantbench_workers.data.formats.pack import MOST_LABELS

# Any column may be named as the labels later, so a summary keeps the values of all that have few.
_VALUES_OF_OTHER_COLUMNS = 4096  # shared between them, with most for the first and last
_LONGEST_LABEL = 200


def inspect_table(grid: Grid, filename: str, scratch: Path) -> Inspected[DataSummary]:
    path, count = scratch / "data.jsonl", 0
    columns = len(grid.names)
    surveys = [
        _Survey(name, _VALUES_OF_OTHER_COLUMNS // (4 if place in (0, columns - 1) else columns))
        for place, name in enumerate(grid.names)
    ]
    with path.open("w") as file:
        for line, cells in grid.rows():
            file.write(json.dumps([line, cells]) + "\n")
            count += 1
            for survey, cell in zip(surveys, cells, strict=True):
                survey.add(cell, line)
    if not count:
        raise BadData(
            f"'{filename}' has a header, but no rows.",
            "Is it the right file? If that row is a sample, set table.header to none in the spec.",
        )
    proven = {survey.decimals[0] for survey in surveys if len(survey.decimals) == 1}
    usual = proven.pop() if len(proven) == 1 else None
    summary = DataSummary(
        kind="table",
        samples=count,
        arrays=(),
        size_bytes=path.stat().st_size,
        columns=tuple(survey.column(usual, grid.usual_decimal) for survey in surveys),
        notes=grid.notes,
        table_reading=grid.reading,
    )
    return Inspected[DataSummary](entry=path.name, files={path.name: path}, summary=summary)


class _Survey:
    def __init__(self, name: str, most_values: int) -> None:
        self._name = name
        is_label = plain_name(name) in LABEL_COLUMNS
        self._most_values = MOST_LABELS if is_label else most_values
        self._values: set[str] | None = set()
        self._doubtful: str | None = None
        self._has_comma, self._empty = False, 0
        self._not_a_number: str | None = None
        self.decimals: tuple[Decimal, ...] = get_args(Decimal)

    def add(self, cell: str, line: int) -> None:
        self._empty += not cell
        if self._values is not None and cell:
            self._values.add(cell)
            if len(self._values) > self._most_values or len(cell) > _LONGEST_LABEL:
                self._values = None
        if not self.decimals or (cell.isascii() and cell.isdigit()):
            return
        numbers = {mark: x for mark in self.decimals if (x := number_in(cell, mark)) is not None}
        self.decimals = tuple(numbers)
        if not numbers:
            self._not_a_number = f"line {line} has '{cell:.40}'"
        elif len({x for x in numbers.values() if not math.isnan(x)}) > 1:
            self._doubtful = self._doubtful or f"'{cell}' at line {line}"
            self._has_comma |= "," in cell

    def column(self, proven: Decimal | None, suggested: Decimal | None) -> Column:
        """`proven` is the mark of the table's other columns, and `suggested` that of its form."""
        usual = proven or (None if self._has_comma else suggested)
        return Column(
            name=self._name,
            decimals=tuple(sorted(self.decimals, key=lambda mark: mark != (usual or "point"))),
            doubtful=self._doubtful if len(self.decimals) > 1 and not usual else None,
            not_a_number=self._not_a_number,
            empty=self._empty,
            values=None if self._values is None else tuple(sorted(self._values)),
        )
