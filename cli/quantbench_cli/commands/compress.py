"""quantbench compress"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from quantbench.errors import BadData, BadInput, BadSpec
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
    chosen = spec.variants[-1]
    if len(spec.variants) > 2 or chosen.is_brought:
        raise BadSpec(
            f"'{variant}' is not one recipe.", "Name one preset, or a variant with steps."
        )
    if calibration is None and chosen.needs_real_samples:
        raise BadData(
            f"'{chosen.name}' must be calibrated, and random inputs would ruin it.",
            "Give --calibration, or use int8-dynamic, int8-weights or sparse-magnitude, which "
            "need no samples.",
        )
    if output.is_dir():
        raise BadInput(f"'{output}' is a folder.", "Give -o the path of a file.")

    from quantbench_cli.local import runner
    from quantbench_cli.terminal import JobBars, print_steps
    from quantbench_workers.jobs.standalone import compress_standalone
    from quantbench_workers.process import progress
    from quantbench_workers.process.child import Child

    runner.check_writable(output.parent)
    with (
        runner.local_workspace() as workspace,
        Child(on_tick=runner.limits_in(workspace).check) as child,
    ):
        request = runner.read_request(spec, model, None, calibration, workspace, scored=False)
        if request.workload.makes_images:
            raise BadInput("A diffusers pipeline has no ONNX file to compress.", "Use 'run'.")
        title = f"Build {chosen.name}"
        with JobBars() as bars, progress.listening(partial(bars.update, title)):
            made = child.call(compress_standalone, chosen.name, request, workspace, output.name)
            bars.finish(title, None)
        places = {name: output.with_name(name) for name in made.file.files} | {
            made.file.entry: output
        }
        runner.write_together(
            {places[name]: workspace.store.path(digest) for name, digest in made.file.files.items()}
        )
    print_steps(made.steps, made.notes)
    print(f"Wrote {', '.join(map(str, places.values()))}", file=sys.stderr)
