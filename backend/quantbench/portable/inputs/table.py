"""Rows of a table as a model's input: a CSV file, a JSON object, or the values in order."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from quantbench.portable.inputs.numbers import number_in
from quantbench.portable.types import Settings, Tensors


def read(folder: Path, settings: Settings, given: Sequence[str]) -> Iterator[Tensors]:
    columns = [name for each in settings["inputs"].values() for name in each["columns"]]
    if given[0].lower().endswith((".csv", ".tsv")):
        for path in given:
            yield from _rows_of(Path(path), settings)
    elif given[0].lstrip().startswith("{"):
        yield from (_sample(json.loads(each), settings, {}) for each in given)
    elif len(cells := given if len(given) > 1 else given[0].split(",")) == len(columns):
        yield _sample(dict(zip(columns, cells, strict=True)), settings, {})
    else:
        raise ValueError(f"Give a CSV file, a JSON object, or a value for each of {columns}.")


def _rows_of(path: Path, settings: Settings) -> Iterator[Tensors]:
    with path.open(encoding=settings["encoding"], newline="") as file:
        rows = csv.DictReader(file, restval="", delimiter=settings["delimiter"])
        try:
            for row in rows:
                if any(str(cell).strip() for cell in row.values()):
                    yield _sample(row, settings, settings["decimals"])
        except ValueError as error:
            raise ValueError(
                f"{path}, line {rows.line_num}: {error} Write it like the scored data: a header, "
                f"then full rows, in {settings['encoding']} and split by {settings['delimiter']!r}."
            ) from error
    if rows.line_num < 2:
        raise ValueError(f"{path} has no rows.")


def _sample(row: Mapping[str, object], settings: Settings, decimals: Settings) -> Tensors:
    cells = {str(name).strip(): str(value).strip() for name, value in row.items()}

    def value(column: str) -> str | float:
        if column not in cells:
            raise ValueError(f"There is no column '{column}'. There are {list(cells)}.")
        if column not in settings["decimals"]:  # the model takes it as text
            return cells[column]
        number = number_in(cells[column], decimals.get(column, "point"))
        if number is None or not np.isfinite(number):  # a run scores no such row either
            raise ValueError(f"'{cells[column]}' in the column '{column}' is not a number.")
        return number

    return {
        name: np.array([value(column) for column in each["columns"]]).reshape(each["shape"])
        for name, each in settings["inputs"].items()
    }
