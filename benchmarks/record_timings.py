"""Record this machine's own noise: one model measured again and again, as a schedule would.

python benchmarks/record_timings.py MODEL RUNS FILE

Each run also times the model beside its own copy, as a confirming run does. benchmarks/alerts.py
replays FILE.
"""

import sys
from pathlib import Path

from quantbench.analysis.conclude import conclude
from quantbench.analysis.history.series import snapshot_of
from quantbench.jobs.graph import plan
from quantbench.jobs.request import Controls, EarlierFile
from quantbench.spec_reader import parse_spec
from quantbench_cli.local import local_workspace, read_request
from quantbench_workers.execute import execute
from quantbench_workers.host import usable_cores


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
