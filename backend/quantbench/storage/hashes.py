"""SHA-256 of files, and checks against it."""

import errno
import hashlib
import re
import time
from pathlib import Path

DIGEST = re.compile("[0-9a-f]{64}")

# File times move in ticks, so a write just after another may leave the time as it was.
_TICK_NS = 20_000_000


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Verifier:
    """Reads a file again only if its size or time has changed.

    A failing disk changes neither, so one of these must not outlive its job or command.
    """

    def __init__(self) -> None:
        self._whole: set[tuple[str, tuple[int, ...]]] = set()

    def digest(self, path: Path) -> str:
        stamp, digest = _stamp(path), digest_of(path)
        if time.time_ns() - stamp[-1] > _TICK_NS:
            self._whole.add((digest, stamp))
        return digest

    def is_whole(self, path: Path, digest: str) -> bool:
        try:
            return (digest, _stamp(path)) in self._whole or self.digest(path) == digest
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EISDIR, errno.EIO):
                raise
            return False


def _stamp(path: Path) -> tuple[int, ...]:
    facts = path.stat()  # the same through every link to it
    return facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns
