"""onnxruntime's real CUDA provider, over libraries that do nothing. No figure comes from this."""

import os
import sys
from functools import cache, partial

import ml_dtypes
import numpy as np
import onnx
import pytest

from quantbench.errors import Crashed, Unsupported
from quantbench.schema.options.presets import PRESETS
from quantbench.schema.options.steps import Step
from quantbench.schema.workloads import TextGeneration
from quantbench.settings import Settings
from quantbench.storage.local import Store
from quantbench_workers.compress.build import Builder
from quantbench_workers.compress.export.files import DecoderFile, file_as_brought, file_from_draft
from quantbench_workers.data.splits import open_samples
from quantbench_workers.graph.editing import CONTRIB
from quantbench_workers.models.onnx_file import inspect_onnx
from quantbench_workers.process.child import Helper
from quantbench_workers.runtimes.registry import form_for
from quantbench_workers.workspace import open_workspace
from tests.builders import Net, images
from tests.language import request_for
from tests.workers.runtimes import on_stand_ins
from tests.workers.runtimes.doubles import nvidia_libraries
from tests.workers.runtimes.loading import saved, setup_for

RUNTIME = "onnxruntime-cuda"
IMAGES = {"image": images(2)}
LOADING = [name for name in PRESETS if name != "int8-dynamic"]
BRIEFLY = {"iterations": 1, "seconds": 0.01, "augment": False}


