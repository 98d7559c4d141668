"""Gather samples, however they are held, into columns with one value for each sample."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np

from quantbench.errors import BadData, QuantbenchError
from quantbench.text import listed
from quantbench_cli.python_api.values import as_array, content_of, is_a, is_array, plain, size_of
from quantbench_workers.process import progress

Key = str | int  # a name, or a place in a tuple
Batch = Mapping[Key, Any]

MOST_SAMPLES = 10_000  # of a stream, which may never end
MOST_BYTES = 2 * 2**30
_REPEATS_TO_TELL = 0.1  # the share of a stream, at its end, with no new sample
_ROWS_AT_ONCE = 32
_TORCH_DATA = "torch.utils.data"


@dataclass
class Columns:
    values: Mapping[Key, Sequence[Any]]
    class_names: Mapping[Key, Sequence[str]] = field(default_factory=dict)  # of those with numbers
    notes: list[str] = field(default_factory=list)


def gathered(data: Any, name: str) -> Columns:
    """It reads the data once, so a shuffled loader's inputs stay with their labels."""
    try:
        found = _gathered(data, name)
    except (QuantbenchError, MemoryError):
        raise
    except Exception as error:  # a data set's own code may raise anything
        raise BadData(
            f"Reading '{name}' raised {error!r:.300}.", "Check that a loop over it works."
        ) from error
    if not any(map(len, found.values.values())):
        raise BadData(f"'{name}' holds no samples.", "If it is a generator, it may be used up.")
    return found


def _gathered(data: Any, name: str) -> Columns:
    if is_a(data, "datasets", "DatasetDict") or is_a(data, "datasets", "IterableDatasetDict"):
        raise BadData(
            f"'{name}' is a data set with the splits {listed(list(map(str, data)))}.",
            f"Give one of them, such as {name}['{list(data)[-1]}'].",
        )
    if is_a(data, "datasets", "Dataset") or is_a(data, "datasets", "IterableDataset"):
        return _of_a_dataset(data, name)
    if _is_one_batch(data):
        whole = _even(_fields(data), name)
        return Columns({key: _whole_column(each) for key, each in whole.items()})
    if is_a(data, _TORCH_DATA, "DataLoader") and data.batch_sampler is not None:
        return _joined(map(_fields, data), name, MOST_SAMPLES)
    if is_a(data, _TORCH_DATA, "Dataset") and not is_a(data, _TORCH_DATA, "IterableDataset"):
        order = np.random.default_rng(0).permutation(len(data))  # since it may be sorted by class
        return _joined((_alone(_fields(data[int(x)])) for x in order), name, MOST_SAMPLES)
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        most = len(data) * MOST_SAMPLES if isinstance(data, list) else MOST_SAMPLES
        return _joined(map(_as_batch, data), name, most)
    raise BadData(
        f"'{name}' is a {type(data).__name__}, which holds no samples.",
        "Give a path, a dict of arrays, a data frame, a data set or a DataLoader.",
    )


def _of_a_dataset(data: Any, name: str) -> Columns:
    library, features = sys.modules["datasets"], data.features or {}
    if getattr(data, "format", {}).get("type") != "custom":  # a transform needs them decoded
        for column, feature in features.items():
            if isinstance(feature, library.Image | library.Audio):
                data = data.with_format(None).cast_column(column, type(feature)(decode=False))
    most = len(data) if isinstance(data, Sized) else MOST_SAMPLES
    found = _joined(map(_fields, data.iter(_ROWS_AT_ONCE)), name, most)
    inner = {column: getattr(each, "feature", each) for column, each in features.items()}
    found.class_names = {x: y.names for x, y in inner.items() if isinstance(y, library.ClassLabel)}
    return found


def _joined(batches: Iterator[Batch], name: str, most: int) -> Columns:
    values, count, size = defaultdict[Key, list[Any]](list), 0, 0
    for fields in batches:
        batch = _even(fields, name)
        if values and batch.keys() != values.keys():
            raise BadData(
                f"After {count} samples, '{name}' gives {_named(batch)}, and no longer "
                f"{_named(values)}.",
                "Give every batch the same parts.",
            )
        for row in zip(*map(as_array, batch.values()), strict=True):
            if count >= most or size >= MOST_BYTES:
                return _cut_short(values, name, count)
            for key, value in zip(batch, map(plain, row), strict=True):
                values[key].append(value)
                size += size_of(value)
            count += 1
        progress.report("Reading samples", count)
    return Columns(values)


