"""Whole runs of models that are no plain classifiers."""

import numpy as np
import onnx
import pytest

from quantbench_workers.models.outputs import endings_of, unordered_outputs
from tests.builders import Net
from tests.e2e.commands.running import run


def written(folder, model, **data):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "evaluation.npz", **data)
    return folder


def test_every_variant_draws_the_same_noise_and_a_brought_one_may_take_float16(tmp_path):
    def sampler(dtype):
        net = Net()
        x = net.op("Cast", net.input("x", "batch", 16, dtype=dtype), to=onnx.TensorProto.FLOAT)
        mean = net.gemm(net.relu(net.gemm(x, 16, 16)), 16, 16)
        return net.model(net.op("Add", mean, net.op("RandomNormalLike", mean), name="latent"))

    onnx.save(sampler(np.float16), tmp_path / "half.onnx")
    folder = written(tmp_path, sampler(np.float32), x=Net().random(90, 16))

    _, result, variants = run(
        folder, tmp_path / "out", variants=["int8", {"name": "half", "file": "half.onnx"}]
    )

    assert variants["int8"]["quality"][0]["sqnr_db"] > 20
    assert variants["int8"]["steps"][0]["skipped"] == {}
    assert 60 < variants["half"]["quality"][0]["sqnr_db"] < 100
    assert [each["status"] for each in variants["half"]["measurements"]] == ["ok", "ok"]
    assert any("draws random numbers" in note for note in result["notes"])
    handed_over = onnx.load(tmp_path / "out" / variants["int8"]["file"])
    assert "seed" not in {each.name for node in handed_over.graph.node for each in node.attribute}


@pytest.mark.parametrize(("then", "is_unordered"), [("Identity", True), ("ScatterElements", False)])
def test_an_output_is_unordered_after_a_selection_unless_that_is_scattered_back(then, is_unordered):
    net = Net()
    x = net.input("x", "batch", 8)
    k = net.weight(np.array([3]))
    net.nodes.append(onnx.helper.make_node("TopK", [x, k], ["best", "places"]))
    last = net.op(then, *(["best"] if is_unordered else [x, "places", "best"]))
    graph = net.graph(last, plain := net.op("Flatten", net.op("Sigmoid", x)))

    assert unordered_outputs(graph) == ((last,) if is_unordered else ())
    assert endings_of(graph)[plain] == "Sigmoid"
