"""Show that calibration's memory does not grow with the samples, for every calibrator."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from common import print_table, quantbench

CALIBRATORS = ("minmax", "percentile", "entropy", "mse", "pow2-minmse", "pow2-nonoverflow")
FEW, MANY = 100, 1000


def peak_gb(model: Path, samples: Path, calibrator: str) -> float:
    variant = {"name": "tried", "steps": [{"quantize": {"calibration": calibrator}}]}
    return quantbench(
        *("compress", model, "--variant", "tried", "--calibration", samples),
        *("-o", samples.with_suffix(".onnx")),
        spec={"variants": [variant]},
    ).peak_gb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, help="one workload's folder")
    workload = parser.parse_args().workload
    with tempfile.TemporaryDirectory() as temporary:
        arrays = dict(np.load(workload / "calibration.npz"))
        files = [Path(temporary, f"{count}.npz") for count in (FEW, MANY)]
        for file, count in zip(files, (FEW, MANY), strict=True):
            # Samples are repeated where there are too few, which memory does not notice.
            np.savez(
                file, **{key: np.resize(a, (count, *a.shape[1:])) for key, a in arrays.items()}
            )
        rows = []
        for name in CALIBRATORS:
            few, many = (peak_gb(workload / "model.onnx", file, name) for file in files)
            rows.append((name, f"{few:.2f}", f"{many:.2f}", f"{many / few:.2f}"))
    print_table(("Calibrator", f"GB for {FEW}", f"GB for {MANY}", "Ratio"), rows)
