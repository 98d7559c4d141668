"""Quantize a workload with another tool: python peers.py RECIPE WORKLOAD OUTPUT.onnx [CONFIG]

It imports nothing of quantbench, so that it can run in an environment of its own.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

import numpy as np


def samples(workload: Path) -> list[dict[str, Any]]:
    if (folder := workload / "calibration").is_dir():  # a file for each call, of its own size
        return [dict(np.load(each)) for each in sorted(folder.iterdir())]
    arrays = dict(np.load(workload / "calibration.npz"))
    arrays.pop("labels", None)
    count = len(next(iter(arrays.values())))
    return [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]


def is_transformer(workload: Path) -> bool:
    return not samples(workload)[0].keys().isdisjoint(["input_ids", "input_values"])


def reader_of(workload: Path) -> Any:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._feeds: Iterator[dict[str, Any]] = iter(samples(workload))

        def get_next(self) -> dict[str, Any] | None:
            return next(self._feeds, None)

    return Reader()


def onnxruntime_static(workload: Path, output: Path, *, reduce_range: bool) -> None:
    """MinMax with the types that run fastest, and the operators that do not ruin a transformer."""
    from onnxruntime import quantization

    quantization.quantize_static(
        workload / "model.onnx",
        output,
        reader_of(workload),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["MatMul", "Gemm"] if is_transformer(workload) else None,
    )


def onnxruntime_dynamic(workload: Path, output: Path, *, seven_bits: bool) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        workload / "model.onnx",
        output,
        per_channel=seven_bits,
        reduce_range=seven_bits,
        # Its integer convolutions are slower than float ones.
        op_types_to_quantize=None if "input_ids" in samples(workload)[0] else ["MatMul", "Gemm"],
    )


def nncf_defaults(workload: Path, output: Path) -> None:
    import nncf
    import onnx

    kind = nncf.ModelType.TRANSFORMER if is_transformer(workload) else None
    model = onnx.load(workload / "model.onnx")
    onnx.save(nncf.quantize(model, nncf.Dataset(samples(workload)), model_type=kind), output)


def quark_adaround(workload: Path, output: Path, configuration: Path) -> None:
    """`configuration` is your own Python, which leaves a Config in a variable. It is run."""
    import runpy

    from quark.onnx import ModelQuantizer
    from quark.onnx.quantization.config import Config, QuantizationConfig

    known = {"Config": Config, "QuantizationConfig": QuantizationConfig}
    made = runpy.run_path(str(configuration), known).values()
    config = next(each for each in made if isinstance(each, Config))
    os.chdir(output.parent)  # it leaves reports in the current folder
    quantizer = ModelQuantizer(config)
    quantizer.quantize_model(str(workload / "model.onnx"), str(output), reader_of(workload))


if __name__ == "__main__":
    recipe, folder, file = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    if recipe.startswith("ort-static"):
        onnxruntime_static(folder, file, reduce_range=recipe.endswith("7bit"))
    elif recipe.startswith("ort-dynamic"):
        onnxruntime_dynamic(folder, file, seven_bits=recipe.endswith("7bit"))
    elif recipe == "quark":
        quark_adaround(folder, file, Path(sys.argv[4]))
    else:
        nncf_defaults(folder, file)
