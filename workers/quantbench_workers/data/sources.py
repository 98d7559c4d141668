"""Each kind of stored data set, as rows of arrays. Pictures and text are converted on the way."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quantbench.extras import needing
from quantbench.inputs.labels import label_array
from quantbench.inputs.numbers import number_in
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.tables import TOKEN_INPUTS, TablePlan
from quantbench.schema.assets import LABELS, ModelSummary
from quantbench.schema.result import Sample
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.formats import npz
from quantbench_workers.data.formats.pack import Pack

_LONGEST_TEXT_SHOWN = 300


class Row(NamedTuple):
    number: int
    arrays: Tensors
    shown: Callable[[], Sample]


@dataclass(frozen=True)
class Source:
    path: Path
    model: ModelSummary
    plan: DatasetPlan
    tokenizer: Path | None = None

    def rows(self, names: list[str], chosen: Array) -> Iterator[Row]:
        """Of the rows marked in `chosen`, at least the named arrays."""
        numbers = np.flatnonzero(chosen).tolist()
        chosen = chosen[: max(numbers, default=-1) + 1]
        if self.plan.table:
            return self._of_table(self.plan.table, numbers, chosen)
        if self.plan.data.kind == "arrays":
            return self._of_arrays(names, numbers, chosen)
        return self._of_pack(numbers)

    @cached_property
    def _stored_labels(self) -> str:
        """The name that the labels have in the file."""
        found = label_array(self.model, self.plan.data)
        return found.name if found else LABELS

    def _of_arrays(self, names: list[str], numbers: list[int], chosen: Array) -> Iterator[Row]:
        stored = [self._stored_labels if name == LABELS else name for name in names]
        columns = [chain.from_iterable(npz.chunks(self.path, x)) for x in stored]
        rows = compress(islice(zip(*columns, strict=True), len(chosen)), chosen)
        for number, values in zip(numbers, rows, strict=False):
            arrays = dict(zip(names, values, strict=True))
            if LABELS in arrays and self.plan.label_numbers:
                arrays[LABELS] = np.vectorize(self._number_of)(
                    np.asarray(arrays[LABELS]).astype(str)
                )
            yield Row(number, arrays, partial(Sample, name=f"row {number}"))

    def _of_pack(self, numbers: list[int]) -> Iterator[Row]:
        with Pack(self.path) as pack:
            for number in numbers:
                (name, label), content = pack.entries[number], pack.read(number)
                shown: Callable[[], Sample] = partial(Sample, name=name, label=label)
                if plan := self.plan.pictures:
                    from quantbench_workers.data.formats import (
                        pictures,  # only then is Pillow loaded
                    )

                    picture = pictures.framed(content, plan)
                    arrays = {plan.input.name: pictures.as_input(picture, plan)}
                    shown = partial(_with_picture, shown, partial(pictures.thumbnail, picture))
                else:
                    stream = io.BytesIO(content)
                    arrays = {str(key): np.load(stream) for key in np.load(stream)}
                    if self._stored_labels in arrays:
                        arrays[LABELS] = arrays[self._stored_labels]
                if self.plan.label_numbers:
                    arrays[LABELS] = self._number_of(label)
                yield Row(number, arrays, shown)

    def _of_table(self, plan: TablePlan, numbers: list[int], chosen: Array) -> Iterator[Row]:
        convert = self._tokenizing(plan) if plan.text else partial(_features, plan)
        with self.path.open() as file:
            for number, record in zip(numbers, compress(file, chosen), strict=False):
                line, cells = json.loads(record)
                arrays, label = convert(cells), None if plan.label is None else cells[plan.label]
                if self.plan.label_numbers:
                    arrays[LABELS] = self._number_of(label)
                elif plan.label in plan.decimals:
                    arrays[LABELS] = np.array(number_in(label or "", plan.decimals[plan.label]))
                used = plan.text or chain.from_iterable(plan.features)
                text = " | ".join(cells[place] for place in used)[:_LONGEST_TEXT_SHOWN]
                yield Row(
                    number, arrays, partial(Sample, name=f"line {line}", text=text, label=label)
                )

    def _tokenizing(self, plan: TablePlan) -> Callable[[list[str]], Tensors]:
        with needing("hub", "Text"):
            from tokenizers import Tokenizer
        assert self.model.tokenizing is not None
        tokenizer: Any = Tokenizer.from_file(str(self.tokenizer))
        tokenizer.enable_truncation(plan.max_length)
        tokenizer.no_padding()
        if plan.padded:
            tokenizer.enable_padding(pad_id=self.model.tokenizing.pad_id, length=plan.max_length)

        def convert(cells: list[str]) -> Tensors:
            tokens = tokenizer.encode(*(cells[place] for place in plan.text))
            parts = tokens.ids, tokens.attention_mask, tokens.type_ids
            return {
                name: np.array(x, np.int64) for name, x in zip(TOKEN_INPUTS, parts, strict=True)
            }

        return convert

    def _number_of(self, label: str | None) -> Array:
        """-1, or for a quantity NaN, if the label does not count."""
        unknown = np.nan if self.plan.data.label_range is None else -1
        return np.array(self.plan.label_numbers.get(label or "", unknown))


def _features(plan: TablePlan, cells: list[str]) -> Tensors:
    return {
        array.name: np.array(
            [
                cells[x] if array.dtype == "str" else number_in(cells[x], plan.decimals[x])
                for x in places
            ]
        ).reshape([axis for axis in array.shape or () if isinstance(axis, int)])
        for array, places in zip(plan.arrays, plan.features, strict=True)
    }


def _with_picture(shown: Callable[[], Sample], draw: Callable[[], str]) -> Sample:
    return shown().model_copy(update={"picture": draw()})
