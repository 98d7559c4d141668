"""quantbench import"""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantbench.errors import TooLarge
from quantbench_cli.options import existing_file

if TYPE_CHECKING:
    from quantbench.importers import Imported

app = typer.Typer(
    no_args_is_help=True,
    help="Turn another tool's configuration into a spec, or its figures into a result.",
)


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
    from quantbench.importers.quark.recipe import import_quark

    is_preset = str(file).isidentifier() and not file.exists()
    _print(import_quark(str(file) if is_preset else _content(file)))


@app.command()
def gaudi(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE|NAME",
            help="A gaudi_config.json, its folder, or its name on the hub, as Habana/vit.",
        ),
    ],
) -> None:
    """Print the spec for a Gaudi configuration, with the old hmp_* keys or the present ones."""
    from quantbench.importers.gaudi import import_gaudi

    name = "gaudi_config.json"
    is_on_hub = re.fullmatch(r"(hf:)?[\w.-]+/[\w.@-]+", str(file)) and file.suffix != ".json"
    if is_on_hub and not file.exists():
        from quantbench_workers.models.hub.download import download_file

        file = download_file(str(file), name)
    _print(import_gaudi(_content(file / name if file.is_dir() else file)))


@app.command()
def trtexec(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE…", help="Its logs, and its timing, profile and layer files."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for result.json and report.html.")
    ],
) -> None:
    """Write a result and a report from what trtexec measured."""
    from quantbench.importers.trtexec.result import MAX_FILE_BYTES, import_trtexec
    from quantbench_cli.local.out_folder import write_out
    from quantbench_cli.local.runner import check_writable
    from quantbench_cli.terminal import print_result
    from quantbench_frontend.exports.report import render_report

    check_writable(out)
    for file in files:
        if existing_file(file).stat().st_size > MAX_FILE_BYTES:
            raise TooLarge(
                f"'{file}' is over {MAX_FILE_BYTES >> 20} MiB.", "Run trtexec without --verbose."
            )
    # Without the folders that they all share, which the result has no use for.
    shared = os.path.commonpath([file.absolute().parent for file in files])
    result = import_trtexec({os.path.relpath(file, shared): file.read_bytes() for file in files})
    report = out / "report.html"
    texts = {report: render_report(result), out / "result.json": result.model_dump_json(indent=1)}
    write_out(out, texts)
    print_result(result)
    print(f"The report is {report}", file=sys.stderr)


def _content(file: Path) -> bytes:
    from quantbench.schema.spec_reader import MAX_SPEC_BYTES

    with existing_file(file).open("rb") as stream:
        return stream.read(MAX_SPEC_BYTES + 1)


def _print(imported: "Imported") -> None:
    from quantbench.schema.spec_reader import as_yaml

    print(as_yaml(imported.spec), end="")
    for key, why in imported.not_honoured.items():
        print(f"Not honoured: {key}: {why}.", file=sys.stderr)
    for note in imported.notes:
        print(f"Note: {note}", file=sys.stderr)
