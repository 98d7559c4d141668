"""quantbench run and tune"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantbench.errors import QuantbenchError
from quantbench_cli import gating, options

if TYPE_CHECKING:
    from quantbench.analysis.gates import Gates
    from quantbench.schema.options.tags import Tags
    from quantbench.schema.spec import Spec


def run(
    model: options.ModelPath,
    out: options.Out,
    data: options.DataPath = None,
    calibration: options.CalibrationPath = None,
    config: options.ConfigPath = None,
    variants: options.Variants = None,
    runtimes: options.Runtimes = None,
    batch_sizes: options.BatchSizes = None,
    price_per_hour: options.Price = None,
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
    """Build a model's variants, measure them here, and name the one to use."""
    from quantbench_workers.jobs import warm_up

    warm_up(device)
    spec = options.spec_from(config, variants, runtimes, batch_sizes, price_per_hour=price_per_hour)
    gates = gating.gates_from(gate_drop, gate_speedup, gate_slowdown, baseline)
    tags = gating.tags_from(commit, labels)
    run_here(spec, model, data, calibration, device, out, gates, summary, tags, as_json=as_json)


def run_here(
    spec: "Spec",
    model: Path,
    data: Path | None,
    calibration: Path | None,
    device: str | None,
    out: Path,
    gates: "Gates",
    summary: Path | None,
    tags: "Tags",
    *,
    as_json: bool,
) -> None:
    from quantbench_cli.local import runner
    from quantbench_cli.local.measuring import measure_into
    from quantbench_cli.local.remedies import Remedies
    from quantbench_cli.terminal import print_result
    from quantbench_frontend.rendering import compile_report

    gating.check_summary_path(summary)
    runner.check_writable(out / "variants")
    compile_report()  # while the fork server imports
    with runner.local_workspace() as workspace:
        request = runner.read_request(spec, model, data, calibration, workspace)
        result = measure_into(out, request.model_copy(update={"tags": tags}), workspace, model)
    flags = {"--data": data, "--calibration": calibration, "--device": device}
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print_result(result, Remedies(result, model, flags, out).command_for)
    print(f"The report is {out / 'report.html'}", file=sys.stderr)
    gating.report(result, gates, summary)
    if result.failure:
        raise QuantbenchError("The model itself could not be measured.", result.failure)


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
        typer.Option(
            metavar="N", help="Stop tuning a kernel after this many trials without a gain."
        ),
    ] = None,
    data: options.DataPath = None,
    calibration: options.CalibrationPath = None,
    config: options.ConfigPath = None,
    variants: options.Variants = None,
    runtimes: options.Runtimes = None,
    batch_sizes: options.BatchSizes = None,
    price_per_hour: options.Price = None,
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
    from quantbench_workers.jobs import warm_up

    warm_up(device)
    settings = {"trials": trials, "minutes": minutes, "search": search, "patience": patience}
    spec = options.spec_from(config, variants, runtimes, batch_sizes, settings, price_per_hour)
    gates = gating.gates_from(gate_drop, gate_speedup, gate_slowdown, baseline)
    tags = gating.tags_from(commit, labels)
    run_here(spec, model, data, calibration, device, out, gates, summary, tags, as_json=as_json)
