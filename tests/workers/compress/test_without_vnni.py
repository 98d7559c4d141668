"""A processor whose int8 sums overflow. qemu plays one, so that this holds on any x86 machine."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from quantbench_workers.runtimes.forms import CPU_WITH_DOT_PRODUCTS, CPU_WITHOUT_VNNI
from tests.builders import Net
from tests.support import missing
from tests.workers.harness import compress, sqnr_db

ON_HASWELL = """
import numpy as np
from pathlib import Path
from quantbench_workers.runtimes.onnxruntime.cpu import OnnxRuntimeCpu
from quantbench_workers.runtimes.onnxruntime.session import Session

found, feeds = OnnxRuntimeCpu().probe(), {"x": np.load("x.npy")}
runs = [("cpu-7bit", {}), ("cpu-8bit", {}), ("cpu-8bit", found.against_saturation)]
outputs = [Session(Path(name), 1, options).run(feeds).popitem()[1] for name, options in runs]
np.save("y.npy", outputs)
print(found.form.name)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has this overflow")
def test_the_probe_picks_the_form_that_does_not_overflow(tmp_path):
    if not shutil.which("qemu-x86_64"):
        missing("qemu-x86_64")
    net = Net()
    weight = net.rng.uniform(0.5, 1, (64, 16))
    model = net.model(net.op("Gemm", net.input("x", "batch", 64), weight, np.zeros(16)))
    x = net.rng.uniform(0.5, 1, (16, 64)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    for form in (CPU_WITHOUT_VNNI, CPU_WITH_DOT_PRODUCTS):
        built = compress(model, {"x": x}, [{"quantize": {"calibration": "minmax"}}], form)
        onnx.save(built.model, tmp_path / form.name)

    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ON_HASWELL]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    seven, eight, mended = (sqnr_db(x @ weight, y) for y in np.load(tmp_path / "y.npy"))
    assert done.stdout.strip() == "cpu-7bit"
    assert eight < 20 < 40 < min(seven, mended)
