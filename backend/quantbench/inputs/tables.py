"""Settle which columns of a table feed a model, and which holds the labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from quantbench.errors import BadData, suggest
from quantbench.inputs.labels import plain_name
from quantbench.portable.inputs.numbers import number_in
from quantbench.portable.plans import TOKEN_INPUTS
from quantbench.schema.assets import Column, Decimal, ModelSummary, TensorInfo
from quantbench.schema.options.preprocessing import Table
from quantbench.text import listed

# Each in the order of preference.
LABEL_COLUMNS = ("label", "labels", "target", "class", "y", "category", "sentiment", "score")
FILE_COLUMNS = (
    *("file", "filename", "file name", "path", "filepath", "image", "picture"),
    *("audio", "audio filepath", "wav filename"),
)
TRANSCRIPT_COLUMNS = ("transcription", "transcript", "normalized text", "text", "sentence")
_TEXT_COLUMNS = (
    ("text", "text pair"),
    ("text1", "text2"),
    ("text a", "text b"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "context"),
    ("query", "passage"),
    ("text",),
    ("sentence",),
)
ROW_NUMBERS = ("", "id", "idx", "index", "unnamed: 0")
_BESIDE_COORDINATES = ("z", "w", "h", "width", "height")
IF_MISREAD = "If those are not its columns, set table.delimiter or table.header in the spec."
KNOWN_COLUMNS = {
    *LABEL_COLUMNS,
    *FILE_COLUMNS,
    *TRANSCRIPT_COLUMNS,
    *(name for names in _TEXT_COLUMNS for name in names),
}


@dataclass(frozen=True)
class TablePlan:
    """Columns are given by their places."""

    arrays: tuple[TensorInfo, ...]  # with the shape of one sample
    in_words: str
    label: int | None
    decimals: dict[int, Decimal]
    text: tuple[int, ...] = ()
    max_length: int = 0
    padded: bool = False  # whether every text is filled up to `max_length`
    features: tuple[tuple[int, ...], ...] = ()  # for each array


def table_plan(
    model: ModelSummary, columns: Sequence[Column], asked: Table, *, insist: bool
) -> TablePlan:
    """Unless it has to `insist`, the label column that was asked for may be missing."""
    places = {plain_name(column.name): place for place, column in enumerate(columns)}
    taken = [_place(name, columns) for name in (*(asked.text or ()), *(asked.features or ()))]
    inputs = {plain_name(each.name) for each in model.inputs}
    inputs |= {"y"} if _y_is_a_feature(model, list(places)) else set()
    usual = (
        places[x] for x in LABEL_COLUMNS if x in places.keys() - inputs and places[x] not in taken
    )
    is_named = asked.label and (insist or plain_name(asked.label) in places)
    label = _place(asked.label, columns) if asked.label and is_named else next(usual, None)
    others = [place for place in range(len(columns)) if place != label]
    if takes_text(model) and not asked.features:
        text = taken or _text_columns(columns, places, others)
        return text_plan(model, columns, asked, text, label)
    return _for_features(model, columns, asked, taken or others, label)


def takes_text(model: ModelSummary) -> bool:
    return any(each.name == "input_ids" for each in model.inputs)


def find_column(columns: Sequence[Column], names: Sequence[str]) -> int | None:
    """The place of the first of these names that is there."""
    places = {plain_name(column.name): place for place, column in enumerate(columns)}
    return next((places[name] for name in map(plain_name, names) if name in places), None)


def _y_is_a_feature(model: ModelSummary, names: list[str]) -> bool:
    """As a coordinate, beside x. Otherwise it is the usual name for labels."""
    if "z" in names or "x" not in names:
        return "z" in names
    features = [name for name in names if name not in ROW_NUMBERS]
    has_other_labels = any(name in LABEL_COLUMNS and name != "y" for name in names)
    is_needed = _width(model.inputs[0]) == len(features) - has_other_labels
    return is_needed or (len(model.inputs) == 1 and any(x in names for x in _BESIDE_COORDINATES))


def _width(wanted: TensorInfo) -> int | None:
    """How many features a sample has, if the model says."""
    axes = wanted.shape[1:] if wanted.shape else (None,)
    sizes = [axis for axis in axes if isinstance(axis, int)]
    return math.prod(sizes) if len(sizes) == len(axes) else None


def _place(name: str, columns: Sequence[Column]) -> int:
    if (place := find_column(columns, [name])) is not None:
        return place
    choices = suggest(name, [column.name for column in columns])
    raise BadData(f"it has no column '{name:.60}'.", f"{choices} {IF_MISREAD}")


def _text_columns(
    columns: Sequence[Column], places: dict[str, int], others: list[int]
) -> list[int]:
    for names in _TEXT_COLUMNS:
        if all(name in places for name in names):
            return [places[name] for name in names]
    wordy = [x for x in others if not columns[x].decimals and not _numbers_rows(columns[x])]
    if len(wordy) == 1:
        return wordy
    raise BadData(
        f"it is not clear which column holds the text: {listed([x.name for x in columns])}.",
        "Call that column 'text', or name it as table.text in the spec; two names make a pair. "
        + IF_MISREAD,
    )


def text_plan(
    model: ModelSummary,
    columns: Sequence[Column],
    asked: Table,
    text: list[int],
    label: int | None = None,
) -> TablePlan:
    if model.tokenizing is None or any(each.name not in TOKEN_INPUTS for each in model.inputs):
        raise BadData(
            "it holds text, but the model has no tokenizer that gives all its inputs.",
            "Bring the model by its hub name, or as a folder or zip with its tokenizer.json.",
        )
    batch, length = (*(model.inputs[0].shape or ()), None, None)[:2]
    most = length if isinstance(length, int) else asked.max_length or model.tokenizing.max_length
    # A fixed batch must be filled with samples of one length.
    padded = isinstance(length, int) or (isinstance(batch, int) and batch > 1)
    shape = (most if padded else None,)
    return TablePlan(
        arrays=tuple(each.model_copy(update={"shape": shape}) for each in model.inputs),
        in_words=f"Text is read from {_names(columns, text)}, and cut to {most} tokens"
        + _on_labels(columns, text, label),
        label=label,
        decimals=_decimals(columns, [], label, asked.decimal),
        text=tuple(text),
        max_length=most,
        padded=padded,
    )


def _for_features(
    model: ModelSummary,
    columns: Sequence[Column],
    asked: Table,
    chosen: list[int],
    label: int | None,
) -> TablePlan:
    by_name = {plain_name(columns[place].name): place for place in chosen}
    # A lone input that takes several features is not the one column that shares its name.
    is_row = len(model.inputs) == 1 and (_width(model.inputs[0]) or len(asked.features or ())) > 1
    if not is_row and all(plain_name(each.name) in by_name for each in model.inputs):
        features = [[by_name[plain_name(each.name)]] for each in model.inputs]
    elif len(model.inputs) > 1:
        raise BadData(
            f"the model takes {len(model.inputs)} inputs, and it has no column for each.",
            f"Name its columns {listed([each.name for each in model.inputs], 16)}. "
            f"It has {_names(columns, chosen)}. {IF_MISREAD}",
        )
    else:
        features = [chosen if asked.features else _usual_features(model.inputs[0], columns, chosen)]
    used = [place for places in features for place in places]
    pairs = list(zip(model.inputs, features, strict=True))
    numeric = [place for wanted, places in pairs if wanted.dtype != "str" for place in places]
    decimals = _decimals(columns, numeric, label, asked.decimal)
    for place in numeric:
        _check_has_numbers(columns[place], decimals[place])
    return TablePlan(
        arrays=tuple(_feature_array(wanted, places, columns) for wanted, places in pairs),
        in_words=f"Features are read from {_names(columns, used)}, in that order"
        + _on_labels(columns, used, label),
        label=label,
        decimals=decimals,
        features=tuple(map(tuple, features)),
    )


def _check_has_numbers(column: Column, decimal: Decimal) -> None:
    """A row that lacks a feature is left out, so such a column would leave none."""
    if column.values is not None and not any(
        math.isfinite(number_in(cell, decimal) or 0) for cell in column.values
    ):
        raise BadData(
            f"its column '{column.name}' is empty, NaN or infinity in every row.",
            "Fill it in, or name the right columns as table.features.",
        )


def _usual_features(wanted: TensorInfo, columns: Sequence[Column], places: list[int]) -> list[int]:
    """Columns of words, such as remarks, are left out if the others are just enough."""
    places = [place for place in places if not _numbers_rows(columns[place])]
    numeric = [place for place in places if columns[place].decimals]
    sizes = [axis if isinstance(axis, int) else 0 for axis in (wanted.shape or ())[1:]]
    return numeric if len(numeric) == math.prod(sizes) and wanted.dtype != "str" else places


def _feature_array(wanted: TensorInfo, places: list[int], columns: Sequence[Column]) -> TensorInfo:
    axes = wanted.shape[1:] if wanted.shape else (None,)
    sizes = tuple(axis for axis in axes if isinstance(axis, int))
    if len(sizes) == len(axes) and math.prod(sizes) != len(places):
        raise BadData(
            f"the model takes {math.prod(sizes)} features, and it has {len(places)}: "
            f"{_names(columns, places)}.",
            f"Name the columns as table.features and table.label in the spec. {IF_MISREAD}",
        )
    return wanted.model_copy(update={"shape": sizes if len(sizes) == len(axes) else (len(places),)})


def _decimals(
    columns: Sequence[Column], features: list[int], label: int | None, asked: Decimal | None
) -> dict[int, Decimal]:
    decimals = {}
    for place in [*features, *([label] if label is not None and columns[label].decimals else [])]:
        column = columns[place]
        if not column.decimals or (asked and asked not in column.decimals):
            raise BadData(
                f"its column '{column.name}' is not all numbers"
                + (f" with a decimal {asked}." if column.decimals else f": {column.not_a_number}."),
                "Correct it, or name the columns to use as table.features in the spec. "
                "If the file was cut up wrongly, set table.delimiter or table.header.",
            )
        if column.doubtful and not asked:
            raise BadData(
                f"in its column '{column.name}', {column.doubtful} can be read in two ways.",
                "Set table.decimal to point or comma in the spec.",
            )
        decimals[place] = asked or column.decimals[0]
    return decimals


def _on_labels(columns: Sequence[Column], used: Sequence[int], label: int | None) -> str:
    if label is not None:
        return f"; labels from '{columns[label].name}'."
    if spare := [
        index
        for index, column in enumerate(columns)
        if index not in used and not _numbers_rows(column)
    ]:
        return f". If one of {_names(columns, spare)} holds labels, name it as table.label."
    return "."


def _numbers_rows(column: Column) -> bool:
    return plain_name(column.name) in ROW_NUMBERS


def _names(columns: Sequence[Column], places: Sequence[int]) -> str:
    return listed([columns[place].name for place in places], 8)
