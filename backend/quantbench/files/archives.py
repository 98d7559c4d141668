"""List a user's folder, or unpack an archive, within limits and within one folder."""

import gzip
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from quantbench.errors import BadInput, TooLarge
from quantbench.schema.assets import MAX_ENTRIES

MAX_UNPACKED_BYTES = 64 * 2**30

# What zipfile raises for damage, a password, or a compression method that it lacks.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError)
_TAR_ERRORS = (tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError)
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", ".git", ".cache", ".ipynb_checkpoints"}

Files = dict[str, Path]  # by their paths within the folder or archive, sorted


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def is_collection(path: Path) -> bool:
    return path.is_dir() or is_zip(path) or _is_tar(path)


def files_of(path: Path, filename: str, scratch: Path, refusal: type[BadInput]) -> Files:
    """Without litter, and without any folders that merely wrap all of them."""
    try:
        if path.is_dir():
            found = dict(_walked(path, filename))
        elif is_zip(path):
            found = dict(_unzipped(path, filename, scratch))
        else:
            found = dict(_untarred(path, filename, scratch))
    except (*ZIP_ERRORS, *_TAR_ERRORS, ValueError, NotADirectoryError, FileExistsError) as error:
        raise refusal(f"'{filename}' cannot be unpacked: {error}.", "Pack it again.") from error
    if not found:
        raise refusal(f"'{filename}' holds no files.", "Is it the right one?")
    wrapping = os.path.commonpath([name.parent for name in found]) or "."
    return {name.relative_to(wrapping).as_posix(): found[name] for name in sorted(found)}


def open_zip(path: Path, filename: str) -> zipfile.ZipFile:
    with path.open("rb") as file:  # zipfile would read the whole list before it could be counted
        file.seek(max(path.stat().st_size - 2**16, 0))
        _, is_zip64, record = file.read().rpartition(b"PK\x06\x06")
    if is_zip64 and record[52:56] == b"PK\x06\x07":
        _check_limits(int.from_bytes(record[28:36], "little"), 0, filename)
    archive = zipfile.ZipFile(path)
    entries = archive.infolist()
    _check_limits(len(entries), sum(entry.file_size for entry in entries), filename)
    return archive


def members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    files = [each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))]
    return [each for each in files if not _is_litter(each.filename)]


def gunzipped(path: Path, filename: str, scratch: Path, refusal: type[BadInput]) -> Path:
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with gzip.open(path) as source, (scratch / "gunzipped").open("wb") as copy:
            while chunk := source.read(2**20):
                _check_limits(1, copy.tell() + len(chunk), filename)
                copy.write(chunk)
    except (*ZIP_ERRORS, *_TAR_ERRORS) as error:
        raise refusal(f"'{filename}' cannot be unpacked: {error}.", "Pack it again.") from error
    return scratch / "gunzipped"


def _is_tar(path: Path) -> bool:
    try:
        with tarfile.open(path) as archive:
            return archive.next() is not None
    except (*ZIP_ERRORS, *_TAR_ERRORS):
        return False


def _walked(root: Path, filename: str) -> Iterator[tuple[PurePosixPath, Path]]:
    seen, count = set[Path](), 0
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        seen.add(folder.resolve())
        folders[:] = [
            x for x in folders if not _is_litter(x) and (folder / x).resolve() not in seen
        ]
        _check_limits(count := count + len(files) + 1, 0, filename)
        for file in (folder / each for each in files if not _is_litter(each)):
            if file.is_file() or not file.exists():  # a dead link is reported; a pipe would block
                yield PurePosixPath(_printable(file.relative_to(root).as_posix())), file


def _unzipped(path: Path, filename: str, folder: Path) -> Iterator[tuple[PurePosixPath, Path]]:
    with open_zip(path, filename) as archive:
        for entry in members(archive):
            with archive.open(entry) as source:
                yield _extracted(_as_typed(entry), source, folder)


def _as_typed(entry: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so."""
    try:
        return entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _untarred(path: Path, filename: str, folder: Path) -> Iterator[tuple[PurePosixPath, Path]]:
    with tarfile.open(path, "r|*") as archive:
        size = 0
        for count, entry in enumerate(archive, start=1):
            _check_limits(count, size := size + entry.size, filename)
            if entry.issym() or entry.islnk():
                raise ValueError(
                    f"'{_printable(entry.name)}' is a link, and links are not followed"
                )
            if not _is_litter(entry.name) and (source := archive.extractfile(entry)):
                yield _extracted(_printable(entry.name), source, folder)


def _extracted(name: str, source: IO[bytes], folder: Path) -> tuple[PurePosixPath, Path]:
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise ValueError(f"'{name}' points outside the archive")
    target = folder / "unpacked" / relative
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return relative, target


def _check_limits(entries: int, size_bytes: int, filename: str) -> None:
    if entries > MAX_ENTRIES:
        raise TooLarge(
            f"'{filename}' holds over {MAX_ENTRIES:,} files.", "Bring only what is needed."
        )
    if size_bytes > MAX_UNPACKED_BYTES:
        raise TooLarge(
            f"'{filename}' unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB.", "Bring a smaller one."
        )


def _is_litter(name: str) -> bool:
    parts = PurePosixPath(name.replace("\\", "/").lower()).parts
    is_hidden = bool(parts) and parts[-1].startswith((".", "~$")) and parts[-1] != ".."
    return is_hidden or not _LITTER.isdisjoint(parts)


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()
