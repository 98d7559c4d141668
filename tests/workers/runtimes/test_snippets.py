"""The code that a result offers for loading a variant."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from quantbench.schema.assets import TensorInfo
from quantbench.schema.result import StepReport
from quantbench_frontend.views.snippets import snippet
from quantbench_workers.runtimes.registry import RUNTIMES, probe
from tests.builders import Net, run_model
from tests.frontend.results import CPU, changed, result, timed, variant
from tests.workers.runtimes.loading import planned, saved

NAME = 'it\'s "x"\nraise'


@pytest.fixture
def model(tmp_path, monkeypatch):
    net = Net()
    monkeypatch.chdir(tmp_path)
    return saved(net.model(net.linear(net.input(NAME, "batch", 4), 4, 3)), tmp_path, "v 1.onnx")


def code_for(runtime, *, own=None, steps=(), observed=None, **options):
    options = (own or {}) | planned(runtime, **options).options
    target = changed(CPU, runtime=runtime, options=options)
    measurement = changed(
        timed("v 1", 5, target=target), shapes={NAME: (2, 4)}, observed=observed or {}
    )
    reports = tuple(StepReport(step=next(iter(each))) for each in steps)
    run = result(changed(variant("v 1", 5), steps=reports), targets=(target,))
    inputs = (TensorInfo(name=NAME, dtype="float32", shape=("batch", 4)),)
    spec = {"variants": [{"name": "v 1", "steps": list(steps)}]}
    run = changed(run, model=changed(run.model, inputs=inputs), spec=spec)
    return snippet(run, run.variants[0], measurement)


@pytest.mark.parametrize("runtime", ["onnxruntime-cpu", "openvino-cpu"])
def test_it_gives_the_models_outputs(runtime, model):
    exec(code_for(runtime, own=probe(runtime).options).replace("zeros", "ones"), names := {})

    [expected] = run_model(model, {NAME: np.ones((2, 4), np.float32)})
    assert_allclose(names["outputs"][0], expected, atol=1e-5)


def test_tensorrt_builds_with_the_measured_options(model, tensorrt, monkeypatch):
    monkeypatch.setattr(tensorrt, "Logger", Mock, raising=False)
    exec(code_for("tensorrt", optimization_level=5), names := {})

    assert names["config"].builder_optimization_level == 5
    assert names["profile"] == {NAME: [(2, 4), (2, 4), (2, 4)]}
    assert isinstance(names["engine"], tensorrt.ICudaEngine)


def test_the_tensorrt_provider_is_allowed_the_formats_that_it_was_measured_with():
    code = code_for("onnxruntime-tensorrt", observed={"formats_allowed": ["int8"]})

    assert ("'trt_int8_enable': 'True'" in code, "trt_fp16_enable" in code) == (True, False)
    half = code_for("onnxruntime-tensorrt", observed={"formats_allowed": ["fp16"]})
    assert ("fp32_fallback': 'True'" in half, "fp32_fallback" in code) == (True, False)


@pytest.mark.parametrize("runtime", ["onnxruntime-cuda", "onnxruntime-tensorrt"])
def test_a_gpu_provider_is_told_to_keep_float_biases(runtime, two_gpus, monkeypatch):
    monkeypatch.setattr(RUNTIMES[runtime], "start", lambda: {"onnxruntime": "1"})
    exec(code_for(runtime, own=probe(runtime).options).partition("providers =")[0], names := {})

    switched_off = "optimization.disable_specified_optimizers"
    assert names["options"].get_session_config_entry(switched_off) == "WeightBiasQuantization"


def test_torch_autocasts_the_users_own_module():
    import torch

    names = {"model": torch.nn.Linear(4, 3), "inputs": {"input": torch.ones(2, 4)}}
    exec(code_for("torch-cpu", autocast=True, steps=[{"cast": {"format": "bf16"}}]), names)

    assert names["outputs"].dtype == torch.bfloat16
    assert code_for("torch-cpu", autocast=False) is code_for("tvm-cpu") is None
