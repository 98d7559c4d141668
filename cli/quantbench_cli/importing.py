"""quantbench import"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from quantbench_cli.options import existing_file

app = typer.Typer(no_args_is_help=True, help="Turn another tool's configuration into a spec.")


@app.command()
def quark(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="JSON, YAML or pasted Python; or a preset's name, such as XINT8."
        ),
    ],
) -> None:
    """Print the spec for an AMD Quark configuration. Python is parsed, and never run."""
    from quantbench.importers.quark import import_quark
    from quantbench.spec_reader import MAX_SPEC_BYTES, as_yaml

    if str(file).isidentifier() and not file.exists():
        imported = import_quark(str(file))
    else:
        with existing_file(file).open("rb") as stream:
            imported = import_quark(stream.read(MAX_SPEC_BYTES + 1))
    print(as_yaml(imported.spec), end="")
    for key, why in imported.not_honoured.items():
        print(f"Not honoured: {key}: {why}.", file=sys.stderr)
    for note in imported.notes:
        print(f"Note: {note}", file=sys.stderr)
