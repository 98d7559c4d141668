"""The disks that this process writes to: which is full, and which is reached over a network."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from quantbench.errors import DiskFull, QuantbenchError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# How SQLite, numpy, and libraries in C++ or Rust say so.
_IN_WORDS = re.compile(
    r"database or disk is full|\d+ requested and \d+ written"
    r"|No space left on device|Disk quota exceeded"
)
_OF_POSTGRES = "53100"
_NEARLY_NOTHING_BYTES = 2**24
_OVER_A_NETWORK = re.compile(
    r"nfs4?|cifs|smb\w*|9p|afs|ceph|lustre|gpfs|beegfs|wekafs|fuse\.(sshfs|glusterfs|ceph\S*)"
)

# Few errors of writing name their file, so the folders that they could mean are kept here.
_in_use: list[Path] = []


def note_use(*folders: Path) -> None:
    _in_use.extend(each for each in dict.fromkeys(folders) if each not in _in_use)


def folders_in_use() -> list[Path]:
    return list(_in_use)


def full_folder() -> Path | None:
    """One that is in use, or the temporary folder, if it can take no more."""
    temporary = Path(tempfile.tempdir or os.environ.get("TMPDIR", "/tmp"))
    return next(filter(_is_full, [*_in_use, temporary]), None)


def full_disk(error: BaseException) -> DiskFull | None:
    """What to say in the error's place, if a full disk caused it."""
    for each in _with_causes(error):
        if isinstance(each, DiskFull):
            return each
        if getattr(each, "sqlstate", None) == _OF_POSTGRES:
            return DiskFull("The disk of the Postgres server is full.", "Free some space there.")
    for each in _with_causes(error):
        if isinstance(each, OSError) and each.errno in _NO_ROOM:
            written = each.filename2 or each.filename  # a copy names its source first
            if isinstance(written, str | Path):
                return disk_full_at(Path(written).absolute().parent)
            return disk_full_at(*_suspects())
        if not isinstance(each, QuantbenchError) and _IN_WORDS.search(str(each)):
            return disk_full_at(*_suspects())
    # Some libraries only say that they failed.
    is_unexplained = not isinstance(error, QuantbenchError) and not getattr(error, "errno", None)
    return disk_full_at(folder) if is_unexplained and (folder := full_folder()) else None


def disk_full_at(*folders: Path) -> DiskFull:
    places = " or ".join(map(str, folders))
    return DiskFull(
        f"The disk that holds {places} is full." if folders else "The disk is full.",
        "Free some space there, or raise your quota, and try again.",
    )


def network_file_system(folder: Path) -> str | None:
    """Its type, such as nfs4, if the folder is on one."""
    place = folder.resolve()
    mounts = [x for x in psutil.disk_partitions(all=True) if place.is_relative_to(x.mountpoint)]
    # Of two at one place, as with an automount, the later hides the earlier.
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return nearest.fstype if nearest and _OVER_A_NETWORK.fullmatch(nearest.fstype) else None


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _suspects() -> list[Path]:
    """Deleting what was half written may have made room again, and then it could be any disk."""
    if folder := full_folder():
        return [folder]
    by_disk: dict[int, Path] = {}
    for each in _in_use:
        with suppress(OSError):
            by_disk.setdefault(each.stat().st_dev, each)
    return list(by_disk.values())


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        total, _, free = shutil.disk_usage(folder)
        if free < min(_NEARLY_NOTHING_BYTES, total / 100):
            return True
    try:  # neither a quota nor a lack of inodes shows in the free space
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        return error.errno in _NO_ROOM
    return False
