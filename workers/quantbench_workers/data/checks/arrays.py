"""Check arrays whose first axis counts samples, and keep them as one .npz."""

import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from quantbench.errors import BadData
from quantbench.files.archives import ZIP_ERRORS, Files, members, open_zip
from quantbench.inputs.labels import named_like_labels
from quantbench.schema.assets import LABELS, DataSummary, Inspected, LabelArray, TensorInfo
from quantbench_workers.arrays import Array, is_finite
from quantbench_workers.data.formats import npz
from quantbench_workers.data.formats.pack import MOST_LABELS, new_member

SAVE = "Save the samples with numpy.savez('data.npz', INPUT_NAME=samples, labels=labels)."
_ROWS_AT_ONCE = 64


def inspect_npz(path: Path, filename: str, *, by_name: bool = True) -> Inspected[DataSummary]:
    """Unless `by_name`, a lone array feeds a model's lone input, whatever it is called."""
    with refusing_damage(filename):
        headers = _read_headers(path, filename)
        samples = _count_samples(headers, filename)
        labels = _as_labels(path, LABELS, headers) if LABELS in headers else LabelArray(name="")
        stand_ins = named_like_labels(headers)
        summary = DataSummary(
            samples=samples,
            arrays=tuple(
                TensorInfo(name=name, dtype=dtype_name(each.dtype), shape=each.shape)
                for name, each in headers.items()
            ),
            label_range=labels.label_range,
            label_names=labels.label_names,
            label_arrays=tuple(_as_labels(path, name, headers) for name in stand_ins),
            size_bytes=path.stat().st_size,
            unnamed=not by_name and len(headers.keys() - {LABELS, *stand_ins[:1]}) == 1,
            never_finite=tuple(x for x in headers if not _has_a_finite_row(path, x)) or None,
        )
    return Inspected[DataSummary](entry="data.npz", files={"data.npz": path}, summary=summary)


def inspect_npy(files: Files, filename: str, scratch: Path) -> Inspected[DataSummary]:
    """Each file is one array, named by its stem."""
    with zipfile.ZipFile(scratch / "data.npz", "w") as archive:
        for name, path in files.items():
            with path.open("rb") as source, new_member(archive, f"{Path(name).stem}.npy") as copy:
                shutil.copyfileobj(source, copy)
    return inspect_npz(scratch / "data.npz", filename, by_name=False)


def inspect_safetensors(path: Path, filename: str, scratch: Path) -> Inspected[DataSummary]:
    with (
        refusing_damage(filename),
        open_safetensors(path) as tensors,
        zipfile.ZipFile(scratch / "data.npz", "w") as archive,
    ):
        for name in tensors.keys():  # noqa: SIM118 - it is no mapping
            tensor = tensors.get_slice(name)
            shape = tuple(tensor.get_shape())
            _check_shape(name, shape, filename)
            is_empty = 0 in shape  # and so cannot be sliced
            dtype = (tensors.get_tensor(name) if is_empty else tensor[:1]).dtype
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            with new_member(archive, f"{name}.npy") as copy:
                npy.write_array_header_2_0(copy, header)
                for start in range(0, 0 if is_empty else shape[0], _ROWS_AT_ONCE):
                    copy.write(tensor[start : min(start + _ROWS_AT_ONCE, shape[0])].tobytes())
    return inspect_npz(scratch / "data.npz", filename)


@contextmanager
def open_safetensors(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as tensors:
            yield tensors
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two, for bfloat16
        raise ValueError(error) from error


@contextmanager
def refusing_damage(filename: str) -> Iterator[None]:
    try:
        yield
    except (*ZIP_ERRORS, ValueError) as error:
        raise BadData(f"'{filename}' is damaged: {error}.", "Save or copy it again.") from error


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "str" if dtype.kind in "US" else dtype.name


def whole_range(chunks: Iterable[Array]) -> tuple[int, int] | None:
    lows, highs = [], []
    for labels in chunks:
        if labels.dtype.kind in "US" or not np.isfinite(labels).all():
            return None
        if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
            return None
        if labels.size:
            lows.append(int(labels.min()))
            highs.append(int(labels.max()))
    return (min(lows), max(highs)) if lows else None


def _has_a_finite_row(path: Path, name: str) -> bool:
    return any(is_finite(row) for rows in npz.chunks(path, name) for row in rows)


def _as_labels(path: Path, name: str, headers: dict[str, npz.Header]) -> LabelArray:
    if headers[name].dtype.kind in "US":
        return LabelArray(name=name, label_names=_label_names(path, name))
    return LabelArray(name=name, label_range=whole_range(npz.chunks(path, name)))


def _label_names(path: Path, name: str) -> tuple[str, ...]:
    names: set[str] = set()
    for labels in npz.chunks(path, name):
        names.update(labels.astype(str).ravel().tolist())
        if len(names) > MOST_LABELS:
            return ()
    return tuple(sorted(names))


def _read_headers(path: Path, filename: str) -> dict[str, npz.Header]:
    headers = {}
    with open_zip(path, filename) as archive:
        for entry in members(archive):
            if not entry.filename.endswith(".npy"):
                continue
            name = entry.filename.removesuffix(".npy")
            with archive.open(entry) as stream:
                header = headers[name] = npz.read_header(stream)
                _check_array(name, header, filename)
                expected = stream.tell() + header.row_bytes * header.shape[0]
                while stream.read(2**20):  # reading to the end verifies the checksum
                    pass
                if stream.tell() < expected:
                    raise ValueError(f"'{name}' ends early")
    if not headers:
        raise BadData(f"'{filename}' holds no arrays.", SAVE)
    return headers


def _check_array(name: str, header: npz.Header, filename: str) -> None:
    if header.dtype.hasobject:
        raise BadData(
            f"'{name}' in '{filename}' holds pickled Python objects, which are never loaded.",
            "Save it as numbers, with every sample the same shape.",
        )
    if header.dtype.kind not in "biufUS":
        raise BadData(
            f"'{name}' in '{filename}' holds {header.dtype}.", "Save it as plain numbers."
        )
    _check_shape(name, header.shape if header.dtype.itemsize else (), filename)


def _check_shape(name: str, shape: tuple[int, ...], filename: str) -> None:
    if not shape or not shape[0]:  # a later axis may be empty, as a decoder's first cache is
        raise BadData(
            f"'{name}' in '{filename}' has shape {list(shape)}, so it holds no samples.",
            "The first axis of every array must count the samples.",
        )


def _count_samples(headers: dict[str, npz.Header], filename: str) -> int:
    if not any(header.row_bytes for header in headers.values()):
        raise BadData(f"Every array in '{filename}' is empty, so it holds no samples.", SAVE)
    counts = {name: header.shape[0] for name, header in headers.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
        raise BadData(
            f"The arrays in '{filename}' differ in their number of samples: {listed}.",
            "The first axis of every array must count the samples.",
        )
    return next(iter(counts.values()))
