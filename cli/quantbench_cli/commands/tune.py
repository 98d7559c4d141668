"""quantbench tune"""

from typing import Annotated

import typer

from quantbench_cli import gating, options
from quantbench_cli.commands.run import run_here


def tune(
    model: options.ModelPath,
    out: options.Out,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="The most candidates to measure.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="The longest that tuning may take.")
    ] = None,
    search: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="evolutionary or random.", show_default="evolutionary"),
    ] = None,
    patience: Annotated[
        int | None,
        typer.Option(metavar="N", help="A task stops after this many trials without a gain."),
    ] = None,
    data: options.DataPath = None,
    calibration: options.CalibrationPath = None,
    config: options.ConfigPath = None,
    variants: options.Variants = None,
    runtimes: options.Runtimes = None,
    batch_sizes: options.BatchSizes = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
    gate_drop: gating.Drop = None,
    gate_speedup: gating.Speedup = None,
    gate_slowdown: gating.Slowdown = None,
    baseline: gating.Baseline = None,
    summary: gating.Summary = None,
    commit: gating.Commit = None,
    labels: gating.Labels = None,
) -> None:
    """Tune TVM's kernels for a model here, and compare untuned, tuned and onnxruntime."""
    settings = {"trials": trials, "minutes": minutes, "search": search, "patience": patience}
    spec = options.spec_from(config, variants, runtimes, batch_sizes, tune=settings)
    gates = gating.gates_from(gate_drop, gate_speedup, gate_slowdown, baseline)
    tags = gating.tags_from(commit, labels)
    run_here(spec, model, data, calibration, device, out, gates, summary, tags, as_json=as_json)
