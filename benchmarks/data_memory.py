"""The peak memory of a whole run, on a tenth of a data set and on all of it."""

import argparse
import tempfile
from pathlib import Path

from common import print_table, quantbench

SPEC = {"variants": ["int8"], "sweep": {"batch_sizes": [1]}, "timing": {"seconds": 1, "loads": 1}}


def a_tenth_of(data: Path, scratch: Path) -> Path:
    part = scratch / data.name
    if data.is_dir():
        part.mkdir()
        for file in sorted(data.iterdir())[::10]:
            (part / file.name).symlink_to(file.absolute())
    else:
        header, *rows = data.read_bytes().splitlines(keepends=True)
        part.write_bytes(b"".join([header, *rows[::10]]))
    return part


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a flat folder of pictures, or a CSV or TSV")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        few, many = (
            quantbench("run", arguments.model, "--data", data, "--out", folder, spec=SPEC).peak_gb
            for data in (a_tenth_of(arguments.data, Path(folder)), arguments.data)
        )
    print_table(
        ("GB for a tenth", "GB for all", "Ratio"), [[f"{x:.2f}" for x in (few, many, many / few)]]
    )
