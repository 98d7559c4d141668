"""Build int8 with quantbench, onnxruntime and NNCF, and measure all the files in one run.

A build is timed once, from its command's start, with an empty cache. The files are timed at batch
size 1 on all cores. peers.py has the other tools' settings.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from common import (
    QUALITY_HEADERS,
    Cost,
    print_table,
    quality_cells,
    quantbench,
    run_workload,
    watched,
)
from peers import is_transformer

OURS = {
    "quantbench int8": {"quantize": {}},
    "quantbench minmax": {"quantize": {"calibration": "minmax"}},
}
REFERENCE = "ort-static"


def compare(workload: Path, peer_python: str, scratch: Path) -> None:
    peers = [REFERENCE, "ort-static-7bit", "nncf"]
    if is_transformer(workload):
        peers += ["ort-dynamic", "ort-dynamic-7bit"]
    files = {name: scratch / f"{name}.onnx" for name in [*OURS, *peers]}
    costs: dict[str, Cost] = {}
    for name, step in OURS.items():
        costs[name] = quantbench(
            *("compress", workload / "model.onnx", "--variant", name, "-o", files[name]),
            *("--calibration", workload / "calibration.npz"),
            spec={"variants": [{"name": name, "steps": [step]}]},
        )
    for name in peers:
        script = Path(__file__).with_name("peers.py")
        costs[name] = watched([peer_python, script, name, workload, files[name]])
    variants = [{"name": name, "file": str(file)} for name, file in files.items()]
    spec = {"variants": variants, "sweep": {"batch_sizes": [1]}}
    result, _ = run_workload(workload, scratch / "out", spec)
    print_table(
        (workload.name, *QUALITY_HEADERS, f"Build time over {REFERENCE}'s", "Build GB"),
        (
            (
                name,
                *quality_cells(result, name),
                f"{cost.seconds / costs[REFERENCE].seconds:.2f} ({cost.seconds:.0f} s)",
                f"{cost.peak_gb:.2f}",
            )
            for name, cost in costs.items()
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds one folder for each workload")
    parser.add_argument("workloads", nargs="*", default=["resnet18", "resnet50", "distilbert"])
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has nncf")
    arguments = parser.parse_args()
    for each in arguments.workloads:
        with tempfile.TemporaryDirectory() as temporary:
            compare(arguments.folder / each, arguments.peer_python, Path(temporary))
