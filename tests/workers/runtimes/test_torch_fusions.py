"""Exported attention, GELU and layer norms run as one kernel each, with onnxruntime's results."""

import io

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

from quantbench_workers.runtimes.forms import TORCH
from quantbench_workers.runtimes.registry import RUNTIMES
from tests.builders import Net, run_model
from tests.workers.harness import compress, sqnr_db
from tests.workers.runtimes.loading import load, saved, setup_for

CPU, FUSED = "torch-cpu", "_scaled_dot_product_flash_attention_for_cpu"
X = Net().random(2, 3, 5, 8)
KEPT = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], bool)[:, None, None]
FEEDS, LOWEST = {"x": X, "kept": KEPT}, torch.finfo(torch.float32).min
OTHERS = {"x": X[::-1] * 2, "kept": KEPT[::-1]}


@pytest.fixture(autouse=True)
def brief_profiles(monkeypatch):
    monkeypatch.setattr(
        "quantbench_workers.runtimes.torch.profile.call_for_a_profile",
        lambda call: (call(), call()),
    )


def exported(function, opset=17):
    class Module(torch.nn.Module):
        def forward(self, x, kept):
            return function(x, kept), ~kept

    file, inputs = io.BytesIO(), tuple(map(torch.from_numpy, FEEDS.values()))
    torch.onnx.export(
        Module(), inputs, file, input_names=list(FEEDS), opset_version=opset, dynamo=False
    )
    return onnx.load_from_string(file.getvalue())


def run(model, folder):
    """Its output for other inputs than it was recorded with, and the kernels that ran."""
    path = saved(model, folder)
    with load(CPU, path, FEEDS) as engine:
        engine.run(FEEDS)
        got, _ = engine.run(OTHERS).values()
    executed = RUNTIMES[CPU].profile(path, setup_for(CPU, FEEDS), FEEDS)
    return got, [each.operator for each in executed]


def scores(x):
    return x @ x.cos().transpose(-1, -2)


def with_a_mask(x, kept):
    return (x @ x.transpose(-1, -2) / 3 + torch.where(kept, 0, LOWEST)).softmax(-1) @ x


def padded_rows(x, kept, number=-65000):
    """A padded token sees no token at all."""
    return scores(x).masked_fill(~(kept & kept.transpose(2, 3)), number).softmax(-1) @ x


def filled_last(x, kept):
    hidden = scores(x) + torch.where(kept, 0, LOWEST)
    return hidden.masked_fill(~kept.transpose(2, 3), LOWEST).softmax(-1) @ x


GAIN, BIAS = torch.linspace(1, 2, 8), torch.linspace(-1, 0, 8)
PATTERNS = {
    "added mask": (FUSED, with_a_mask),
    "filled mask": (FUSED, lambda x, kept: scores(x).masked_fill(~kept, LOWEST).softmax(3) @ x),
    "padded rows": (FUSED, padded_rows),
    "filled last": (FUSED, filled_last),
    "two masks": (FUSED, lambda x, kept: (x[..., :5] + scores(x) * 2 + kept).softmax(-1) @ x),
    "three axes": (FUSED, lambda x, _: scores(x[0]).softmax(-1) @ x[1]),
    "torch's own": (
        FUSED,
        lambda x, kept: functional.scaled_dot_product_attention(x, x.cos(), x, kept),
    ),
    "other axis": ("_softmax", lambda x, _: scores(x).softmax(2) @ x),
    "scaled mask": ("_softmax", lambda x, kept: ((scores(x) + kept) * 2).softmax(-1) @ x),
    "mild fill": ("_softmax", lambda x, kept: scores(x).masked_fill(kept, -1).softmax(-1) @ x),
    "shared keys": ("_softmax", lambda x, _: (x @ x[:, :1].transpose(2, 3)).softmax(-1) @ x),
    "gelu": ("gelu", lambda x, _: functional.gelu(x)),
    "half first": ("gelu", lambda x, _: 0.5 * x * (1 + torch.erf(x * 0.5**0.5))),
    "by tanh": ("gelu", lambda x, _: functional.gelu(x, approximate="tanh")),
    "nearly gelu": ("erf", lambda x, _: 0.5 * x * (1 + torch.erf(x / 1.41))),
    "silu": ("silu", lambda x, _: functional.silu(x)),
    "quick gelu": ("sigmoid", lambda x, _: x * torch.sigmoid(1.702 * x)),
    "gate": ("sigmoid", lambda x, _: x * torch.sigmoid(x.cos())),
    "layer norm": (
        "native_layer_norm",
        lambda x, _: functional.layer_norm(x, [8], GAIN, BIAS, 0.1),
    ),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_is_fused_only_where_that_gives_the_same(pattern, tmp_path):
    kernel, function = PATTERNS[pattern]
    model = exported(function, opset=14)

    got, kernels = run(model, tmp_path)

    assert_allclose(got, run_model(model, OTHERS)[0], atol=1e-5)
    assert kernel in kernels


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_fp16_file_keeps_them_though_its_softmax_is_in_float32(tmp_path):
    weight = torch.from_numpy(Net().random(8, 8))
    model = exported(lambda x, kept: functional.gelu(with_a_mask(x @ weight + BIAS, kept)))
    half = compress(model, FEEDS, "fp16", TORCH).model

    got, kernels = run(half, tmp_path)

    assert sqnr_db(run_model(model, OTHERS)[0], got) > 40
    assert {"addmm", FUSED, "gelu"} <= set(kernels)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_fp16_file_keeps_torchs_own_attention_and_a_spelled_out_layer_norm(tmp_path):
    weight = torch.from_numpy(Net().random(8, 8))

    def block(x, kept):
        x = functional.layer_norm(x @ weight, [8], GAIN, BIAS) @ (weight.T / 4)
        return functional.scaled_dot_product_attention(x, x, x, kept) @ weight.flip(0)

    model = exported(block, opset=14)
    got, kernels = run(compress(model, FEEDS, "fp16", TORCH).model, tmp_path)

    assert sqnr_db(run_model(model, OTHERS)[0], got) > 40
    assert {FUSED, "native_layer_norm"} <= set(kernels)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("is_added", [False, True])
def test_a_row_that_is_all_hidden_stays_even_in_fp16(is_added, tmp_path):
    weight = torch.from_numpy(Net().random(8, 8)) / 3

    def attention(x, kept):
        if is_added:
            return with_a_mask(x @ weight, kept & kept.transpose(2, 3))
        return padded_rows(x @ weight, kept, LOWEST)

    model = exported(attention)
    got, kernels = run(compress(model, FEEDS, "fp16", TORCH).model, tmp_path)

    assert sqnr_db(run_model(model, OTHERS)[0], got) > 40
    assert FUSED in kernels
