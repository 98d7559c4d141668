"""The TensorRT runtime against its double, and our files against TensorRT's rules."""

import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from quantbench.errors import OutOfMemory, Unsupported
from quantbench.vendors.tensorrt_reports import kernels_of
from quantbench_workers.runtimes.forms import TENSORRT
from quantbench_workers.runtimes.registry import probe
from tests.builders import Net, classifier, images, run_model
from tests.workers.harness import all_nodes, compress
from tests.workers.runtimes.doubles import fake_cudart
from tests.workers.runtimes.loading import load, saved

ONE, FOUR = {"image": images(1)}, {"image": images(4)}


@pytest.fixture
def model(tensorrt, tmp_path):
    return saved(classifier(), tmp_path)


def test_shapes_and_addresses_come_before_the_enqueue_and_the_wait_before_the_clock(model):
    with load("tensorrt", model, FOUR) as engine:
        engine.run(FOUR)
        enqueued = fake_cudart._calls.index("enqueue")
        assert set(fake_cudart._calls[:enqueued]) == {"shape", "address", "copy"}
        assert "copy" in fake_cudart._calls[enqueued:]
        staged = engine.stage([FOUR])
        fake_cudart._calls.clear()
        staged.seconds()

    assert re.search("record.*enqueue.*record.*wait.*read", " ".join(fake_cudart._calls))
    assert "copy" not in fake_cudart._calls
    assert staged.transfers_ms.to_device > 0


def test_copies_are_timed_from_and_to_pinned_memory(model):
    with load("tensorrt", model, FOUR) as engine:
        engine.stage([FOUR])
    assert {each for each in fake_cudart._calls if "copy" in each} == {"copy"}


@pytest.mark.parametrize(("refusals", "call"), [((), "launch"), (("capture",), "enqueue")])
def test_a_cuda_graph_is_used_if_it_can_be_and_the_result_says_so(model, tensorrt, refusals, call):
    tensorrt._refusals.update(refusals)
    with load("tensorrt", model, FOUR, options={"cuda_graph": True}) as engine:
        staged = engine.stage([FOUR])
        fake_cudart._calls.clear()
        staged.seconds()
        assert {"launch", "enqueue"} & set(fake_cudart._calls) == {call}
        assert engine.observed()["cuda_graph"] == (call == "launch")


def test_one_profile_spans_the_samples_and_no_other_shape_runs(model, tensorrt):
    with load("tensorrt", model, ONE, FOUR) as engine:
        for feeds in (ONE, FOUR, ONE):
            assert_allclose(*engine.run(feeds).values(), *run_model(model, feeds), atol=1e-5)
        with pytest.raises(Unsupported, match=r"take image \[5, 3, 8, 8\]"):
            engine.run({"image": images(5)})
    [config] = tensorrt._builds
    assert config._profile == {"image": [(1, 3, 8, 8), (4, 3, 8, 8), (4, 3, 8, 8)]}


def test_engines_are_cached_by_shape_and_option_and_share_their_timings(model, tensorrt, workspace):
    other = {"tf32": True, "sparsity": "disable", "optimization_level": 5}
    for feeds, options in ((ONE, {}), (ONE, {"cuda_graph": True}), (FOUR, {}), (ONE, other)):
        with load("tensorrt", model, feeds, options=options, cache=workspace.cache):
            pass

    assert [each._timings._content for each in tensorrt._builds] == [b"", b".", b".."]
    flags = [{flag.name for flag in each._flags} for each in tensorrt._builds]
    assert flags == [{"SPARSE_WEIGHTS"}, {"SPARSE_WEIGHTS"}, {"TF32"}]
    assert tensorrt._builds[-1].builder_optimization_level == 5


