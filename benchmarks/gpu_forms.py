"""The accuracy of the files that are written for TensorRT, run in onnxruntime on the CPU."""

import argparse
import tempfile
from pathlib import Path

from common import QUALITY_HEADERS, files_of, print_table, quality_cells, quantbench, run_workload


def score(workload: Path, presets: list[str], scratch: Path) -> None:
    model, calibration, _ = files_of(workload)
    files = {preset: scratch / f"{preset}.onnx" for preset in presets}
    for preset, file in files.items():
        flags = "--variant", preset, "--for", "tensorrt", "--calibration", calibration, "-o", file
        quantbench("compress", model, *flags, home=scratch / "home")
    spec = {
        "variants": [{"name": preset, "file": str(file)} for preset, file in files.items()],
        "sweep": {"batch_sizes": [1]},
        "timing": {"seconds": 0.1, "loads": 1},  # a processor's speed says nothing of a GPU's
    }
    result, _ = run_workload(workload, scratch / "out", spec)
    print_table(
        (workload.name, *QUALITY_HEADERS[1:]),
        ((preset, *quality_cells(result, preset)[-5:]) for preset in presets),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, help="the folder of one workload")
    parser.add_argument("presets", nargs="*", default=["int8", "int8-fp16", "fp8", "fp8-fp16"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        score(arguments.workload.absolute(), arguments.presets, Path(temporary))
