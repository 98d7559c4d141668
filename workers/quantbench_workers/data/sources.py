"""Each kind of stored data set, as rows of arrays, which are converted on the way."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from quantbench.inputs.decoding.answers import Answers
from quantbench.inputs.decoding.detection import Detection
from quantbench.inputs.decoding.entities import Entities
from quantbench.inputs.decoding.ranking import Ranking
from quantbench.inputs.decoding.segmentation import Segmentation
from quantbench.inputs.decoding.speech import Speech
from quantbench.inputs.labels import label_array
from quantbench.inputs.pictures import PicturePlan
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.tables import TablePlan
from quantbench.portable.inputs.numbers import number_in
from quantbench.portable.inputs.tokens import limit, token_inputs
from quantbench.portable.outputs.ctc import normalized
from quantbench.schema.assets import LABELS, ModelSummary
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.examples.answers import question_rows
from quantbench_workers.data.examples.base import Example, Line, Row
from quantbench_workers.data.examples.entities import sentence_of_arrays, sentence_rows
from quantbench_workers.data.examples.ranking import query_rows
from quantbench_workers.data.examples.speech import Clip
from quantbench_workers.data.formats import npz
from quantbench_workers.data.formats.pack import Pack
from quantbench_workers.data.formats.text import whole_tokenizer

_LONGEST_TEXT_SHOWN = 300


@dataclass(frozen=True)
class Source:
    """Pillow and the libraries for sound are loaded only for data that needs them."""

    path: Path
    model: ModelSummary
    plan: DatasetPlan
    tokenizer: Path | None = None

    def rows(self, names: list[str], chosen: Array) -> Iterator[Row]:
        """Of the samples marked in `chosen`, at least the named arrays."""
        numbers = np.flatnonzero(chosen).tolist()
        chosen = chosen[: max(numbers, default=-1) + 1]
        if self.plan.table:
            return self._of_table(self.plan.table, self._lines(numbers))
        if self.plan.data.kind == "arrays":
            return self._of_arrays(names, numbers, chosen)
        return self._of_pack(numbers)

    @cached_property
    def groups(self) -> Array | None:
        """For each sample, a number that it shares with those that are judged together with it."""
        if not isinstance(decoding := self.plan.decoding, Ranking):
            return None
        firsts: dict[str, int] = {}
        with self.path.open() as file:
            queries = (json.loads(record)[1][decoding.reading.text[0]] for record in file)
            return np.array([firsts.setdefault(query, len(firsts)) for query in queries])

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
            name = f"row {number}"
            yield Row(number, arrays, partial(Sample, name=name), self._example(name, arrays))

    def _of_pack(self, numbers: list[int]) -> Iterator[Row]:
        with Pack(self.path) as pack:
            for number in numbers:
                (name, label), content = pack.entries[number], pack.read(number)
                shown: Callable[[], Sample] = partial(Sample, name=name, label=label)
                if plan := self.plan.pictures:
                    arrays, shown, example = self._of_picture(plan, pack, number, content)
                elif self.plan.sound:
                    from quantbench_workers.data.formats import sound

                    arrays = sound.as_inputs(content, self.plan.sound)
                    example = self._example(name, arrays, label)
                else:
                    stream = io.BytesIO(content)
                    arrays = {str(key): np.load(stream) for key in np.load(stream)}
                    if self._stored_labels in arrays:
                        arrays[LABELS] = arrays[self._stored_labels]
                    example = self._example(name, arrays)
                if self.plan.label_numbers:
                    arrays[LABELS] = self._number_of(label)
                yield Row(number, arrays, example.labelled if example else shown, example)

    def _of_picture(
        self, plan: PicturePlan, pack: Pack, number: int, content: bytes
    ) -> tuple[Tensors, Callable[[], Sample], Example[Any] | None]:
        from quantbench_workers.data.examples import detection, segmentation
        from quantbench_workers.data.formats import pictures

        (name, label), frame = pack.entries[number], pictures.framed(content, plan)
        example: Example[Any] | None = None
        match self.plan.decoding:
            case Detection() as task:
                labels = detection.labelled_boxes(task, pack.annotation(number))
                example = detection.Photo(task, name, content, frame, labels)
            case Segmentation() as task:
                example = segmentation.scene_of_picture(task, name, frame, pack.annotation(number))

        def shown() -> Sample:
            return Sample(name=name, label=label, picture=pictures.thumbnail(frame.image))

        return pictures.as_inputs(frame.image, plan), shown, example

    def _example(self, name: str, arrays: Tensors, said: str | None = None) -> Example[Any] | None:
        labels = arrays.get(LABELS) if self.plan.has_labels else None
        match self.plan.decoding:
            case Speech() as task:
                return Clip(task, name, normalized(said) if said else None)
            case Entities() as task:
                return sentence_of_arrays(task, name, arrays, labels)
            case Segmentation() as task:
                from quantbench_workers.data.examples.segmentation import scene_of_arrays

                return scene_of_arrays(task, name, labels)
        return None

    def _lines(self, numbers: list[int]) -> Iterator[Line]:
        if (groups := self.groups) is not None:
            numbers = sorted(numbers, key=lambda number: groups[number])
        with self.path.open("rb") as file:
            for number in numbers:
                file.seek(self._line_starts[number])
                line, cells = json.loads(file.readline())
                yield Line(number, f"line {line}", cells)

    @cached_property
    def _line_starts(self) -> Array:
        with self.path.open("rb") as file:
            return np.cumsum(np.fromiter(chain([0], map(len, file)), np.int64))

    def _of_table(self, plan: TablePlan, lines: Iterator[Line]) -> Iterator[Row]:
        tokenizer = None
        if plan.text and self.tokenizer and self.model.tokenizing:
            tokenizer = whole_tokenizer(self.tokenizer)
            limit(tokenizer, plan.max_length, self.model.tokenizing.pad_id if plan.padded else None)
        match self.plan.decoding:
            case Entities() as task:
                return sentence_rows(task, lines, tokenizer)
            case Answers() as task:
                return question_rows(task, lines, tokenizer)
            case Ranking() as task:
                return query_rows(task, lines, tokenizer)
        return (self._of_line(plan, line, tokenizer) for line in lines)

    def _of_line(self, plan: TablePlan, line: Line, tokenizer: Any) -> Row:
        number, name, cells = line
        texts = [cells[place] for place in plan.text or chain.from_iterable(plan.features)]
        arrays = token_inputs(tokenizer.encode(*texts)) if plan.text else _features(plan, cells)
        label = None if plan.label is None else cells[plan.label]
        if self.plan.label_numbers:
            arrays[LABELS] = self._number_of(label)
        elif plan.label in plan.decimals:
            arrays[LABELS] = np.array(number_in(label or "", plan.decimals[plan.label]))
        text = " | ".join(texts)[:_LONGEST_TEXT_SHOWN]
        return Row(number, arrays, partial(Sample, name=name, text=text, label=label))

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
