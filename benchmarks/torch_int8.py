"""int8 on torch-cpu: its kernels and speed, and its accuracy beside onnxruntime's for that file."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from common import QUALITY_HEADERS, print_table, quality_cells, run_workload

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds one folder for each workload")
    parser.add_argument("workloads", nargs="*", default=["distilbert"])
    arguments = parser.parse_args()
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as temporary:
            workload, out = arguments.folder / name, Path(temporary)
            spec = {"variants": ["int8"], "runtimes": ["torch-cpu"]}
            in_torch, _ = run_workload(workload, out / "torch", spec)
            int8 = in_torch.variant("int8")
            brought = {"name": "same", "file": str(out / "torch" / str(int8.file))}
            beside, _ = run_workload(workload, out / "onnxruntime", {"variants": [brought]})
        print_table(
            (name, *QUALITY_HEADERS),
            [
                ("torch-cpu", *quality_cells(in_torch, "int8")),
                ("onnxruntime-cpu, the same file", *quality_cells(beside, "same")),
            ],
        )
        products = (x.product for x in int8.profiles[0].layers if x.weights and x.product)
        kernels = Counter(f"{each.operator} in {each.precision}" for each in products)
        print_table(("torch's kernel", "Layers"), kernels.items())
        print_table(
            ("Batch size", "Speed-up in torch"),
            (
                (each.batch_size, f"{gain.value:.2f} ({gain.low:.2f}–{gain.high:.2f})")
                for each in int8.measurements
                if (gain := each.speedup)
            ),
        )
