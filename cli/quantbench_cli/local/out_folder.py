"""The folder that --out names: after a run it holds that run's files, and the user's own.

The result.json in it says which files an earlier run wrote, and with what in them.
"""

import filecmp
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from quantbench.schema.result import Result
from quantbench.storage.hashes import digest_of
from quantbench_cli.local.remedies import remedy_files
from quantbench_cli.local.runner import staged

RECORDS = "tuning-records.jsonl"
# Names the result's files that the user had there first, such as a variant that they brought.
_USERS_OWN = ".quantbench-keep"


def write_out(
    out: Path, files: Mapping[Path, Path | str], inputs: Collection[Path | None] = ()
) -> None:
    """What the run read, its `inputs`, is the user's own wherever it lies."""
    read = {each.resolve() for each in inputs if each}
    earlier = set(_written_earlier(out, read))
    if own := [x for x, content in files.items() if x not in earlier and _is_same(x, content)]:
        files = {**files, out / _USERS_OWN: "".join(f"{x.relative_to(out)}\n" for x in own)}
    # The first is renamed last, and result.json must not name what is not there yet.
    with staged({out / "result.json": files[out / "result.json"], **files}):
        for path in earlier.difference(files):
            path.unlink()
        for path in files:
            if path.exists() and path not in earlier and path not in own:
                print(f"Your {path} is now {_move_aside(path).name}.", file=sys.stderr)
    for path in sorted({*out.glob("variants/**/*.onnx"), *out.glob("remedies/*.yaml")} - {*files}):
        print(f"Warning: {path} is not of this run. It was kept, as yours.", file=sys.stderr)
    for folder in sorted({each.parent for each in earlier} - {out}, reverse=True):
        with suppress(OSError):  # unless it is empty
            folder.rmdir()


def _written_earlier(out: Path, read: Collection[Path]) -> Iterator[Path]:
    """And not changed since."""
    own = set()
    if (names := out / _USERS_OWN).is_file():
        own = {out / name for name in names.read_text("utf-8", errors="replace").splitlines()}
        yield names
    yield from _named_by_result(out, lambda path: path not in own and path.resolve() not in read)


def _named_by_result(out: Path, may_be_ours: Callable[[Path], bool]) -> Iterator[Path]:
    try:
        result = Result.model_validate_json((out / "result.json").read_bytes())
    except (OSError, ValueError):
        return
    for path in filter(may_be_ours, out.glob("variants/**/*")):
        digest = result.files.get(path.relative_to(out).as_posix())
        if digest and path.is_file() and not path.is_symlink() and digest_of(path) == digest:
            yield path
    remedies = (path for path, text in remedy_files(result, out).items() if _is_same(path, text))
    names = ["result.json", "report.html", *([RECORDS] if result.tuning else [])]
    yield from filter(may_be_ours, [*remedies, *(out / x for x in names if (out / x).is_file())])


def _is_same(path: Path, content: Path | str) -> bool:
    if not path.is_file():
        return False
    if isinstance(content, str):
        return path.read_bytes() == content.encode()
    return path.samefile(content) or filecmp.cmp(path, content, shallow=False)


def _move_aside(path: Path) -> Path:
    """To a numbered name, as `cp --backup` does."""
    names = (path.with_name(f"{path.name}.~{number}~") for number in count(1))
    return path.rename(next(each for each in names if not each.exists()))
