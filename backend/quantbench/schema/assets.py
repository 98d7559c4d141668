"""Models and data sets as the backend knows them: a manifest of files, and a checked summary."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import JsonValue

from quantbench.record import Open, Record, optional
from quantbench.schema.options.metrics import DecodedTask, Pooling
from quantbench.schema.options.preprocessing import ImageProcessor

LABELS = "labels"
TOKENIZER = "tokenizer.json"  # among a model's companions, like the next
TOKENIZER_CONFIG, CHAT_TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
CHAT = "chat.json"  # its chat template, and the special tokens that this names
PLAIN_TEXT = "text.txt"  # among a data set's companions: a text file, whole and in UTF-8
MAX_ENTRIES = 200_000  # files in a folder or an archive
PAST = "past_key_values"  # the names of a decoder's cache start with it

# Their values decide which rows they give, or in which order.
SELECTING = ("TopK", "NonMaxSuppression", "NonZero", "Compress", "Unique")

Task = Literal["classes", "regression", "embedding", "other"]
# The manifest's entry is an ONNX file, except for a diffusers pipeline and for a GGUF file.
ModelKind = Literal["onnx", "transformers", "diffusers", "gguf"]
Decimal = Literal["point", "comma"]
Axis = int | str | None  # a size, the name of a free axis, or a free axis with no name


class Manifest(Record):
    """Files by relative path and SHA-256. `entry` is the one to open."""

    entry: str
    files: dict[str, str]
    companions: dict[str, str] = {}  # not needed to open it: a tokenizer, an export's source


class TensorInfo(Record):
    name: str
    dtype: str  # as numpy names it, with "str" for text
    shape: tuple[Axis, ...] | None  # None when not even the rank is declared

    def describe_shape(self) -> str:
        if self.shape is None:
            return "any shape"
        return f"[{', '.join('?' if axis is None else str(axis) for axis in self.shape)}]"


class Tokenizing(Record):
    max_length: int
    pad_id: int
    special_ids: tuple[int, ...] = ()  # tokens that stand for no text


class Listening(Record):
    """A model's feature extractor."""

    rate: int
    normalize: bool = False
    blank: int | None = None  # of a CTC model
    spectrogram: dict[str, JsonValue] | None = None  # its settings, unless it passes the wave on


class Decoder(Record):
    """A language model that keeps a cache of keys and values. None where its files do not say."""

    vocabulary: int | None
    context: int | None = None  # the most tokens that it takes
    heads: int | None = None  # of the cache, like `head_size`
    head_size: int | None = None
    weights: int | None = None  # where the file's count of `parameters` would mislead
    has_chat_template: bool = False
    bytes_by_type: dict[str, int] = {}  # of a GGUF file's tensors
    vocabulary_digest: str | None = None  # equal where the first tokens have the same numbers
    end_tokens: tuple[int, ...] = ()  # with which it ends a text


class Origin(Record):
    """Where on the Hugging Face hub a model came from."""

    repository: str
    revision: str  # the commit


class ModelStats(Record):
    """What there is to compress."""

    multiply_adds: int | None  # for one sample. None if random inputs could not run it
    counted_at: dict[str, tuple[int, ...]]  # the inputs' shapes
    prunable_weights: float  # shares that the 2:4 pattern could cover
    prunable_multiply_adds: float | None
    layers: int
    quantized_layers: tuple[str, ...]
    sparse_layers: tuple[str, ...]


