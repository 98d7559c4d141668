"""The built-in example: a small network, trained on the spot to read handwritten digits.

The pictures are the UCI "Optical Recognition of Handwritten Digits" set (Alpaydin and Kaynak,
CC BY 4.0), which scikit-learn ships. Nothing is downloaded.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir
from PIL import Image

from quantbench.errors import Unsupported
from quantbench_workers import progress
from quantbench_workers.arrays import Array

if TYPE_CHECKING:
    from torch import nn

_SIDE = 16
_CHANNELS = ((1, 32), (32, 64), (64, 128), (128, 128))
_POOLED_AFTER = 1  # the index of the convolution after which the picture is halved
_EVALUATION, _CALIBRATION, _AS_PICTURES = 700, 200, 60
_EPOCHS, _BATCH = 6, 32


def write_example(folder: Path) -> None:
    """Write model.onnx, calibration.npz and evaluation.npz. The last is never trained on."""
    try:
        import torch  # noqa: F401
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise Unsupported(
            f"The example needs {error.name}.", "Install quantbench with its 'example' extra."
        ) from error
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pictures = (digits.images[order, None] / 16).repeat(2, axis=2).repeat(2, axis=3)
    pictures, labels = pictures.astype(np.float32), digits.target[order]
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "evaluation.npz", image=pictures[:_EVALUATION], labels=labels[:_EVALUATION])
    pictures, labels = pictures[_EVALUATION:], labels[_EVALUATION:]
    np.savez(folder / "calibration.npz", image=pictures[:_CALIBRATION])
    ir.save(_as_onnx(_train(pictures, labels)), folder / "model.onnx")


def as_pictures(samples: Path, folder: Path) -> list[Path]:
    """Write the first few as PNG files, which have no labels."""
    with np.load(samples) as arrays:
        digits = (255 * arrays["image"][:_AS_PICTURES, 0]).astype(np.uint8)
    paths = [folder / f"{number:02}.png" for number in range(len(digits))]
    for digit, path in zip(digits, paths, strict=True):
        Image.fromarray(digit).save(path)
    return paths


def _train(pictures: Array, labels: Array) -> "nn.Sequential":
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential()
    for index, (inputs, outputs) in enumerate(_CHANNELS):
        network.extend(
            [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
        )
        if index == _POOLED_AFTER:
            network.append(nn.MaxPool2d(2))
    network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(_CHANNELS[-1][1], 10)])
    x, y = torch.from_numpy(pictures), torch.from_numpy(labels)
    batches = [
        rows for _ in range(_EPOCHS) for rows in torch.randperm(len(x)).chunk(len(x) // _BATCH)
    ]
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for rows in progress.track("Training the example", batches, len(batches)):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(x[rows]), y[rows]))
        optimizer.step()
        schedule.step()
    return network.eval()


def _as_onnx(network: "nn.Sequential") -> ir.Model:
    # Seven kinds of module do not justify the packages that torch's own exporter needs.
    operators: dict[str, tuple[str, dict[str, int | list[int]]]] = {
        "Conv2d": ("Conv", {"pads": [1, 1, 1, 1]}),
        "BatchNorm2d": ("BatchNormalization", {}),
        "ReLU": ("Relu", {}),
        "MaxPool2d": ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        "AdaptiveAvgPool2d": ("GlobalAveragePool", {}),
        "Flatten": ("Flatten", {}),
        "Linear": ("Gemm", {"transB": 1}),
    }
    image = ir.val("image", ir.DataType.FLOAT, ["batch", 1, _SIDE, _SIDE])
    graph = ir.Graph([image], [], nodes=[], opset_imports={"": 17}, name="digits")
    tape, current = ir.tape.Tape(graph), image
    for index, module in enumerate(network):
        op_type, attributes = operators[type(module).__name__]
        name = f"{op_type.lower()}{index}"
        weights = [
            tape.initializer(ir.tensor(tensor.numpy()), f"{name}.{key}")
            for key, tensor in module.state_dict().items()
            if tensor.is_floating_point()
        ]
        current = tape.op(op_type, [current, *weights], attributes, name=name)
    current.name, current.dtype, current.shape = (
        "logits",
        ir.DataType.FLOAT,
        ir.Shape(["batch", 10]),
    )
    graph.outputs.append(current)
    return ir.Model(graph, ir_version=8)
