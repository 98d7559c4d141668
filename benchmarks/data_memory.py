"""The peak memory and scratch space of a whole run, on a tenth of a data set and on all of it."""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from common import print_table, quantbench

SPEC = {"variants": ["int8"], "sweep": {"batch_sizes": [1]}, "timing": {"seconds": 1, "loads": 1}}


def a_tenth_of(data: Path, scratch: Path) -> Path:
    part = scratch / data.name
    if data.is_dir():
        for folder, _, names in os.walk(data):
            (copy := part / Path(folder).relative_to(data)).mkdir()
            for name in sorted(names)[::10]:
                (copy / name).symlink_to(Path(folder, name).absolute())
    else:
        header, *rows = data.read_bytes().splitlines(keepends=True)
        part.write_bytes(b"".join([header, *rows[::10]]))
    return part


def peaks_gb(model: str, data: Path) -> tuple[float, float]:
    """Of the memory, and of the files in its home."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        home, flags, most = Path(folder, "home"), ("--data", data, "--out", Path(folder, "out")), 0
        run = pool.submit(quantbench, "run", model, *flags, spec=SPEC, home=home)
        while wait([run], timeout=0.2).not_done:
            with suppress(FileNotFoundError):
                most = max(most, sum(each.lstat().st_size for each in home.rglob("*")))
        return run.result().peak_gb, most / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="images, perhaps with masks; or a CSV or TSV")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        few = peaks_gb(arguments.model, a_tenth_of(arguments.data, Path(scratch)))
    many = peaks_gb(arguments.model, arguments.data)
    rows = zip(("Memory", "Scratch"), few, many, strict=True)
    print_table(
        ("", "GB for a tenth", "GB for all", "Ratio"),
        ([name, *(f"{x:.2f}" for x in (a, b, b / a))] for name, a, b in rows),
    )
