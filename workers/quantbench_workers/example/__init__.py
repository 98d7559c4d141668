"""The built-in example: a small network, trained on the spot to read handwritten digits.

The images are the UCI "Optical Recognition of Handwritten Digits" set (Alpaydin and Kaynak,
CC BY 4.0), which scikit-learn ships. Nothing is downloaded.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir
from PIL import Image

from quantbench.extras import needing
from quantbench_workers.arrays import Array
from quantbench_workers.example.network import Network, train

_SIDE = 16
_EVALUATION, _CALIBRATION, _AS_PICTURES = 700, 200, 60


def write_example(folder: Path) -> None:
    """Write model.onnx, calibration.npz and evaluation.npz. The last is never trained on."""
    with needing("example", "The example"):
        from sklearn.datasets import load_digits
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pictures = (digits.images[order, None] / 16).repeat(2, axis=2).repeat(2, axis=3)
    pictures, labels = pictures.astype(np.float32), digits.target[order]
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "evaluation.npz", image=pictures[:_EVALUATION], labels=labels[:_EVALUATION])
    pictures, labels = pictures[_EVALUATION:], labels[_EVALUATION:]
    np.savez(folder / "calibration.npz", image=pictures[:_CALIBRATION])
    ir.save(_as_onnx(train(pictures, labels)), folder / "model.onnx")


def as_pictures(samples: Path, folder: Path) -> list[Path]:
    """Write the first few as PNG files, which have no labels."""
    with np.load(samples) as arrays:
        digits = (255 * arrays["image"][:_AS_PICTURES, 0]).astype(np.uint8)
    paths = [folder / f"{number:02}.png" for number in range(len(digits))]
    for digit, path in zip(digits, paths, strict=True):
        Image.fromarray(digit).save(path)
    return paths


def _as_onnx(network: Network) -> ir.Model:
    image = ir.val("image", ir.DataType.FLOAT, ["batch", 1, _SIDE, _SIDE])
    graph = ir.Graph([image], [], nodes=[], opset_imports={"": 17}, name="digits")
    tape = ir.tape.Tape(graph)

    def node(op_type: str, x: ir.Value, *weights: Array, **attributes: int | list[int]) -> ir.Value:
        name = f"{op_type.lower()}{len(graph)}"
        stored = (
            tape.initializer(ir.tensor(np.ascontiguousarray(each)), f"{name}.{index}")
            for index, each in enumerate(weights)
        )
        return tape.op(op_type, [x, *stored], attributes, name=name)

    x = image
    for block in network.blocks:
        x = node("Conv", x, block.filters, pads=[1, 1, 1, 1], strides=[block.stride] * 2)
        x = node("BatchNormalization", x, block.scale, block.shift, block.mean, block.variance)
        x = node("Relu", x)
    x = node("Flatten", node("GlobalAveragePool", x))
    x = node("Gemm", x, network.weight, network.bias, transB=1)
    x.name, x.dtype, x.shape = "logits", ir.DataType.FLOAT, ir.Shape(["batch", len(network.bias)])
    graph.outputs.append(x)
    return ir.Model(graph, ir_version=8)
