"""Check samples that are a file each, or an ONNX test_data_set_N folder each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np

from quantbench.errors import BadData
from quantbench.files.archives import Files
from quantbench.inputs.labels import named_like_labels
from quantbench.schema.assets import LABELS, DataSummary, Inspected, LabelArray, TensorInfo
from quantbench.schema.options.preprocessing import TableFormat
from quantbench_workers.arrays import Array, Tensors, is_finite
from quantbench_workers.data.checks.arrays import (
    dtype_name,
    open_safetensors,
    refusing_damage,
    whole_range,
)
from quantbench_workers.data.checks.labels import Labelling, labels_for
from quantbench_workers.data.formats.pack import Entry, PackWriter

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
TEST_INPUT = re.compile(r"(?:(.*test_data_set_\d+)/)?input_\d+\.pb")


def in_natural_order(names: Iterable[str]) -> list[str]:
    """With 2 before 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def inspect_sample_files(
    names: list[str], files: Files, scratch: Path, asked: TableFormat
) -> Inspected[DataSummary]:
    labelling = labels_for(names, files, asked)
    labels = labelling.labels
    samples = ((Entry(x, labels[x]), _arrays_in(files[x], x)) for x in in_natural_order(names))
    return _packed(samples, labelling, scratch, unnamed=names[0].lower().endswith(".npy"))


def inspect_test_sets(names: list[str], files: Files, scratch: Path) -> Inspected[DataSummary]:
    sets = groupby(in_natural_order(names), lambda name: str(PurePosixPath(name).parent))
    samples = (
        (Entry(folder, None), dict(_tensor_in(files[name], name) for name in inputs))
        for folder, inputs in sets
    )
    return _packed(samples, Labelling({}), scratch, unnamed=True)


def _arrays_in(path: Path, name: str) -> Tensors:
    with refusing_damage(name):
        if name.lower().endswith(".safetensors"):
            with open_safetensors(path) as tensors:
                return {key: tensors.get_tensor(key) for key in tensors.keys()}  # noqa: SIM118
        loaded = np.load(path, allow_pickle=False)
        return {"input": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _tensor_in(path: Path, name: str) -> tuple[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    with refusing_damage(name):
        try:
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if tensor.data_location == tensor.EXTERNAL:
                raise ValueError("its values are in another file")
            array = onnx.numpy_helper.to_array(tensor)
        except (DecodeError, TypeError, KeyError) as error:
            raise ValueError("it is no ONNX tensor") from error
    return tensor.name or Path(name).stem, array.astype(str) if array.dtype == object else array


def _packed(
    samples: Iterator[tuple[Entry, Tensors]], labelling: Labelling, scratch: Path, *, unnamed: bool
) -> Inspected[DataSummary]:
    pack, common = PackWriter(scratch), dict[str, TensorInfo]()
    ranges = defaultdict[str, list[tuple[int, int] | None]](list)
    finite = set[str]()
    for entry, arrays in samples:
        finite |= {name for name, array in arrays.items() if is_finite(array)}
        own = {
            name: TensorInfo(name=name, dtype=dtype_name(array.dtype), shape=array.shape)
            for name, array in arrays.items()
        }
        common = _in_common(common or own, own, entry.name)
        for name in (LABELS, *named_like_labels(arrays)):
            if name in arrays and arrays[name].size:
                ranges[name].append(whole_range([arrays[name]]))
        with pack.add(entry) as member:
            np.save(member, list(arrays))
            for array in arrays.values():
                np.save(member, array)
    never_finite = tuple(name for name in common if name not in finite)
    if any(entry.label for entry in pack.entries):
        common[LABELS] = TensorInfo(name=LABELS, dtype="int64", shape=())
    count = len(pack.entries)
    stand_ins = [] if unnamed else named_like_labels(common)  # what goes by order is all inputs
    return pack.finish(
        labelling.notes,
        table_reading=labelling.reading,
        label_arrays=[LabelArray(name=x, label_range=_spanning(ranges[x])) for x in stand_ins],
        kind="files",
        arrays=[x.model_copy(update={"shape": (count, *(x.shape or ()))}) for x in common.values()],
        label_range=_spanning(ranges[LABELS]),
        unnamed=unnamed,
        never_finite=never_finite or None,
    )


def _spanning(ranges: list[tuple[int, int] | None]) -> tuple[int, int] | None:
    return None if None in ranges else whole_range(map(np.array, ranges))


def _in_common(
    so_far: dict[str, TensorInfo], own: dict[str, TensorInfo], filename: str
) -> dict[str, TensorInfo]:
    """An axis whose size differs between samples becomes free."""
    ranks = [
        {name: len(array.shape or ()) for name, array in sample.items()} for sample in (so_far, own)
    ]
    if ranks[0] != ranks[1] or not own:
        mine, others = (
            ", ".join(f"'{array.name}' {array.describe_shape()}" for array in sample.values())
            or "nothing"
            for sample in (own, so_far)
        )
        raise BadData(
            f"'{filename}' holds {mine}, but the samples before it hold {others}.",
            "Give every sample the same arrays, with the same number of axes.",
        )
    common = {}
    for name, info in so_far.items():
        sizes = zip(info.shape or (), own[name].shape or (), strict=True)
        common[name] = info.model_copy(
            update={"shape": tuple(a if a == b else None for a, b in sizes)}
        )
    return common
