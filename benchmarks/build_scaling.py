"""Show that building int8 takes time in line with the layers, even when the self-check searches."""

import argparse
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from common import print_table, quantbench
from quantbench.planning.request import RunRequest
from quantbench.schema.assets import Dataset, Model
from quantbench.schema.spec_reader import parse_spec
from quantbench.settings import Settings
from quantbench.storage.local import Store
from quantbench_workers.compress.build import build_variant
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.models.check import inspect_model
from quantbench_workers.workspace import open_workspace

WIDTH, SAMPLES = 64, 64


def write_chain(folder: Path, layers: int) -> None:
    """Gemm and Relu. Each is close to the identity, so the errors of all layers reach the end."""
    rng = np.random.default_rng(0)
    names, nodes, weights = [f"x{index}" for index in range(layers + 1)], [], []
    for source, result in pairwise(names):
        weight = np.eye(WIDTH) + rng.standard_normal((WIDTH, WIDTH)) * (WIDTH * layers) ** -0.5
        weights.append(numpy_helper.from_array(weight.astype(np.float32), f"{result}_weight"))
        nodes += [
            helper.make_node("Gemm", [source, weights[-1].name], [f"{result}_sum"], f"to_{result}"),
            helper.make_node("Relu", [f"{result}_sum"], [result]),
        ]
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])
        for name in (names[0], names[-1])
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", x0=rng.standard_normal((SAMPLES, WIDTH), np.float32))


def by_compress(folder: Path) -> float:
    flags = "--variant", "int8", "--calibration", folder / "data.npz", "-o", folder / "int8.onnx"
    return quantbench("compress", folder / "model.onnx", *flags).seconds


def by_build_job(folder: Path) -> float:
    """It also works out the layers' errors."""
    (folder / "store").mkdir()
    store, settings = Store(folder / "store"), Settings(home=folder, lock_dir=folder)
    with open_workspace(settings, store) as workspace:
        model = inspect_model(folder / "model.onnx", "model.onnx", workspace.new_folder())
        data = inspect_data(folder / "data.npz", "data.npz", workspace.new_folder())
        request = RunRequest(
            spec=parse_spec({"variants": ["int8"]}),
            model=Model(name="chain", manifest=model.stored(store.borrow), summary=model.summary),
            calibration=Dataset(
                name="data", manifest=data.stored(store.borrow), summary=data.summary
            ),
        )
        started = perf_counter()
        build_variant("int8", request, workspace)
        return perf_counter() - started


def seconds(build: Callable[[Path], float], layers: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_chain(Path(folder), layers)
        return build(Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs=2, default=(100, 1000), metavar=("FEW", "MANY"))
    counts = parser.parse_args().layers
    rows = []
    for name, build in (("quantbench compress", by_compress), ("A run's build job", by_build_job)):
        few, many = (seconds(build, count) for count in counts)
        rows.append((name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}"))
    print_table(("Building int8", *(f"Seconds for {x:,} layers" for x in counts), "Ratio"), rows)
