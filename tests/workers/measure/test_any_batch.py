"""Freeing a fixed batch size, and the check that proves it."""

import numpy as np
import pytest

from quantbench_cli.local.runner import local_workspace
from quantbench_workers.measure.any_batch import copy_for_any_batch
from tests.builders import Net, run_model
from tests.workers.harness import samples_of


def flattening(net, x, batch):
    return net.gemm(net.op("Reshape", x, [batch, -1]), 24, 5)


def heads_folded_into_the_batch(net, x, batch):
    heads = net.op("Softmax", net.op("Reshape", x, [batch * 2, -1, 6]))
    return net.op("Reshape", heads, [batch, 24])


def sequence_first(net, x, batch):
    halves = net.op("Reshape", net.op("Transpose", x, perm=[1, 0, 2]), [4, batch, 2, 3])
    return net.op("Transpose", net.op("Softmax", halves, axis=0), perm=[1, 0, 2, 3])


def class_token(net, x, batch):
    return net.op("Concat", np.tile(net.random(1, 1, 6), (batch, 1, 1)), x, axis=1)


def resizing(net, x, batch):
    return net.op("Resize", x, "", "", [batch, 4, 12])


def mixing_the_samples(net, x, batch):
    return net.op("Softmax", x, axis=0)


def summing_the_batch(net, x, batch):
    return net.op("ReduceMean", x, keepdims=0)


def freed(build, batch, folder, declared=None):
    net = Net()
    model = net.model(build(net, net.input("x", declared or batch, 4, 6), batch))
    data = {"x": net.random(12, 4, 6)}
    samples = samples_of(model, data, folder)
    with local_workspace() as workspace:
        fixed = copy_for_any_batch(folder / "model.onnx", samples, workspace, rounded=False)
        if fixed.copy_file:
            wanted = [run_model(model, {"x": x})[0] for x in np.split(data["x"], 12 // batch)]
            for size in (1, 7):
                copy = workspace.store.checkout(fixed.copy_file, folder)
                [got] = run_model(copy, {"x": data["x"][:size]})
                np.testing.assert_allclose(got, np.concatenate(wanted)[:size], atol=1e-5)
    return fixed


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "build", [flattening, heads_folded_into_the_batch, sequence_first, class_token, resizing]
)
def test_the_copy_gives_the_originals_outputs_at_any_size(build, batch, tmp_path):
    fixed = freed(build, batch, tmp_path)
    assert (fixed.size, fixed.obstacle, bool(fixed.rewritten)) == (batch, None, True)


def test_a_batch_that_is_declared_free_but_written_into_a_reshape(tmp_path):
    assert freed(flattening, 1, tmp_path, declared="batch").copy_file


@pytest.mark.parametrize(
    ("build", "words"), [(mixing_the_samples, "other outputs"), (summing_the_batch, "one row")]
)
def test_a_copy_that_would_compute_something_else_is_refused(build, words, tmp_path):
    fixed = freed(build, 1, tmp_path)
    assert fixed.copy_file is None
    assert words in fixed.obstacle
