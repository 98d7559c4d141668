"""Unpack a user's zip, within limits and within one folder."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from quantbench.errors import BadInput, TooLarge

MAX_ENTRIES = 10_000
MAX_UNPACKED_BYTES = 64 * 2**30

# What zipfile raises for damage, a password, or a compression method that it lacks.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError)


def members(archive: zipfile.ZipFile, filename: str) -> list[zipfile.ZipInfo]:
    """List the files, without the litter that macOS adds."""
    entries = archive.infolist()
    if len(entries) > MAX_ENTRIES:
        raise TooLarge(f"'{filename}' holds over {MAX_ENTRIES} files.", "Pack only what is needed.")
    if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
        raise TooLarge(
            f"'{filename}' unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB.", "Bring a smaller one."
        )
    return [entry for entry in entries if not entry.is_dir() and not _is_litter(entry.filename)]


def unpack(path: Path, filename: str, folder: Path, refusal: type[BadInput]) -> list[Path]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [_extract(archive, entry, folder) for entry in members(archive, filename)]
    except (*ZIP_ERRORS, ValueError) as error:
        raise refusal(f"'{filename}' cannot be unpacked: {error}.", "Zip it again.") from error


def _is_litter(name: str) -> bool:
    path = PurePosixPath(name)
    return "__MACOSX" in path.parts or path.name == ".DS_Store" or path.name.startswith("._")


def _extract(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: Path) -> Path:
    relative = PurePosixPath(entry.filename.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise ValueError(f"'{entry.filename}' points outside the archive")
    target = folder / relative
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(entry) as source, target.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return target
