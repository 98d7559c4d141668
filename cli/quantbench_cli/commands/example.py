"""quantbench example"""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from quantbench.errors import BadInput


def example(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Train a small model that reads digits, and write it with samples to try things on."""
    from quantbench_cli.local.runner import check_writable, write_together
    from quantbench_workers.example import as_pictures, write_example

    check_writable(folder)
    for path in (folder / name for name in ("model.onnx", "samples.npz", "pictures")):
        if path.exists():
            raise BadInput(f"'{path}' is there already.", "Choose another folder.")
    print("Training the example's model…", file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        write_example(made := Path(name))
        pictures = as_pictures(made / "evaluation.npz", made)
        write_together(
            {
                folder / "model.onnx": made / "model.onnx",
                folder / "samples.npz": made / "evaluation.npz",
                **{folder / "pictures" / each.name: each for each in pictures},
            }
        )
    print(f"Wrote model.onnx, samples.npz and pictures/ to {folder}", file=sys.stderr)
