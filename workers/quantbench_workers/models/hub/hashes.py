"""Check a file of the hub's cache, which its own client trusts once it is there."""

import hashlib
import re
from pathlib import Path
from typing import Any


def listed_hash(sibling: Any) -> str | None:
    """From the hub's list of a repository's files."""
    known: str | None = sibling.lfs.sha256 if sibling.lfs else sibling.blob_id
    return known


def cached_hash(path: Path) -> str | None:
    """A snapshot's file is a link to one that is named by its hash."""
    return path.readlink().name if path.is_symlink() else None


def is_damaged(path: Path, wanted: str | None) -> bool:
    """A large file has its plain hash, and a small one git's. A mirror may give neither."""
    if not wanted or not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", wanted):
        return False
    algorithm = "sha1" if len(wanted) == 40 else "sha256"
    starts = b"", b"blob %d\0" % path.stat().st_size
    return all(_hash_of(start, path, algorithm) != wanted for start in starts)


def _hash_of(start: bytes, path: Path, algorithm: str) -> str:
    content = hashlib.new(algorithm, start, usedforsecurity=False)
    with path.open("rb") as file:
        hashlib.file_digest(file, lambda: content)
    return content.hexdigest()