class ModelSummary(Record):
    kind: Open[ModelKind] = "onnx"
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    opset: int
    operators: dict[str, int]
    parameters: int
    size_bytes: int
    ends_in: str = ""  # the operator that gives the first output
    task: Open[Task] | None = None  # if the model says so, like all that follows
    classes: tuple[str, ...] = ()
    pictures: ImageProcessor | None = None
    tokenizing: Tokenizing | None = None
    notes: tuple[str, ...] = ()  # where `pictures` falls short of its image processor
    origin: Origin | None = None
    makeup: ModelStats | None = None  # only worked out for the model's page
    # Both are None in what an earlier release stored.
    endings: dict[str, str] | None = None  # `ends_in`, for each output
    unordered: tuple[str, ...] | None = None  # outputs whose rows the values pick or sort
    head: Open[DecodedTask] | None = None  # if its settings say so, like all that follows
    longest_side: int | None = None  # of an image. Within `pictures`, old clients would refuse it
    rounds_crop: bool | None = optional()  # whether it centres a crop as torchvision does
    sound: Listening | None = None
    pooling: Open[Pooling] | None = None  # that its token vectors still need
    first_label: int = 0  # the number that masks give its first class
    decoder: Decoder | None = None

    def leading_with(self, name: str) -> "ModelSummary":
        """The same, as if that output were its first."""
        outputs = sorted(self.outputs, key=lambda output: output.name != name)
        return self.model_copy(update={"outputs": tuple(outputs), "ends_in": self.ending(name)})

    def ending(self, name: str) -> str:
        return (self.endings or {self.outputs[0].name: self.ends_in}).get(name, "")

    @property
    def values_for_each_sample(self) -> int | None:
        """Of the first output, if it holds floats and its size is known."""
        output = self.outputs[0]
        sizes = [axis for axis in (output.shape or ())[1:] if isinstance(axis, int)]
        is_known = output.shape is not None and len(sizes) == len(output.shape[1:])
        return math.prod(sizes) if is_known and "float" in output.dtype else None

    @property
    def class_count(self) -> int | None:
        """If the first output is plainly one row of scores for each sample, or a single score."""
        count = self.values_for_each_sample
        return 2 if count == 1 else count if count in (self.outputs[0].shape or ())[1:] else None


class Column(Record):
    name: str
    decimals: tuple[Decimal, ...]  # the marks with which every cell is a number
    doubtful: str | None = None  # a cell, with its line, that is another number with each mark
    not_a_number: str | None = None  # the first such cell, with its line
    values: tuple[str, ...] | None = None  # the distinct ones, if they are few
    empty: int = 0  # cells


class LabelArray(Record):
    """An array with a name such as `label`. Whether it is an input depends on the model."""

    name: str
    label_range: tuple[int, int] | None = None
    label_names: tuple[str, ...] = ()


class TableReading(Record):
    """How a file became rows, whether it was told or guessed. None where a setting has no part."""

    delimiter: str | None = None
    encoding: str | None = None
    header: int | str | None = None


class Annotations(Record):
    """Labels that are more than one class or number for each sample."""

    kind: Open[Literal["boxes", "masks", "tags", "transcripts"]]
    counts: dict[str, int] = {}  # how often each tag, or each class's number, occurs
    names: dict[int, str] = {}  # of all the classes, if the data names them


class DataSummary(Record):
    # files: one file of arrays for each sample, so that their sizes may differ
    # text: lines that are no table, which only a language model can read
    kind: Open[Literal["arrays", "files", "pictures", "sound", "table", "text"]] = "arrays"
    samples: int
    arrays: tuple[TensorInfo, ...]  # whole arrays: the first axis counts samples
    label_range: tuple[int, int] | None = None  # None unless the labels are whole numbers
    size_bytes: int
    unnamed: bool = False  # whether the arrays may feed the model's inputs in their order
    label_names: tuple[str, ...] = ()  # the distinct labels, if they were written as text
    columns: tuple[Column, ...] = ()
    notes: tuple[str, ...] = ()  # what was left out, and why
    label_arrays: tuple[LabelArray, ...] = ()  # the likeliest first; none if `labels` is there
    table_reading: TableReading | None = None  # None for arrays, and if it was not recorded
    annotations: Annotations | None = None
    never_finite: tuple[str, ...] | None = optional()  # arrays with NaN or infinity in every sample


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
    companions: dict[str, Path] = {}
    summary: SummaryT

    def stored(self, keep: Callable[[Path], str]) -> Manifest:
        """`keep` puts a file into a store, and gives its digest."""
        return Manifest(
            entry=self.entry,
            files={name: keep(path) for name, path in self.files.items()},
            companions={name: keep(path) for name, path in self.companions.items()},
        )
