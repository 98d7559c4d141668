"""quantbench submit"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from quantbench.errors import BadInput, QuantbenchError
from quantbench_cli import gating, options


def submit(
    model: options.ModelPath,
    url: options.Url,
    data: options.DataPath = None,
    calibration: options.CalibrationPath = None,
    config: options.ConfigPath = None,
    variants: options.Variants = None,
    runtimes: options.Runtimes = None,
    batch_sizes: options.BatchSizes = None,
    price_per_hour: options.Price = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the run, and print its result.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON: the result, or without --wait the run's id.")
    ] = False,
    gate_drop: gating.Drop = None,
    gate_speedup: gating.Speedup = None,
    gate_slowdown: gating.Slowdown = None,
    baseline: gating.Baseline = None,
    summary: gating.Summary = None,
    commit: gating.Commit = None,
    labels: gating.Labels = None,
) -> None:
    """Upload a model to a server, and start a run there."""
    from quantbench.client.client import Client
    from quantbench_cli.service.submission import follow_run, send_run
    from quantbench_cli.terminal import print_result

    spec = options.spec_from(config, variants, runtimes, batch_sizes, price_per_hour=price_per_hour)
    brought = [Path(variant.file) for variant in spec.variants if variant.file]
    for path in filter(None, [model, data, calibration, *brought]):
        options.existing(path)

    if not wait and (gate_drop, gate_speedup, gate_slowdown, summary) != (None,) * 4:
        raise BadInput("Gates and --summary need the result.", "Add --wait.")
    tags = gating.tags_from(commit, labels)
    gating.check_summary_path(summary)

    with Client(url) as client:
        gates = gating.gates_from(gate_drop, gate_speedup, gate_slowdown, baseline, client.result)
        run_id = send_run(client, spec, model, data, calibration, tags)
        page = f"{client.url}/runs/{run_id}"
        print(f"Run {run_id} is at {page}", file=sys.stderr)
        if not wait:
            print(json.dumps({"id": run_id, "url": page}) if as_json else run_id)
            return
        try:
            run = follow_run(client, run_id)
        except KeyboardInterrupt:
            print(
                f"The run goes on. To end it: quantbench cancel {run_id} --url {client.url}",
                file=sys.stderr,
            )
            raise
        result = client.result(run_id)

    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print_result(result)
    gating.report(result, gates, summary, page)
    if run.failure:
        raise QuantbenchError(f"Run {run_id} failed.", run.failure)
