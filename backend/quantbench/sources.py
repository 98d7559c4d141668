"""Models and data sets as the backend knows them: a manifest of files, and a checked summary."""

from pathlib import Path
from typing import Generic, Literal, Protocol, TypeVar

from quantbench.record import Record

LABELS = "labels"

Axis = int | str | None  # a size, the name of a free axis, or a free axis with no name


class Manifest(Record):
    """Files by relative path and SHA-256. `entry` is the one to open."""

    entry: str
    files: dict[str, str]


class TensorInfo(Record):
    name: str
    dtype: str  # as numpy names it, with "str" for text
    shape: tuple[Axis, ...] | None  # None when not even the rank is declared

    def describe_shape(self) -> str:
        if self.shape is None:
            return "any shape"
        return f"[{', '.join('?' if axis is None else str(axis) for axis in self.shape)}]"


class ModelSummary(Record):
    kind: Literal["onnx"] = "onnx"
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    opset: int
    operators: dict[str, int]
    parameters: int
    size_bytes: int


class DataSummary(Record):
    samples: int
    arrays: tuple[TensorInfo, ...]  # whole arrays: the first axis counts samples
    label_range: tuple[int, int] | None = None  # None unless the labels are whole numbers
    size_bytes: int


SummaryT = TypeVar("SummaryT", ModelSummary, DataSummary)


class Model(Record):
    name: str
    manifest: Manifest
    summary: ModelSummary


class Dataset(Record):
    name: str
    manifest: Manifest
    summary: DataSummary


class Inspected(Record, Generic[SummaryT]):
    """A file that has passed its check, with the files it consists of, not yet stored."""

    entry: str
    files: dict[str, Path]
    summary: SummaryT


class Inspector(Protocol):
    """Checks an upload, or raises BadInput. A zip is unpacked into the empty folder `scratch`."""

    def model(self, path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]: ...

    def data(self, path: Path, filename: str, scratch: Path) -> Inspected[DataSummary]: ...
