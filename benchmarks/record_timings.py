"""Record this machine's own noise: one model measured again and again, as a schedule would.

python benchmarks/record_timings.py MODEL RUNS FILE

Each run also times the model beside its own copy, as a confirming run does. benchmarks/alerts.py
replays FILE.
"""

import sys
from pathlib import Path

from quantbench.analysis.conclude import conclude
from quantbench.analysis.regressions.series import snapshot_of
from quantbench.planning.dag import plan
from quantbench.planning.request import Controls, EarlierFile
from quantbench.schema.spec_reader import parse_spec
from quantbench_cli.local.runner import local_workspace, read_request
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.jobs.execute import execute


def main(model: str, runs: str, file: str) -> None:
    spec = parse_spec({"variants": [], "sweep": {"batch_sizes": [1, 2]}, "timing": {"seconds": 2}})
    with local_workspace() as workspace, Path(file).open("a") as lines:
        request = read_request(spec, Path(model), None, None, workspace)
        job = plan(spec)[0]
        copies = tuple(
            EarlierFile(
                target=job.subject, variant="fp32", point=x, manifest=request.model.manifest
            )
            for x in spec.sweep.points(usable_cores())
        )
        request = request.model_copy(update={"controls": Controls(earlier=copies)})
        for _ in range(int(runs)):
            result = conclude(request, {job.key: execute(job, request, {}, workspace)})
            print(snapshot_of(result).model_dump_json(), file=lines, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
