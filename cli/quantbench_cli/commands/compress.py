"""quantbench compress"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from quantbench.errors import BadInput
from quantbench_cli import options


def compress(
    model: options.ModelPath,
    variant: Annotated[
        str, typer.Option(metavar="NAME", help="A preset, or a recipe of the spec.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The new model.")],
    calibration: options.CalibrationPath = None,
    config: options.ConfigPath = None,
    runtime: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="RUNTIME",
            help="The runtime that will run it.",
            show_default="the spec's first, or onnxruntime-cpu",
        ),
    ] = None,
    device: options.Device = None,
) -> None:
    """Build one variant, without measuring it."""
    from quantbench_workers.jobs import warm_up

    warm_up(device)
    spec = options.spec_from(config, variant, runtime)
    options.check_one_recipe(spec, variant, lacks=None if calibration else "--calibration")
    if output.is_dir():
        raise BadInput(f"'{output}' is a folder.", "Give -o the path of a file.")

    from quantbench_cli.local import runner
    from quantbench_cli.local.compressing import compress_into

    runner.check_writable(output.parent)
    with runner.local_workspace() as workspace:
        request = runner.read_request(spec, model, None, calibration, workspace, scored=False)
        written = compress_into(output, request, workspace)
    print(f"Wrote {', '.join(map(str, written))}", file=sys.stderr)
