"""TVM's integer kernels against onnxruntime, and the instructions that they are compiled to."""

import platform
import re
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quantbench.errors import Unsupported
from quantbench_workers.kernel_tuning.search import Search
from quantbench_workers.kernel_tuning.space import Space
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.tvm.relax import tvm
from quantbench_workers.runtimes.tvm.relax.compiler import build, code_of, instructions_in, to_ptx
from quantbench_workers.runtimes.tvm.relax.fusion import fuse
from quantbench_workers.runtimes.tvm.relax.integers import kernels
from quantbench_workers.runtimes.tvm.relax.machine import Machine
from quantbench_workers.runtimes.tvm.verify import verify
from tests.builders import Net, classifier
from tests.workers.compress.test_generated_graphs import graphs
from tests.workers.harness import compress
from tests.workers.runtimes.loading import saved

SEVEN = np.uint8(7)
HERE = Machine.here("tvm-cpu", threads=1)
AMPERE = Machine(
    {"kind": "cuda", "arch": "sm_80", "max_threads_per_block": 1024}
    | {"max_shared_memory_per_block": 49152, "thread_warp_size": 32}
)


def processor(name):
    return Machine({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": name, "num-cores": 1})


def quantized(operator, shape, weight_shape, zero=SEVEN, largest=127, axis=0, **attributes):
    """One Q/DQ layer, and inputs that reach both ends of their range."""
    net, scale = Net(), np.float32(1 / 64)
    x = net.op("QuantizeLinear", net.input("x", *shape), scale, zero)
    x = net.op("DequantizeLinear", x, scale, zero)
    integers = net.rng.choice([-largest, -3, 0, 5, largest], weight_shape).astype(np.int8)
    scales = net.rng.uniform(0.01, 0.02, weight_shape[axis]).astype(np.float32)
    weight = net.op("DequantizeLinear", integers, scales, np.zeros_like(scales, np.int8), axis=axis)
    bias = [] if operator == "MatMul" else [net.random(weight_shape[axis])]
    y = net.op(operator, x, weight, *bias, name="layer", **attributes)
    return net.model(y), net.random(*shape, scale=4)


def compiled(model, x, folder, machine=HERE, lowered=True):
    fused = fuse(
        saved(model, folder), {model.graph.input[0].name: x.shape}, machine, lowered=lowered
    )
    return fused, build(fused, machine, {})


def assert_equals_onnxruntime(built, model, x):
    got = tvm.relax.VirtualMachine(built, tvm.cpu())["main"](tvm.runtime.tensor(x)).numpy()
    reference = Session(model.SerializeToString(), 1, {}, optimization="none")
    [wanted] = reference.run({model.graph.input[0].name: x}).values()
    np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())


def products_of(fused):
    return [(each.layer, each.precision) for each in fused.calls if each.role == "product"]


pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
zeros = st.sampled_from([np.uint8(0), np.uint8(131), np.int8(0), np.int8(-20)])
paddings = st.one_of(
    st.fixed_dictionaries({"pads": st.tuples(*[st.integers(0, 2)] * 4), "dilations": pairs}),
    st.fixed_dictionaries({"auto_pad": st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"])}),
)


@settings(max_examples=14)
@given(
    pairs, pairs, paddings, zeros, st.sampled_from([(3, 16, 1), (8, 21, 1), (6, 6, 6), (8, 32, 2)])
)
def test_any_convolution_runs_in_integers_and_gives_onnxruntimes_outputs(
    tmp_path, window, strides, padding, zero, channels
):
    inputs, outputs, groups = channels
    shapes = (2, inputs, 9, 8), (outputs, inputs // groups, *window)
    model, x = quantized("Conv", *shapes, zero, strides=strides, group=groups, **padding)

    fused, built = compiled(model, x, tmp_path)

    assert products_of(fused) == [("layer", "int8")]
    assert_equals_onnxruntime(built, model, x)


@pytest.mark.parametrize(
    ("operator", "shape", "weight_shape", "settings"),
    [
        ("MatMul", (2, 5, 18), (18, 32), {"axis": 1}),
        ("MatMul", (18,), (18, 16), {"axis": 1}),
        ("Gemm", (3, 16), (10, 16), {"transB": 1, "zero": np.int8(0)}),
    ],
)
def test_matrix_products_do_too(tmp_path, operator, shape, weight_shape, settings):
    model, x = quantized(operator, shape, weight_shape, **settings)
    fused, built = compiled(model, x, tmp_path)

    assert products_of(fused) == [("layer", "int8")]
    assert_equals_onnxruntime(built, model, x)


def test_so_do_layers_whose_range_is_found_in_each_call(tmp_path):
    net = Net()
    net.op("DynamicQuantizeLinear", net.input("x", 1, 4, 5, 5))
    net.nodes[0].output[:] = "integers", "scale", "zero"
    weight = net.rng.integers(-63, 64, (16, 4, 3, 3), np.int8)
    model = net.model(net.op("ConvInteger", "integers", weight, "zero", name="layer", pads=[1] * 4))
    fused, built = compiled(model, x := net.random(1, 4, 5, 5), tmp_path)

    assert products_of(fused) == [("layer", "int8")]
    assert_equals_onnxruntime(built, model, x)


@pytest.mark.parametrize(
    ("name", "largest", "instruction"),
    [
        ("haswell", 63, "vpmaddubsw"),
        ("haswell", 127, "vpmaddubsw"),  # whose pairs would overflow 16 bits
        ("skylake-avx512", 127, "vpmaddubsw"),
        ("cascadelake", 127, "vpdpbusd"),
        ("alderlake", 127, "vpdpbusd"),
        ("nehalem", 127, None),
    ],
)
def test_each_processor_gets_its_dot_product_and_exact_sums(tmp_path, name, largest, instruction):
    model, x = quantized("Conv", (1, 8, 6, 6), (32, 8, 3, 3), largest=largest)
    machine = processor(name)
    _, built = compiled(model, x, tmp_path, machine)

    found = instructions_in(built.mod, machine)
    assert {instruction} - {None} == {"vpmaddubsw", "vpdpbusd"} & set(found)
    needs = [x for x in ("avx2", "avx512bw", "avx512vnni", "avxvnni") if machine.has(x)]
    if platform.machine() == "x86_64" and all(map(HERE.has, needs)):
        assert_equals_onnxruntime(built, model, x)


def test_the_naive_import_multiplies_floats(tmp_path):
    model, x = quantized("Conv", (1, 8, 6, 6), (32, 8, 3, 3))
    fused, built = compiled(model, x, tmp_path, machine := processor("cascadelake"), lowered=False)

    assert products_of(fused) == [("layer", "fp32")]
    assert not [
        each for each in instructions_in(built.mod, machine) if each.startswith(("vpdp", "vpmadd"))
    ]


def tuned_for_cuda(fused):
    """With the first valid candidate for its one product, and that candidate."""
    [call] = [each for each in fused.calls if each.role == "product"]
    space, search = Space(fused.kernel(call.kernel), AMPERE), Search([], range(64), learns=False)
    candidates = search.candidates(call.task, space.sketches, Random(0))
    valid = next(filter(None, (space.scheduled(x.sketch, x.decisions) for x in candidates)))
    return build(fused, AMPERE, {call.task: valid.trace}), valid


def test_a_tuned_cuda_kernel_is_compiled_as_it_was_timed(tmp_path):
    net = Net()
    path = saved(net.model(net.linear(net.input("x", 64, 64), 64, 64)), tmp_path)
    whole, candidate = tuned_for_cuda(fuse(path, {"x": (64, 64)}, AMPERE, lowered=True))
    alone = tvm.tirx.build(candidate.module, target=AMPERE.target)

    in_whole, in_alone = (
        re.findall(r"__launch_bounds__\(\d+\)|for \(.*", code_of(x, AMPERE))
        for x in (whole.mod, alone)
    )
    assert in_whole == in_alone != []


def test_cuda_source_uses_dp4a_untuned_and_tuned_and_only_if_it_is_lowered(tmp_path):
    model, x = quantized("Conv", (1, 16, 8, 8), (32, 16, 3, 3), np.int8(0), pads=[1] * 4)
    fused, untuned = compiled(model, x, tmp_path, AMPERE)
    _, naive = compiled(model, x, tmp_path, AMPERE, lowered=False)
    tuned, _ = tuned_for_cuda(fused)

    assert [[*instructions_in(x.mod, AMPERE)] for x in (untuned, tuned, naive)] == [
        ["dp4a"],
        ["dp4a"],
        [],
    ]
    for each in (untuned, tuned):
        assert "dp4a.s32.s32" in to_ptx(code_of(each.mod, AMPERE), AMPERE)


@pytest.mark.parametrize("size", [1, 3])
def test_a_depthwise_layer_that_defeats_tvms_first_rule_for_a_gpu_gets_the_next(tmp_path, size):
    shapes = (2, 4, 4, 4), (4, 1, size, size)
    model, x = quantized("Conv", *shapes, np.int8(0), group=4, pads=[size // 2] * 4)

    fused, built = compiled(model, x, tmp_path, AMPERE)

    assert products_of(fused) == [("layer", "int8")]
    assert ".entry" in to_ptx(code_of(built.mod, AMPERE), AMPERE)


def test_the_kernel_for_cuda_gives_the_right_sums_with_what_dp4a_is_defined_as(
    tmp_path, monkeypatch
):
    def dp4a(left, right):
        return sum(((left << x) >> 24) * ((right << x) >> 24) for x in (0, 8, 16, 24))

    monkeypatch.setattr(kernels, "_dp4a", dp4a)
    model, x = quantized("Conv", (1, 6, 7, 7), (20, 6, 3, 3), pads=[1] * 4, strides=[2, 1])
    fused = fuse(saved(model, tmp_path), {"x": x.shape}, AMPERE, lowered=True)

    assert_equals_onnxruntime(tvm.compile(fused.module, HERE.target), model, x)


def test_models_with_the_same_layers_have_the_same_tasks_whatever_their_weights(tmp_path):
    def tasks(model, shape):
        fused = fuse(saved(model, tmp_path), {model.graph.input[0].name: shape}, HERE, lowered=True)
        return [each.task for each in fused.calls if each.role == "product"]

    first, second, larger = (
        tasks(classifier(seed=seed), (batch, 3, 8, 8)) for seed, batch in ((0, 1), (1, 1), (0, 2))
    )
    assert first == second
    assert not set(first) & set(larger)


def test_shapes_that_the_graph_computes_are_folded_before_the_import(tmp_path):
    net = Net()
    x = net.input("x", "batch", "length", 8)
    ones = net.op("ConstantOfShape", net.op("Shape", x))
    model = net.model(net.linear(net.op("Add", x, ones), 8, 4, name="layer"))
    fused, built = compiled(model, x := net.random(2, 3, 8), tmp_path)

    assert products_of(fused) == [("layer", "fp32")]
    assert_equals_onnxruntime(built, model, x)


@settings(max_examples=12)
@given(graphs(), st.sampled_from(["int8", "int8-dynamic"]))
def test_any_graph_of_common_parts_compiles_and_agrees_with_onnxruntime(tmp_path, graph, preset):
    feeds = {name: array[:2] for name, array in graph[1].items()}
    path = saved(compress(*graph, preset).model, tmp_path)
    fused = fuse(path, {name: x.shape for name, x in feeds.items()}, HERE, lowered=True)
    main = tvm.relax.VirtualMachine(build(fused, HERE, {}), tvm.cpu())["main"]
    got = main(*(tvm.runtime.tensor(feeds[name]) for name in fused.inputs))
    outputs = zip(fused.outputs, got if len(fused.outputs) > 1 else [got], strict=True)

    verify(path, feeds, {name: y.numpy() for name, y in outputs}, is_quantized=True)
    assert all(layer for layer, _ in products_of(fused))


def test_a_transposed_convolution_gets_back_the_layout_that_it_needs(tmp_path):
    net = Net()
    x = net.conv(net.input("x", 1, 4, 5, 5), 4, 4)
    model = net.model(net.op("ConvTranspose", x, net.random(4, 2, 2, 2)))
    assert_equals_onnxruntime(compiled(model, x := net.random(1, 4, 5, 5), tmp_path)[1], model, x)


def test_an_operator_that_tvm_lacks_is_named(tmp_path):
    net = Net()
    model = net.model(net.op("Det", net.input("x", 3, 3)))
    with pytest.raises(Unsupported, match=r"TVM cannot import it: .*Det"):
        compiled(model, net.random(3, 3), tmp_path)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda y: y * 1.1, "20 dB"),
        (lambda y: y[:, 1:], "its shape"),
        (lambda y: y * np.nan, "finite"),
    ],
)
def test_outputs_that_differ_from_onnxruntimes_are_refused(tmp_path, spoil, complaint):
    path, feeds = saved(classifier(), tmp_path), {"image": Net().random(1, 3, 8, 8)}
    outputs = Session(path, 1, {}).run(feeds)
    verify(path, feeds, outputs, is_quantized=False)

    with pytest.raises(Unsupported, match=complaint):
        verify(path, feeds, {name: spoil(y) for name, y in outputs.items()}, is_quantized=False)