def cnn():
    """With the operators of ResNet, MobileNet and U-Net that the provider has no bfloat16 for."""
    net = Net()
    stem = net.relu(net.conv(net.input("image", "batch", 3, 8, 8), 3, 16))
    x = net.op("MaxPool", net.relu(net.conv(stem, 16, 16)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.op("Clip", net.conv(x, 16, 16, group=16), np.float32(0), np.float32(6))
    x = net.op("LeakyRelu", net.op("Resize", net.conv(x, 16, 16, 1), "", [1.0, 1, 2, 2]))
    x = net.op("ConvTranspose", net.op("Add", x, stem), net.random(16, 16, 1, 1, scale=0.25))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    return net.model(net.gemm(x, 16, 10)), {"image": images(16)}


def encoder():
    """One block of BERT, as torch exports it."""
    net = Net()
    ids, mask = (net.input(x, "batch", "length", dtype=np.int64) for x in ("ids", "mask"))

    def norm(x):
        return net.op("LayerNormalization", x, 1 + net.random(32, scale=0.1), net.random(32))

    def heads(x, order):
        return net.op(
            "Transpose", net.op("Reshape", net.linear(x, 32, 32), [0, 0, 2, 16]), perm=order
        )

    x = norm(net.op("Gather", net.random(50, 32), ids))
    seen = net.op("Unsqueeze", net.op("Cast", mask, to=onnx.TensorProto.BOOL), [1, 2])
    scores = net.op("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
    scores = net.op("Where", seen, net.op("Div", scores, 4.0), -1e4)
    mixed = net.op("MatMul", net.op("Softmax", scores), heads(x, [0, 2, 1, 3]))
    shape = net.op("Concat", net.op("Shape", ids), [32], axis=0)
    mixed = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), shape)
    x = norm(net.op("Add", x, net.linear(mixed, 32, 32)))
    wide = net.linear(x, 32, 64)
    gate = net.op("Add", net.op("Erf", net.op("Div", wide, 2**0.5)), 1.0)
    x = norm(net.op("Add", x, net.linear(net.op("Mul", net.op("Mul", wide, gate), 0.5), 64, 32)))
    model = net.model(net.gemm(net.op("Gather", x, 0, axis=1), 32, 4))
    return model, {"ids": net.rng.integers(50, size=(16, 6)), "mask": np.ones((16, 6), np.int64)}


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return nvidia_libraries.compile_into(tmp_path_factory.mktemp("nvidia"))


@pytest.fixture(scope="module")
def ask(libraries, pytestconfig):
    """Calls a function in the one process that has the libraries."""
    with Helper({"PYTHONPATH": os.pathsep.join([str(pytestconfig.rootpath), *sys.path])}) as helper:

        def call(function, *arguments):
            helper.call(nvidia_libraries.load_from, libraries)  # anew after a crash
            return helper.call(function, *arguments)

        yield call


@pytest.fixture(scope="module")
def file_of(tmp_path_factory, llama, text):
    """Gives a model's variant for the provider. Recipes that start alike share that work."""
    folder = tmp_path_factory.mktemp("files")

    @cache
    def request_of(model):
        if model == "decoder":
            return request_for(workspace, llama, text)
        proto, data = {"cnn": cnn, "encoder": encoder}[model]()
        np.savez(folder / f"{model}.npz", **data)
        return request_for(
            workspace, saved(proto, folder, f"{model}.onnx"), folder / f"{model}.npz"
        )

    @cache
    def built(model, preset):
        request, form, steps = request_of(model), form_for(RUNTIME), PRESETS[preset].steps
        decoder = DecoderFile("model.onnx", half_cache=True) if model == "decoder" else None
        if steps:
            samples = partial(open_samples, request.data, request, workspace)
            draft = Builder([*map(brief, steps)], request, workspace, samples, form).build().draft
            file = file_from_draft(draft, form, workspace, decoder=decoder)
        else:
            file = file_as_brought(request.model, workspace, decoder=decoder)
        return workspace.store.checkout(file.manifest, workspace.new_folder())

    with open_workspace(Settings(home=folder, lock_dir=folder), Store(folder)) as workspace:
        yield built


def brief(step):
    shorter = {
        key: value for key, value in BRIEFLY.items() if key in type(step.config).model_fields
    }
    return Step(**{step.name: step.config.model_copy(update=shorter)})


@pytest.mark.parametrize("preset", LOADING)
@pytest.mark.parametrize("model", ["cnn", "encoder", "decoder"])
def test_every_preset_loads_with_no_heavy_node_on_the_cpu(model, preset, file_of, ask, one_thread):
    elsewhere = ask(on_stand_ins.heavy_nodes_on_the_cpu, file_of(model, preset), setup_for(RUNTIME))

    assert set(elsewhere.values()) == set()


@pytest.mark.parametrize("preset", [name for name in LOADING if name != "bfp16"])
def test_the_kernels_accept_every_presets_operands(preset, file_of, ask, one_thread):
    """Where they need no cuDNN, as convolutions do, and the pooling that emulates bfp16."""
    feeds = encoder()[1]
    arguments = file_of("encoder", preset), setup_for(RUNTIME, feeds), feeds
    assert ask(on_stand_ins.output_shapes, *arguments) == [(16, 4)]

    summary = inspect_onnx(path := file_of("decoder", preset), "model.onnx").summary
    setup = setup_for(RUNTIME, workload=TextGeneration(summary.decoder), summary=summary)
    feeds = {"input_ids": np.ones((1, 8), np.int64)}
    assert ask(on_stand_ins.output_shapes, path, setup, feeds) == [(1, 4, 96)]


@pytest.mark.parametrize("model", ["cnn", "encoder", "decoder"])
def test_dynamic_activations_are_refused_before_a_file_is_written(model, file_of):
    with pytest.raises(Unsupported, match="has no dynamic quantization"):
        file_of(model, "int8-dynamic")


@pytest.mark.parametrize("option", ["strict", "cuda_graph"])
def test_an_int8_cnn_meets_the_options_that_allow_no_node_on_the_cpu(option, file_of, ask):
    setup = setup_for(RUNTIME, IMAGES, options={option: True})
    assert ask(on_stand_ins.heavy_nodes_on_the_cpu, file_of("cnn", "int8"), setup) == {}


def test_the_tensorrt_provider_types_weakly_even_with_no_format_allowed(file_of, ask):
    """Which is why it is allowed the file's formats. Some versions of its source type strongly."""
    with pytest.raises(Crashed, match="weakly typed"):
        ask(on_stand_ins.load_on_tensorrt, file_of("cnn", "fp16"))


@pytest.fixture
def calls_made(ask, tmp_path):
    """For a model that is one kernel."""
    net = Net()
    path = saved(net.model(net.relu(net.input("image", "batch", 3, 8, 8))), tmp_path)
    return lambda **x: ask(on_stand_ins.calls_made, path, setup_for(RUNTIME, IMAGES, **x))


def test_a_first_call_runs_the_model_once(calls_made):
    assert [each["kernel_launches"] for each in calls_made()] == [1, 1]


def test_a_timed_call_replays_the_graph_that_was_captured(calls_made):
    _, timed = calls_made(options={"cuda_graph": True})
    assert (timed["kernel_launches"], timed["graph_launches"], timed["is_busy"]) == (0, 1, 0)


def test_one_of_several_callers_waits_for_its_own_work_and_no_ones_else(calls_made):
    _, timed = calls_made(concurrency=2)
    assert (timed["kernel_launches"], timed["is_busy"], timed["device_waits"]) == (1, 0, 0)


def test_the_drivers_primary_context_can_be_opened_ahead(ask):
    assert ask(on_stand_ins.contexts_opened) == 1


def test_a_profile_gives_the_precision_that_cudas_kernels_compute_in(ask, tmp_path):
    net, sizes = Net(opset=19), {"K": 32, "N": 32, "block_size": 32, "accuracy_level": 4}
    weights = np.zeros((32, 1, 16), np.uint8), net.random(32)
    x = net.op("MatMulNBits", net.input("x", 16, 32), *weights, domain=CONTRIB, bits=4, **sizes)
    eight = np.zeros((32, 32), ml_dtypes.float8_e4m3fn)
    x = net.op("QuantizeLinear", x, 1.0, eight[0, 0])
    path = saved(net.model(net.op("GemmFloat8", x, eight, domain=CONTRIB, transB=1)), tmp_path)

    found = ask(on_stand_ins.precisions, path, setup_for(RUNTIME, {"x": np.zeros((16, 32))}))

    assert found == {"MatMulNBits": "fp32", "GemmFloat8": "fp8"}


def test_the_forms_bfloat16_operators_are_those_that_the_provider_has(ask):
    at_first, later = (ask(on_stand_ins.operators_with_bf16, opset) for opset in (22, 23))

    assert at_first <= later == set(form_for(RUNTIME).bf16_operators)
