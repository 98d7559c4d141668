"""Check an .npz of samples, or a zip that holds one, and summarise it."""

import zipfile
from pathlib import Path

import numpy as np

from quantbench.errors import BadData
from quantbench.sources import LABELS, DataSummary, Inspected, TensorInfo
from quantbench_workers.archives import ZIP_ERRORS, members, unpack
from quantbench_workers.data import npz
from quantbench_workers.mistaken_files import is_zip, refuse_if_mistaken

_SAVE = "Save the samples with numpy.savez('data.npz', INPUT_NAME=samples, labels=labels)."


def inspect_data(path: Path, filename: str, scratch: Path) -> Inspected[DataSummary]:
    refuse_if_mistaken(path, filename, BadData, _SAVE)
    if not is_zip(path):
        raise BadData(f"'{filename}' is not an .npz file.", _SAVE)
    try:
        path = _unwrapped(path, filename, scratch)
        headers = _read_headers(path, filename)
        samples = _count_samples(headers, filename)
        label_range = _label_range(path) if LABELS in headers else None
    except (*ZIP_ERRORS, ValueError) as error:
        raise BadData(f"'{filename}' is damaged: {error}.", "Save or copy it again.") from error
    arrays = (
        TensorInfo(
            name=name,
            dtype="str" if header.dtype.kind in "US" else header.dtype.name,
            shape=header.shape,
        )
        for name, header in headers.items()
    )
    summary = DataSummary(
        samples=samples,
        arrays=tuple(arrays),
        label_range=label_range,
        size_bytes=path.stat().st_size,
    )
    return Inspected[DataSummary](entry="data.npz", files={"data.npz": path}, summary=summary)


def _unwrapped(path: Path, filename: str, scratch: Path) -> Path:
    with zipfile.ZipFile(path) as archive:
        names = [entry.filename for entry in members(archive, filename)]
    if len(names) == 1 and names[0].lower().endswith(".npz"):
        return unpack(path, filename, scratch, BadData)[0]
    return path


def _read_headers(path: Path, filename: str) -> dict[str, npz.Header]:
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for entry in members(archive, filename):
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
        raise BadData(f"'{filename}' holds no arrays.", _SAVE)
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
    if not header.shape or 0 in header.shape or not header.row_bytes:
        raise BadData(
            f"'{name}' in '{filename}' has shape {list(header.shape)}, so it holds no samples.",
            "The first axis of every array must count the samples.",
        )


def _count_samples(headers: dict[str, npz.Header], filename: str) -> int:
    counts = {name: header.shape[0] for name, header in headers.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
        raise BadData(
            f"The arrays in '{filename}' differ in their number of samples: {listed}.",
            "The first axis of every array must count the samples.",
        )
    return next(iter(counts.values()))


def _label_range(path: Path) -> tuple[int, int] | None:
    lows, highs = [], []
    for labels in npz.chunks(path, LABELS):
        if labels.dtype.kind in "US" or not np.isfinite(labels).all():
            return None
        if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
            return None
        lows.append(int(labels.min()))
        highs.append(int(labels.max()))
    return min(lows), max(highs)