@pytest.mark.parametrize(
    ("refusal", "error", "words"),
    [
        ("build", Unsupported, "cannot build it: Could not find any implementation"),
        ("enqueue", Unsupported, "cannot run it: Cask convolution"),
        ("memory", OutOfMemory, "memory ran out"),
    ],
)
def test_a_failure_is_explained_and_frees_all_that_was_held(
    model, tensorrt, monkeypatch, refusal, error, words
):
    tensorrt._refusals.add(refusal)
    monkeypatch.setattr(fake_cudart, "_room", [100 if refusal == "memory" else 10**6])
    with pytest.raises(error, match=words), load("tensorrt", model, FOUR) as engine:
        engine.run(FOUR)
    assert fake_cudart._held == {}


def test_a_file_for_the_cpu_is_refused_with_the_parsers_reason(tensorrt, tmp_path):
    path = saved(compress(classifier(), FOUR).model, tmp_path)
    with pytest.raises(Unsupported, match="only supports symmetric"), load("tensorrt", path, FOUR):
        pass


def test_the_probe_states_the_card_and_refuses_other_versions(tensorrt, monkeypatch):
    facts = probe("tensorrt").environment
    assert (facts["driver"], facts["cuda"], facts["sparse_kernels"]) == ("600.1", "13.1", True)
    monkeypatch.setattr(tensorrt, "__version__", "8.6.1")
    assert "neither 10 nor 11" in probe("tensorrt").reason


def transformer():
    net = Net()
    x = net.op("Gather", net.random(50, 32), net.input("ids", "batch", 6, dtype=np.int64))
    x = net.op("LayerNormalization", x, np.ones(32), np.zeros(32))
    scores = net.op("MatMul", net.linear(x, 32, 32), net.op("Transpose", x, perm=[0, 2, 1]))
    x = net.op("Add", x, net.op("MatMul", net.op("Softmax", scores), net.linear(x, 32, 32)))
    return net.model(net.linear(x, 32, 16)), {"ids": net.rng.integers(50, size=(24, 6))}


def broken_rules(built):
    """TensorRT's rules for int8, as its parser and IDequantizeLayer state them."""
    constants, [opset] = built.constants, built.model.opset_import
    rejected = {"QLinearConv", "ConvInteger", "MatMulInteger", "QLinearMatMul"}
    broken = {x for x in built.operators if x in (*rejected, "DynamicQuantizeLinear")}
    broken |= set() if 9 <= opset.version <= 24 else {"opset"}
    for node in all_nodes(built.model.graph):
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            stored, scale, zero = (constants.get(name) for name in [*node.input, ""][:3])
            integers = zero if zero is not None else stored
            rules = {
                "signed int8": integers is not None and integers.dtype == np.int8,
                "zero points of 0": zero is None or not zero.any(),
                "positive constant scales": scale is not None and (scale > 0).all(),
                "one scale for activations": stored is not None or np.size(scale) == 1,
            }
            broken |= {rule for rule, holds in rules.items() if not holds}
    return broken


@pytest.mark.parametrize("make", [lambda: (classifier(), {"image": images(24)}), transformer])
@pytest.mark.parametrize(
    "recipe",
    ["int8", "int8-pow2", [{"prune": {"method": "magnitude"}}, "quantize"]],
    ids=["int8", "pow2", "sparse"],
)
def test_our_int8_files_keep_tensorrts_rules(make, recipe):
    built = compress(*make(), recipe, form=TENSORRT)
    onnx.checker.check_model(built.model)
    assert built.operators["QuantizeLinear"] >= 2
    assert broken_rules(built) == set()


def test_those_rules_catch_a_file_for_the_cpu():
    built = compress(classifier(), {"image": images(24)})
    assert {"signed int8", "zero points of 0"} <= broken_rules(built)


@pytest.mark.parametrize("words", ["FP8", "Row major linear FP8 format", "Float8_E4M3"])
def test_a_layer_that_multiplies_fp8_is_reported_so(words):
    layer = {"Name": "fc", "LayerType": "gemm", "Inputs": [{"Format/Datatype": words}]}
    [kernel] = kernels_of({"fc": 1.0}, {"fc": layer}, None)
    assert (kernel.role, kernel.precision) == ("product", "fp8")
