"""Write columns as the file or folder that `quantbench run` would read them from."""

import csv
import json
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from quantbench.errors import BadData
from quantbench.files.text_tables import SOUND
from quantbench.inputs.labels import named_like_labels, numbers_by_name, plain_name
from quantbench.inputs.tables import LABEL_COLUMNS, TRANSCRIPT_COLUMNS
from quantbench.schema.assets import LABELS
from quantbench.text import listed
from quantbench_cli.python_api.columns import Columns
from quantbench_cli.python_api.values import Media, is_numeric, named_file
from quantbench_workers.data.formats.pack import new_member

Named = Mapping[str, Sequence[Any]]


class Signature(NamedTuple):
    """What a model takes, in its order."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    classes: Sequence[str] = ()
    takes_any: bool = False  # further inputs by name, as **kwargs or a dict does
    has_only_keys: bool = False  # and no parameter of its own: `required` only stands for them

    @property
    def names(self) -> list[str]:
        return [*self.required, *self.optional]


def write_columns(found: Columns, model: Signature, label: str | None, stem: Path) -> Path:
    """`label` is the column that the spec names. What was inferred joins the columns' notes."""
    columns = _all_named(found, model, stem.name)
    for key, names in found.class_names.items():
        if key in columns:
            columns[str(key)] = _in_the_models_order(columns[str(key)], names, model.classes)
    label = _label_column(columns, model, label)
    others = {name: each for name, each in columns.items() if name != label}
    arrays = [x for x, each in others.items() if is_numeric(each[0]) and np.ndim(each[0])]
    by_name = set(model.required) <= columns.keys() and not set(model.required).isdisjoint(arrays)
    media = [x for x, each in columns.items() if isinstance(each[0], Media) or named_file(each[0])]
    has_text = not all(is_numeric(each[0]) for each in others.values())
    if by_name:
        wanted = [*model.names, *(arrays if model.takes_any else ())]
        inputs = {name: name for name in wanted if name in others}
    elif media:
        return _write_media(columns, media, label, stem, found.notes)
    elif not arrays or (has_text and "input_ids" in model.required):
        return _write_table(columns, stem.with_suffix(".jsonl"))
    elif model.has_only_keys:
        inputs = {name: name for name, each in others.items() if is_numeric(each[0])}
    elif len(arrays) == len(model.required) == 1:
        inputs = {model.required[0]: arrays[0]}
    else:
        raise BadData(
            f"The model takes {_listed(model.required)}, but '{stem.name}' has {_listed(others)}.",
            "Name the arrays as the model names its inputs, and the labels 'labels'.",
        )
    if label and isinstance(columns[label][0], dict | list):  # such as a detector's targets
        label = None
    _note_unused(found.notes, stem.name, columns, [*inputs.values(), label])
    chosen = {name: columns[own] for name, own in inputs.items()}
    return _write_arrays(chosen | ({LABELS: columns[label]} if label else {}), stem)


def _all_named(found: Columns, model: Signature, name: str) -> dict[str, Sequence[Any]]:
    """A tuple holds the model's inputs in their order, and then perhaps the labels."""
    named = {key: each for key, each in found.values.items() if isinstance(key, str)}
    if not (placed := [each for key, each in found.values.items() if isinstance(key, int)]):
        return named
    first = placed[0][0]
    if named:
        inputs = []
    elif isinstance(first, Media) or named_file(first):
        inputs = ["file"]
    elif isinstance(first, str) and "input_ids" in model.required:
        inputs = ["text", "text_pair"][: max(len(placed) - 1, 1)]
    else:
        inputs = model.names[: max(len(model.required), len(placed) - 1)]
    if len(placed) - len(inputs) not in (0, 1):
        raise BadData(
            f"The samples of '{name}' have {len(placed)} parts, but the model takes "
            f"{_listed(model.required)}.",
            "Give its inputs in that order and then the labels, or give them by name in a dict.",
        )
    names = [*inputs, LABELS][: len(placed)]
    if len(inputs) > 1:
        found.notes.append(f"The parts of '{name}' were read as {_listed(names)}, in that order.")
    return named | dict(zip(names, placed, strict=True))


def _in_the_models_order(
    numbers: Sequence[Any], names: Sequence[str], classes: Sequence[str]
) -> Sequence[Any]:
    """A data set and a model may number the same classes differently."""
    matched = numbers_by_name(names, classes)
    if len(matched) < len(names):
        return numbers
    renumbered = np.vectorize(lambda x: matched[names[int(x)]] if x >= 0 else x, [np.int64])
    return [each if each is None else renumbered(each)[()] for each in numbers]


