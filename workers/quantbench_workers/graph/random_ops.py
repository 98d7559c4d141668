"""Make a model's random operators draw the same numbers in every variant."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from quantbench_workers.graph.io import load_model, save_model

RANDOM = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)


def seed_random_ops(model: ir.Model) -> None:
    """By their order. A runtime's own seed goes by the node's place, which rewrites change."""
    for number, node in enumerate(_random_nodes(model), start=1):
        node.attributes["seed"] = ir.AttrFloat32("seed", node.attributes.get_float("seed", number))


def seeded_copy(path: Path, folder: Path) -> Path:
    seed_random_ops(model := load_model(path))
    save_model(model, folder / "seeded.onnx", "seeded.weights")
    return folder / "seeded.onnx"


def _random_nodes(model: ir.Model) -> Iterator[ir.Node]:
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        yield from (
            node for node in graph.all_nodes() if node.op_type in RANDOM and not node.domain
        )
