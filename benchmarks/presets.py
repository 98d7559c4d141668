"""Run presets on the workloads with an empty cache, and give their figures and the run's cost."""

import argparse
import tempfile
from pathlib import Path

from common import QUALITY_HEADERS, print_table, quality_cells, run_workload

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds one folder for each workload")
    parser.add_argument("workloads", nargs="*", default=["resnet18", "resnet50", "distilbert"])
    parser.add_argument("--variants", default="fp32,int8,sparse")
    parser.add_argument("--keep", type=Path, help="a folder for the runs' results")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as temporary:
            out = (arguments.keep or Path(temporary)) / name
            spec = {"variants": arguments.variants.split(",")}
            result, cost = run_workload(arguments.folder / name, out, spec)
        print(f"{name}: the run took {cost.seconds:.0f} s and {cost.peak_gb:.2f} GB.\n")
        print_table(
            (name, *QUALITY_HEADERS, "Weights changed"),
            (
                (
                    variant.name,
                    *quality_cells(result, variant.name),
                    ", ".join(f"{step.weight_share:.1%}" for step in variant.steps),
                )
                for variant in result.variants
            ),
        )
