"""Make one upload of a model or a data set, with all the files that it needs."""

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from quantbench.errors import BadData, BadModel
from quantbench.files.archives import Files, files_of, is_collection
from quantbench.files.file_lists import files_listed_in
from quantbench.files.tables import TABLE_SUFFIXES
from quantbench.schema.options.preprocessing import GUESS, TableFormat


def model_files(path: Path) -> Files | None:
    """None if the file can go as it is."""
    if path.is_dir():
        return files_of(path, path.resolve().name, path, BadModel)
    if is_collection(path):
        return None
    from quantbench.files.onnx_files import files_of_onnx, parse_onnx

    # Only the model itself says which of the files beside it hold its weights.
    files = files_of_onnx(parse_onnx(path, path.name), path, path.name)
    return files if len(files) > 1 else None


def data_files(path: Path, table: TableFormat = GUESS) -> Files | None:
    """None if the file can go as it is."""
    if path.is_dir():
        return files_of(path, path.resolve().name, path, BadData)
    if not (listed := files_listed_in(path, table)):
        return None
    # In an archive, the table of labels is known by its name.
    suffix = path.suffix if path.suffix.lower() in TABLE_SUFFIXES else ".csv"
    return {**listed, f"labels{suffix}": path}


@contextmanager
def packed(path: Path, files: Files | None) -> Iterator[IO[bytes]]:
    """A tar of the files, or else the file itself. A zip of arrays would pass for an .npz."""
    if files is None:
        with path.open("rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as tar:
        with tarfile.open(fileobj=tar, mode="w", dereference=True) as archive:
            for name, source in files.items():
                if source.exists():  # a link may be dead
                    archive.add(source, name)
        tar.seek(0)
        yield tar