def _cut_short(values: Mapping[Key, list[Any]], name: str, count: int) -> Columns:
    """A stream that goes round would narrow every interval, and score samples that calibrate."""
    firsts: dict[int, int] = {}
    for number, row in enumerate(zip(*values.values(), strict=True)):
        firsts.setdefault(hash(tuple(map(content_of, row))), number)
    if (new := max(firsts.values()) + 1) < count * (1 - _REPEATS_TO_TELL):
        note = f"'{name}' repeats itself after {new:,} samples, so only those were read."
        return Columns({key: each[:new] for key, each in values.items()}, notes=[note])
    note = (
        f"Only {count:,} samples of '{name}' were read, since the limit is {MOST_SAMPLES:,} "
        f"samples or {MOST_BYTES // 2**30} GiB. If it is sorted by class, shuffle it. A file or a "
        "folder is read in full."
    )
    return Columns(values, notes=[note])


def _is_one_batch(data: Any) -> bool:
    if isinstance(data, list):  # as a DataLoader gives inputs and labels
        are_arrays = all(map(is_array, data)) and len({each.shape[:1] for each in data}) == 1
        return are_arrays and len({each.ndim for each in data}) > 1
    is_column = is_array(data) or is_a(data, "pandas", "Series")
    return is_column or isinstance(data, tuple) or _by_name(data) is not None


def _fields(item: Any) -> Batch:
    """The parts of a batch or a sample."""
    if (named := _by_name(item)) is not None:
        return named
    if not isinstance(item, list | tuple) or all(isinstance(x, str) for x in item):
        return {0: item}
    first, *rest = item
    if (named := _by_name(first)) is not None:  # the inputs by name, and then the labels
        return {**named, **dict(enumerate(rest))}
    is_nested = isinstance(first, list | tuple) and rest and all(map(is_array, [*first, *rest]))
    if is_nested and len({each.shape[:1] for each in (*first, *rest)}) == 1:
        return dict(enumerate([*first, *rest]))
    return dict(enumerate(item))


def _by_name(item: Any) -> dict[Key, Any] | None:
    if is_a(item, "pandas", "DataFrame"):
        if twice := item.columns[item.columns.duplicated()].tolist():
            raise BadData(f"The data frame has two columns named '{twice[0]}'.", "Rename one.")
        item = item.astype(object).where(item.notna(), None).to_dict("list")
    elif is_a(item, "pyarrow", "Table"):
        item = item.to_pydict()
    return {str(key): each for key, each in item.items()} if isinstance(item, Mapping) else None


def _as_batch(item: Any) -> Batch:
    """A stream's item is one sample if it is one row, or any part is one number, text or image."""
    if isinstance(item, list) and all(isinstance(each, Number) for each in item):
        return {0: [item]}
    fields = _fields(item)
    telling = plain(fields["input_ids"]) if "input_ids" in fields else item
    is_row = is_array(telling) and telling.ndim == 1
    return fields if not is_row and all(map(_is_column, fields.values())) else _alone(fields)


def _alone(sample: Batch) -> Batch:
    return {key: [value] for key, value in sample.items()}


def _is_column(value: Any) -> bool:
    is_sized = isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)
    return is_sized and getattr(value, "ndim", 1) > 0


def _even(fields: Batch, name: str) -> Batch:
    """Without what is no column, such as a batch's own metadata."""
    batch = {key: each for key, each in fields.items() if _is_column(each)}
    if len(set(map(len, batch.values()))) > 1:
        lengths = ", ".join(f"{len(each)} in {key!r}" for key, each in batch.items())
        raise BadData(
            f"The parts of '{name}' hold different numbers of samples: {lengths}.",
            "The first axis of each must count the samples.",
        )
    return batch


def _whole_column(column: Any) -> Any:
    if is_array(column) and (array := as_array(column)).dtype.kind in "biuf":
        return array
    return list(map(plain, column))


def _named(batch: Batch) -> str:
    return listed(list(map(str, batch)))
