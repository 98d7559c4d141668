"""What a disk or a person does to a file."""

import os
from pathlib import Path

from quantbench.storage.s3 import Bucket


def flipped(content: bytes, at: int | None = None) -> bytes:
    at = len(content) // 2 if at is None else at
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def halved(content: bytes) -> bytes:
    return content[: len(content) // 2]


def damage(path: Path, how=flipped) -> None:
    """In place, so that it shows through every link to the file."""
    with path.open("r+b") as file:
        content = how(file.read())
        file.seek(0)
        file.write(content)
        file.truncate()


def rot(path: Path, how=flipped) -> None:
    """As a failing disk does, which leaves the file's time as it was."""
    before = path.stat()
    damage(path, how)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def damage_stored(store, digest: str, how=flipped) -> None:
    if isinstance(store, Bucket):
        content = store._client.get_object(**store._place(digest))["Body"].read()
        store._client.put_object(**store._place(digest), Body=how(content))
    else:
        damage(store.place(digest), how)
