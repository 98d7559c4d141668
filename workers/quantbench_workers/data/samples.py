"""Samples as a stream of model inputs that can be read again and again."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from quantbench.errors import BadData
from quantbench.inputs.compatibility import InputBinding, binding
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.task import BY_SPEC, TaskSpec, infer_task
from quantbench.schema.assets import LABELS, DataSummary, ModelSummary, TensorInfo
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Array, Tensors, is_finite
from quantbench_workers.data.examples.base import Example, Row
from quantbench_workers.data.sources import Source

_LARGE_BATCH_BYTES = 2**26
_SAMPLES_TO_FIND_A_SIZE = 63


@dataclass(frozen=True)
class Batch:
    feeds: Tensors
    labels: Array | None
    size: int
    filled_to: int | None  # the fixed batch size, if further rows follow that only fill it up
    rows: tuple[int, ...] = ()  # their samples' numbers in the data set
    examples: tuple[Example[Any], ...] = ()  # for each row, if the task is a decoded one


@dataclass(frozen=True)
class Samples:
    """Some or all rows of a data set. Rows that hold NaN or infinity are left out."""

    source: Source
    chosen: Array  # one boolean for each row

    @classmethod
    def all_of(cls, source: Source) -> Self:
        return cls(source, np.ones(source.plan.data.samples, bool))

    @classmethod
    def of(cls, path: Path, model: ModelSummary, data: DataSummary) -> Self:
        """For arrays that need no settings to be read."""
        return cls.all_of(Source(path, model, DatasetPlan(data, task_spec=infer_task(model, data))))

    @property
    def model(self) -> ModelSummary:
        return self.source.model

    @property
    def data(self) -> DataSummary:
        return self.source.plan.data

    @cached_property
    def task_spec(self) -> TaskSpec:
        """Only the labels themselves tell one-hot from multi-label. It reads all of them."""
        spec = self.source.plan.task_spec
        if spec.task == "multilabel" and self._labelled and spec.outputs[0].why != BY_SPEC:
            rows = self.source.rows([LABELS], np.ones_like(self.chosen))
            labels, axis = (np.asarray(row.arrays[LABELS]) for row in rows), spec.outputs[0].axis
            if axis and all(_is_one_hot(each, axis) for each in labels):
                return spec.as_single_label()
        return spec

    @cached_property
    def binding(self) -> InputBinding:
        return binding(self.model, self.data, self.source.plan.batch_axes)

    @property
    def are_text(self) -> bool:
        """Whether they are a language model's windows."""
        return self.source.plan.task_spec.metric == "perplexity"

    @property
    def count(self) -> int:
        return int(self.chosen.sum())

    @cached_property
    def rows(self) -> int:
        """That the model is fed, at most. A text may take several."""
        plan = self.source.plan
        return sum(1 for _ in self._rows()) if plan.decoding and plan.table else self.count

    @property
    def calls(self) -> int:
        """How many batches `batches` yields, at most."""
        return math.ceil(self.rows / self.binding.natural_batch)

    def split(self, count: int, seed: int, *, by_group: bool = True) -> tuple[Self, Self]:
        """Give `count` rows and the rest. At random, because files are often sorted by class."""
        picked, rng = np.zeros_like(self.chosen), np.random.default_rng(seed)
        rows = rng.permutation(np.flatnonzero(self.chosen))
        if by_group and (groups := self.source.groups) is not None:
            rows = rows[np.argsort(rng.permutation(len(groups))[groups[rows]], kind="stable")]
        picked[rows[:count]] = True
        return replace(self, chosen=picked), replace(self, chosen=self.chosen & ~picked)

    def fed_to(self, inputs: Sequence[TensorInfo]) -> Self:
        """For a file whose inputs have other widths than the model's."""
        dtypes = {each.name: each.dtype for each in inputs}
        own = (
            x.model_copy(update={"dtype": dtypes.get(x.name, x.dtype)}) for x in self.model.inputs
        )
        model = self.model.model_copy(update={"inputs": tuple(own)})
        return replace(self, source=replace(self.source, model=model))

    def at_most(self, count: int, seed: int = 0) -> Self:
        return self.split(count, seed, by_group=False)[0]

    def for_trials(self) -> Self:
        """For a search that runs them many times over, and so wants short ones."""
        return self

    def batches(self) -> Iterator[Batch]:
        """Yield every row once, in the smallest batch that the model takes."""
        how, rows = self.binding, self._rows()
        while group := list(islice(rows, how.natural_batch)):
            filled = list(islice(cycle(group), how.natural_batch))
            labels = np.stack([row.arrays[LABELS] for row in group]) if self._labelled else None
            feeds, numbers = (
                self._join([row.arrays for row in filled], how),
                (x.number for x in group),
            )
            yield Batch(
                feeds,
                labels,
                len(group),
                len(filled) if len(group) < len(filled) else None,
                tuple(numbers),
                tuple(row.example for row in group if row.example),
            )

    def shown(self, numbers: Collection[int]) -> dict[int, Sample]:
        """These rows, as a person would recognise them."""
        return {row.number: row.shown() for row in self.numbered(numbers)}

    def numbered(self, numbers: Collection[int]) -> Iterator[Row]:
        """These rows, even if they hold NaN."""
        chosen = np.isin(np.arange(len(self.chosen)), list(numbers))
        if (groups := self.source.groups) is not None:
            chosen = np.isin(groups, groups[chosen])
        return (row for row in self.source.rows(self._names, chosen) if row.number in numbers)

    def fingerprints(self) -> Iterator[bytes]:
        """Equal for samples that feed the model alike."""
        how, digests = self.binding, dict[int, bytes]()
        for row in self._rows():
            feeds = self._join([row.arrays], how).values()
            content = (
                str(x.tolist()).encode() if x.dtype == object else x.tobytes() for x in feeds
            )
            so_far = digests.get(row.number, b"")
            digests[row.number] = hashlib.sha256(so_far + b"".join(content)).digest()[:12]
        return iter(digests.values())

    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.fingerprints())).hexdigest()[:16]

    def for_timing(
        self, batch_size: int, axes: Mapping[str, int] | None = None, most: int = 4
    ) -> list[Tensors]:
        """Give a few full batches. Rows and swept axes are cut or repeated to fit."""
        how, rows, batches = self.binding, cycle(self._of_one_size()), list[Tensors]()
        while len(batches) < min(most, max(self.count // batch_size, 1)):
            feeds = self._join(list(islice(rows, batch_size)), how)
            batches.append(
                {x.name: _resized(feeds[x.name], x, axes or {}) for x in self.model.inputs}
            )
            if sum(array.nbytes for array in batches[0].values()) > _LARGE_BATCH_BYTES:
                break
        return batches

    @property
    def _labelled(self) -> bool:
        is_there = any(array.name == LABELS for array in self.data.arrays)
        is_usable = (
            self.data.label_range is not None or self.source.plan.task_spec.task == "regression"
        )
        return is_there and is_usable and LABELS not in self.binding.arrays.values()

    @property
    def _names(self) -> list[str]:
        return [*self.binding.arrays.values(), *([LABELS] if self._labelled else [])]

    def _of_one_size(self) -> Iterator[Tensors]:
        """Where samples differ in size, all are cut or repeated to the size of a middling one."""
        inputs = list(self.binding.arrays.values())
        rows = ({name: row.arrays[name] for name in inputs} for row in self._rows())
        if not any(None in (array.shape or ()) for array in self.data.arrays):
            yield from rows
            return
        some = self.at_most(_SAMPLES_TO_FIND_A_SIZE)._rows()
        shapes = [{name: row.arrays[name].shape for name in inputs} for row in some]
        middling = sorted(shapes, key=lambda each: sum(map(math.prod, each.values())))[
            len(shapes) // 2
        ]
        for row in rows:
            # A whole number among the inputs may be the sample's length, which a cut would break.
            has_count = any(not x.ndim and x.dtype.kind in "iu" for x in row.values())
            if not (has_count and any(np.greater(row[x].shape, middling[x]).any() for x in row)):
                yield {x: _fitted(row[x], dict(enumerate(middling[x]))) for x in row}

    def _rows(self) -> Iterator[Row]:
        inputs, usable = self.binding.arrays.values(), 0
        for row in self.source.rows(self._names, self.chosen):
            if all(is_finite(row.arrays[name]) for name in inputs):
                usable += 1
                yield row
        if self.count and not usable:
            raise BadData("Every sample holds NaN or infinity.", "Check your preprocessing.")

    def _join(self, rows: Sequence[Tensors], how: InputBinding) -> Tensors:
        feeds = {}
        for wanted in self.model.inputs:
            parts = [row[how.arrays[wanted.name]] for row in rows]
            axis = how.batch_axes[wanted.name]
            if wanted.name not in how.whole:
                array = np.stack(parts, axis) if axis is not None else np.stack(parts[:1])
            elif axis is None or len(parts) == 1:
                array = np.asarray(parts[0])
            else:
                array = np.concatenate(parts, axis)
            feeds[wanted.name] = _converted(array, wanted.dtype, wanted.name)
        return feeds


def _is_one_hot(labels: Array, class_axis: int) -> bool:
    axis = class_axis - 1 if 0 < class_axis <= labels.ndim else -1
    return bool(labels.ndim and labels.shape[axis] > 1 and (labels.sum(axis) == 1).all())


def _resized(array: Array, wanted: TensorInfo, sizes: Mapping[str, int]) -> Array:
    axes = enumerate(wanted.shape or ())
    return _fitted(
        array, {index: sizes[x] for index, x in axes if isinstance(x, str) and x in sizes}
    )


def _fitted(array: Array, sizes: Mapping[int, int]) -> Array:
    for axis, size in sizes.items():
        if array.shape[axis]:
            array = array.take(np.arange(size), axis=axis, mode="wrap")
        else:  # as an empty cache, which has nothing to repeat
            array = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    return array


def _converted(array: Array, dtype: str, name: str) -> Array:
    if dtype == "str":
        return array.astype(str).astype(object)
    if array.dtype.name == dtype:
        return array
    if dtype not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 - teaches numpy names such as "bfloat16", and is slow to load
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if np.isfinite(converted).all() if "float" in dtype else (converted == array).all():
        return converted
    raise BadData(
        f"'{name}' holds values that do not fit {dtype}, which the model takes.",
        f"Preprocess it as you do for the model, and save it as {dtype}.",
    )