def _label_column(columns: Named, model: Signature, asked: str | None) -> str | None:
    free = {plain_name(name): name for name in columns if name not in model.required}
    if asked and plain_name(asked) in free:
        return free[plain_name(asked)]
    usual = [*LABEL_COLUMNS, *map(plain_name, named_like_labels(columns))]
    return next((free[name] for name in usual if name in free), None)


def _note_unused(notes: list[str], name: str, columns: Named, used: Sequence[str | None]) -> None:
    if unused := [each for each in columns if each not in used]:
        notes.append(f"These parts of '{name}' are neither inputs nor labels: {_listed(unused)}.")


def _write_arrays(columns: Named, stem: Path) -> Path:
    """One .npz or, if samples differ in size, one for each."""
    columns = {name: _checked(name, each, stem.name) for name, each in columns.items()}
    if all(len(set(map(np.shape, each))) == 1 for each in columns.values()):
        with zipfile.ZipFile(path := stem.with_suffix(".npz"), "w") as archive:
            for name, rows in columns.items():
                dtype = np.result_type(*{np.asarray(row).dtype for row in rows})
                shape = len(rows), *np.shape(rows[0])
                with new_member(archive, f"{name}.npy") as member:
                    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                    npy.write_array_header_2_0(member, header)
                    member.writelines(np.asarray(row, dtype).tobytes() for row in rows)
        return path
    stem.mkdir()
    names = columns.pop(LABELS) if isinstance(columns.get(LABELS, [0])[0], str) else None
    files = []
    for number, row in enumerate(zip(*columns.values(), strict=True)):
        files.append(f"{number}.npz")
        np.savez(stem / files[-1], **dict(zip(columns, row, strict=True)))
    if names is not None:
        _write_labels(stem, "label", files, names)
    return stem


def _checked(name: str, rows: Sequence[Any], of: str) -> Sequence[Any]:
    if name == LABELS:  # one that is missing does not count
        kind = np.asarray(next((x for x in rows if x is not None), 0)).dtype.kind
        missing = {"U": "", "f": np.nan}.get(kind, -1)
        rows = [missing if each is None else each for each in rows]
    for number, row in enumerate(rows):
        if not (is_numeric(row) or isinstance(row, str)):
            raise BadData(
                f"In '{of}', sample {number} of '{name}' is no array: {row!r:.60}.",
                "Correct it, or leave that sample out.",
            )
    return rows


def _write_table(columns: Named, path: Path) -> Path:
    """As JSON Lines, in which a cell may be a list or hold a line break."""
    with path.open("w", encoding="ascii") as file:
        for row in zip(*columns.values(), strict=True):
            cells = (int(x) if isinstance(x, bool | np.bool_) else x for x in row)
            print(json.dumps(dict(zip(columns, cells, strict=True)), default=_for_json), file=file)
    return path


def _for_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _write_media(
    columns: Named, media: list[str], label: str | None, folder: Path, notes: list[str]
) -> Path:
    """A second column of images holds the masks of the first."""
    embedded = [name for name in media if isinstance(columns[name][0], Media)]
    samples, *masks = sorted(embedded or media, key=lambda name: name == label)[:2]
    files = _copy_files(columns[samples], samples, folder / "images" if masks else folder)
    if masks:
        _copy_files(columns[masks[0]], masks[0], folder / "masks")
        label = masks[0]
    else:
        by_plain_name = {plain_name(name): name for name in columns}
        spoken = (by_plain_name[x] for x in TRANSCRIPT_COLUMNS if x in by_plain_name)
        transcript = next(spoken, None) if SOUND.fullmatch(files[0]) and not label else None
        label = transcript or label
        if label and not isinstance(columns[label][0], dict | list | np.ndarray):
            _write_labels(folder, "transcription" if transcript else "label", files, columns[label])
        else:
            label = None
    _note_unused(notes, folder.name, columns, [samples, label])
    return folder


def _copy_files(values: Sequence[Any], column: str, folder: Path) -> list[str]:
    folder.mkdir(parents=True)
    names = []
    for number, value in enumerate(values):
        file = value if isinstance(value, Media) else named_file(value)
        if file is None or (isinstance(file.content, Path) and not file.content.is_file()):
            raise BadData(
                f"Sample {number} of the column '{column}' is no file: "
                f"'{file.content if file else value!s:.200}'.",
                "A path must be absolute, or relative to the working directory.",
            )
        names.append(f"{number}{file.suffix}")
        if isinstance(file.content, Path):
            shutil.copyfile(file.content, folder / names[-1])
        else:
            (folder / names[-1]).write_bytes(file.content)
    return names


def _write_labels(folder: Path, header: str, files: Sequence[str], labels: Sequence[Any]) -> None:
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as table:
        csv.writer(table).writerows([("file", header), *zip(files, labels, strict=True)])


def _listed(names: Sequence[str] | Named) -> str:
    return listed(list(names), 8)
