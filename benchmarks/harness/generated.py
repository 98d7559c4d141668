"""Models of real shapes with random weights. They show a device's speed, and need no download."""

import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

_VOCABULARY, _CLASSES, _HEAD_WIDTH = 1024, 16, 64


class _EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.heads = max(width // _HEAD_WIDTH, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            part.reshape(x.shape[0], x.shape[1], self.heads, -1).transpose(1, 2)
            for part in self.qkv(x).chunk(3, dim=-1)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        x = self.norms[0](x + self.out(mixed.transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.down(functional.gelu(self.up(x))))


class _Encoder(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(_VOCABULARY, width), nn.Linear(width, _CLASSES)
        self.blocks = nn.Sequential(*(_EncoderBlock(width) for _ in range(blocks)))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.table(ids))[:, 0])


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(_conv(inputs, width, 1), nn.ReLU()),
            *(_conv(width, width, 3, stride), nn.ReLU()),
            _conv(width, 4 * width, 1),
        )
        is_same = inputs == 4 * width and stride == 1
        self.shortcut = nn.Identity() if is_same else _conv(inputs, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.shortcut(x) + self.branch(x))


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2)


def _resnet(width: int, stages: tuple[int, ...]) -> nn.Module:
    layers: list[nn.Module] = [_conv(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    inputs = width
    for stage, blocks in enumerate(stages):
        for block in range(blocks):
            layers.append(_Bottleneck(inputs, width << stage, 2 if stage and not block else 1))
            inputs = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def write_encoder(folder: Path, width: int, blocks: int, tokens: int) -> None:
    """BERT-large has a width of 1024."""
    torch.manual_seed(0)
    _write(folder, _Encoder(width, blocks), torch.randint(_VOCABULARY, (64, tokens)))


def write_resnet(folder: Path, width: int, stages: tuple[int, ...], side: int) -> None:
    """ResNet-50 has a width of 64, and stages of 3, 4, 6 and 3 blocks."""
    torch.manual_seed(0)
    _write(folder, _resnet(width, stages), torch.randn(64, 3, side, side))


def _write(folder: Path, network: nn.Module, samples: torch.Tensor) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):  # that this exporter is the older one
        torch.onnx.export(
            network.eval(),
            (samples[:2],),
            folder / "model.onnx",
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    for name, half in zip(("calibration", "evaluation"), samples.chunk(2), strict=True):
        np.savez(folder / f"{name}.npz", x=half.numpy())
