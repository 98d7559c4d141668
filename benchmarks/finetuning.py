"""Build the fine-tuned presets from unlabelled samples, and Quark's AdaRound beside ours.

distilbert-text has the model as a transformers folder, and its sentences as TSV files. The
published Quark configuration is power-of-two MinMSE for an NPU, with AdaRound for 100 iterations at
batch size 2; both tools' files are scored in onnxruntime. ResNet-18's last layer stays dense, since
no sparse kernel takes 1,000 outputs. A build's cost counts only if it has the machine to itself.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

from common import (
    QUALITY_HEADERS,
    Cost,
    files_of,
    print_table,
    quality_cells,
    quantbench,
    run_workload,
    watched,
)


def without_labels(samples: Path, scratch: Path) -> Path:
    """Of a TSV, the first column is kept."""
    copy = scratch / f"unlabelled{samples.suffix}"
    if samples.suffix == ".tsv":
        copy.write_bytes(b"\n".join(x.split(b"\t")[0] for x in samples.read_bytes().splitlines()))
    else:
        np.savez(copy, **{name: x for name, x in np.load(samples).items() if name != "labels"})
    return copy


def compare(arguments: argparse.Namespace, scratch: Path) -> None:
    workload = arguments.workload.absolute()
    model, calibration, _ = files_of(workload)
    calibration = without_labels(calibration, scratch)
    costs: dict[str, Cost] = {}

    def build(name: str, spec: object = None) -> None:
        costs[name] = quantbench(
            *("compress", model, "--variant", name),
            *("--calibration", calibration, "-o", scratch / f"{name}.onnx"),
            spec=spec,
            home=scratch / "home" if arguments.shared_cache else None,
        )

    for name in arguments.presets:
        build(name)
    if configuration := arguments.quark:
        command = [sys.executable, "-m", "quantbench_cli", "import", "quark", configuration]
        spec = yaml.safe_load(subprocess.check_output(command))
        spec["variants"][0]["name"] = "imported"
        build("imported", spec)
        script, theirs = Path(__file__).with_name("peers.py"), scratch / "quark.onnx"
        # Its first import compiles C++, which is no part of a build's time.
        watched([arguments.peer_python, "-c", "import quark.onnx"])
        costs["quark"] = watched(
            [arguments.peer_python, script, "quark", workload, theirs, configuration.absolute()]
        )
    variants = [{"name": name, "file": str(scratch / f"{name}.onnx")} for name in costs]
    spec = {"variants": variants, "sweep": {"batch_sizes": [1]}, "timing": {"seconds": 2}}
    result, _ = run_workload(workload, scratch / "out", spec)
    print_table(
        (workload.name, *QUALITY_HEADERS, "Build seconds", "Build GB"),
        (
            (name, *quality_cells(result, name), f"{cost.seconds:.0f}", f"{cost.peak_gb:.2f}")
            for name, cost in costs.items()
        ),
    )
    if configuration:
        print(f"Our time over Quark's: {costs['imported'].seconds / costs['quark'].seconds:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, help="the folder of one workload")
    parser.add_argument("presets", nargs="*")
    parser.add_argument("--quark", type=Path, help="a Quark configuration, as Python")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has amd-quark")
    parser.add_argument(
        "--shared-cache", action="store_true", help="let a preset reuse the steps of earlier ones"
    )
    with tempfile.TemporaryDirectory() as temporary:
        compare(parser.parse_args(), Path(temporary))
