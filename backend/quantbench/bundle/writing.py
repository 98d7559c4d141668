"""Write a bundle into a folder, or stream it as a zip."""

import io
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from quantbench.bundle.contents import CHECKSUMS, Bundle, Kept, digest_in
from quantbench.errors import BadInput, Damaged
from quantbench.storage.hashes import digest_of
from quantbench.text import listed

_CHUNK_BYTES = 2**20


def write_folder(bundle: Bundle, out: Path) -> None:
    """It replaces an earlier bundle's unchanged files, and nothing else that is there."""
    if out.exists() and not out.is_dir():
        raise BadInput(f"'{out}' is a file, not a folder.", "Choose another place to write to.")
    earlier = set(_written_earlier(out))
    taken = (x for x in bundle.files if x not in earlier and (out / x).exists())
    if own := [x for x in taken if not _can_be_made_again(out / x, bundle.files[x])]:
        raise BadInput(
            f"The bundle would overwrite {listed(own)} in '{out}', which you made or changed.",
            "Export into another folder, or move those away.",
        )
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as staging:
        staged = {name: Path(staging, str(place)) for place, name in enumerate(bundle.files)}
        for name, content in bundle.files.items():
            with _opened(content) as source, staged[name].open("wb") as copy:
                shutil.copyfileobj(source, copy, _CHUNK_BYTES)
            if isinstance(content, Kept) and not _has(staged[name], content.digest):
                raise Damaged(
                    f"'{content.path}' is not the file that was measured: its hash differs.",
                    "Restore it, or run the model again.",
                )
        for name in earlier.difference(staged):
            _remove(out, Path(name))
        for name, path in staged.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(out / name)


def zipped(bundle: Bundle) -> Iterator[bytes]:
    """A piece at a time, so that a large model needs no memory or disk. Weights hardly compress."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, content in bundle.files.items():
            entry = zipfile.ZipInfo(f"{bundle.name}/{name}", time.localtime()[:6])
            entry.external_attr = 0o100644 << 16
            if isinstance(content, Kept):
                entry.file_size = content.path.stat().st_size  # which tells if it needs ZIP64
            with _opened(content) as source, archive.open(entry, "w") as copy:
                for chunk in iter(partial(source.read, _CHUNK_BYTES), b""):
                    copy.write(chunk)
                    yield pipe.drained()
    yield pipe.drained()


class _Pipe(io.BytesIO):
    def seek(self, *_: int) -> int:
        raise io.UnsupportedOperation("seek")  # so that zipfile writes each size after its file

    def tell(self) -> int:
        raise io.UnsupportedOperation("tell")

    def drained(self) -> bytes:
        written = self.getvalue()
        super().seek(0)
        self.truncate()
        return written


def _remove(out: Path, file: Path) -> None:
    """With its bytecode and any folders that this empties, which Triton would take for models."""
    (out / file).unlink()
    cache = file.parent / "__pycache__"
    for compiled in (out / cache).glob(f"{file.stem}.*.pyc") if file.suffix == ".py" else ():
        compiled.unlink()
    for folder in (cache, *file.parents[:-1]):
        with suppress(OSError):  # unless it is empty
            (out / folder).rmdir()


def _opened(content: Kept | str) -> IO[bytes]:
    return content.path.open("rb") if isinstance(content, Kept) else io.BytesIO(content.encode())


def _written_earlier(out: Path) -> Iterator[str]:
    """And not changed since. Another tool's list of checksums names none of our code."""
    if not (out / CHECKSUMS).is_file():
        return
    lines = (out / CHECKSUMS).read_text("utf-8", errors="replace").splitlines()
    digests = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    if any(name.endswith("predict_lib/model.py") for name in digests):
        inside = (x for x in digests if (out / x).resolve().is_relative_to(out.resolve()))
        yield from (CHECKSUMS, *(name for name in inside if _has(out / name, digests[name])))


def _can_be_made_again(path: Path, content: Kept | str) -> bool:
    """Not so an equal copy of the run's file: the next export would take it for ours to delete."""
    return isinstance(content, str) and _has(path, digest_in(content))


def _has(path: Path, digest: str) -> bool:
    return path.is_file() and digest_of(path) == digest
