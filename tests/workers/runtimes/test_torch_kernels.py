"""Linear layers on torch's int8, FP8 and 2:4 products give what onnxruntime gives."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

from quantbench.schema.result import Point
from quantbench_workers.graph.passes.prepare import prepare_to_run
from quantbench_workers.runtimes.forms import CPU_WITHOUT_VNNI, TORCH, TORCH_CPU
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.profiling import profile_file
from quantbench_workers.runtimes.registry import RUNTIMES
from quantbench_workers.runtimes.torch import devices
from quantbench_workers.runtimes.torch import profile as profiler
from quantbench_workers.runtimes.torch.onnx_module.calls import to_numpy, to_torch
from quantbench_workers.runtimes.torch.onnx_module.fusions import kernels as products
from quantbench_workers.runtimes.torch.onnx_module.fusions.linear import LinearKernels
from quantbench_workers.runtimes.torch.onnx_module.fusions.registry import find_fusions
from quantbench_workers.runtimes.torch.onnx_module.module import OnnxModule
from tests.builders import Net
from tests.workers.harness import compress, samples_of, sqnr_db
from tests.workers.runtimes.doubles.torch_cuda import FOUND, Card, Kernels
from tests.workers.runtimes.loading import load, saved, setup_for

CPU, FP8 = "torch-cpu", ml_dtypes.float8_e4m3fn


class AnyProcessor(devices.Device):
    def has_integer_kernels(self):
        return True  # without VNNI they are slow, but the same

    def has_packed_kernels(self):
        return False


@pytest.fixture
def cuda(monkeypatch):
    products._algorithms.cache_clear()
    return Kernels(monkeypatch)


def on(device, model, x, searches=True):
    """The output, and the module that gave it."""
    graph = prepare_to_run(ir.from_proto(model))
    fusions = find_fusions(graph, LinearKernels(device, searches=searches), device.type)
    module = OnnxModule(graph, None, fusions=fusions)
    [y] = module({"x": to_torch(x)}).values()
    return to_numpy(y), module


def by_definition(model, x):
    return ReferenceEvaluator(model).run(None, {"x": x})[0]


def quantized_layer(kind, sizes, zero, by_channel=True, floats=np.float32, pruned=False):
    """`zero` is the input's zero point, whose type is that of its codes."""
    net, (rows, inputs, outputs) = Net(opset=19), sizes
    x = net.random(*((rows, inputs, 3, 2) if kind == "Conv" else (rows, inputs))).astype(floats)
    grid = net.weight(floats(1 / 64)), net.weight(zero)  # so the largest inputs are clipped
    rounded = net.op("QuantizeLinear", net.input("x", *x.shape, dtype=floats), *grid)
    codes = net.rng.integers(-64, 64, (outputs, inputs))  # which overflow on no processor
    codes = codes * np.resize([1, 0, 0, 1], inputs) if pruned else codes
    codes = codes.astype(np.float32).astype(FP8 if zero.dtype == FP8 else np.int8)
    scales = net.rng.uniform(0.002, 0.01, outputs if by_channel else ()).astype(floats)
    codes = {"MatMul": codes.T, "Gemm": codes, "Conv": codes[:, :, None, None]}[kind]
    zeros, axis = np.zeros(scales.shape, codes.dtype), int(kind == "MatMul")
    weight = net.op("DequantizeLinear", codes, scales, zeros, axis=axis)
    operands, bias = (net.op("DequantizeLinear", rounded, *grid), weight), net.random(outputs)
    if kind == "MatMul":
        return net.model(net.op("Add", bias.astype(floats), net.op(kind, *operands))), x
    attributes = {"transB": 1} if kind == "Gemm" else {"strides": [2, 1]}
    return net.model(net.op(kind, *operands, bias.astype(floats), **attributes)), x


KINDS = st.sampled_from(["MatMul", "Gemm", "Conv"])
SIZES = st.tuples(*[st.sampled_from([1, 2, 7, 16, 33])] * 3)


@settings(max_examples=40)
@given(KINDS, SIZES, st.sampled_from([np.int8(0), np.int8(-9), np.uint8(100)]), st.booleans())
def test_integer_products_are_exact_at_any_size_on_a_processor_and_by_cudas_rules(
    kind, sizes, zero, by_channel
):
    model, x = quantized_layer(kind, sizes, zero, by_channel)
    wanted = by_definition(model, x)

    for processor in (AnyProcessor, devices.Device):
        assert_allclose(on(processor({}), model, x)[0], wanted, atol=2e-5)
    with pytest.MonkeyPatch.context() as patch:
        cuda = Kernels(patch)
        assert_allclose(on(Card({}), model, x)[0], wanted, atol=2e-5)
    assert cuda.calls == ["int8"]


@pytest.mark.parametrize("sizes", [(1, 7, 3), (3, 1, 7), (7, 3, 1), (1, 1, 2)])
def test_an_integer_product_is_exact_whatever_the_stride_of_a_single_row(sizes):
    rows, inputs, outputs = sizes
    x = torch.arange(1, rows * inputs + 1, dtype=torch.int8).view(inputs, rows).T
    weight = torch.arange(1, outputs * inputs + 1, dtype=torch.int8).view(outputs, inputs)

    sums = products.IntegerProduct(weight, AnyProcessor({}))(x)

    assert_array_equal(sums, x.int() @ weight.int().T)


@settings(max_examples=30)
@given(KINDS, SIZES, st.booleans(), st.sampled_from([np.float32, np.float16]))
def test_fp8_products_give_what_their_emulation_gives(kind, sizes, by_channel, floats):
    model, x = quantized_layer(kind, sizes, FP8(0), by_channel, floats)
    x.flat[0] = 100  # beyond E4M3's range
    wanted, least = by_definition(model, x), 100 if floats is np.float32 else 45

    assert sqnr_db(wanted, on(devices.Device({}), model, x)[0]) > least
    with pytest.MonkeyPatch.context() as patch:
        cuda = Kernels(patch)
        got = on(Card({}), model, x)[0]
    assert (cuda.calls, got.dtype) == (["fp8"], floats)
    assert sqnr_db(wanted, got) > least


def test_fp8_rounds_as_ml_dtypes_does_and_saturates():
    net, x = Net(opset=19), np.linspace(-600, 600, 9601, dtype=np.float32) ** 3 / 600**2
    model = net.model(net.op("QuantizeLinear", net.input("x", len(x)), np.float32(1), FP8(0)))
    got, _ = on(devices.Device({}), model, x)
    assert_array_equal(got.view(np.uint8), x.clip(-448, 448).astype(FP8).view(np.uint8))


@pytest.mark.parametrize("kind", ["MatMul", "Conv"])
def test_sparse_int8_gives_the_dense_kernels_result_in_float16(kind, cuda):
    model, x = quantized_layer(kind, (5, 64, 32), np.int8(0), floats=np.float16, pruned=True)

    got, _ = on(Card({}), model, x)
    dense, _ = on(type("Dense", (Card,), {"has_sparse_kernels": lambda _: False})({}), model, x)

    assert cuda.calls == [("2:4", torch.int8, FOUND), "int8"]
    assert_array_equal(got, dense, strict=True)
    assert sqnr_db(by_definition(model, x), got) > 55


def test_sparse_layers_are_searched_once_for_a_size_and_keep_no_dense_weight(cuda):
    net = Net()
    y = net.linear(net.linear(net.input("x", "batch", 32), 32, 32), 32, 32)
    y = net.gemm(net.linear(net.gemm(y, 32, 16), 16, 16, name="dense"), 16, 10, name="odd")
    x = net.random(8, 32)
    steps = [{"prune": {"method": "magnitude", "exclude": ["dense"]}}, {"cast": {"format": "fp16"}}]
    built = compress(net.model(y), {"x": x}, steps, TORCH)

    got, module = on(Card({}), built.model, x)

    assert sqnr_db(*built.got, got) > 50
    assert (cuda.calls, cuda.searches) == ([("2:4", torch.float16, FOUND)] * 3, 2)
    assert not module._constants
    on(Card({}), built.model, np.tile(x, (3, 1)), searches=False)  # as when samples differ in size
    assert (cuda.calls[-1], cuda.searches) == (("2:4", torch.float16, ()), 2)


def test_the_search_takes_and_gives_what_the_double_does():
    arguments, _, result = torch._C._cusparselt.mm_search.__doc__.strip().partition(" -> ")
    assert (arguments.count("arg"), result) == (6, "tuple[int, int, int, int]")


def bottleneck(channels=8, samples=16):
    net = Net()
    x = net.input("x", "batch", channels, 4, 4)
    x = net.relu(net.conv(x, channels, 16, size=1, name="narrow"))
    y = net.conv(net.relu(net.conv(x, 16, 16, name="wide")), 16, 16, size=1, name="back")
    y = net.op("Flatten", net.relu(net.op("Add", x, y)))
    return net.model(net.linear(net.gemm(y, 256, 16, name="gemm"), 16, 3, name="head")), {
        "x": net.random(samples, channels, 4, 4)
    }


@pytest.mark.parametrize(
    ("preset", "kernel"),
    [("int8", "int8"), ("int8-fp16", "int8"), ("fp8", "fp8"), ("fp8-fp16", "fp8")],
)
def test_a_cards_presets_run_on_its_8_bit_products(preset, kernel, cuda):
    model, feeds = bottleneck(16, 256)
    built = compress(model, feeds, preset, TORCH.computing_in("fp8"))

    got, module = on(Card({}), built.model, feeds["x"])

    narrow = [x for x in ("narrow", "back", "gemm", "head") if built.weight(x).itemsize == 1]
    assert len(narrow) >= 2  # the self-check may leave some in float
    assert (cuda.calls, module.lacking) == ([kernel] * len(narrow), {})
    assert sqnr_db(*built.wanted, got) == pytest.approx(built.sqnr_db, abs=1)  # onnxruntime's


@pytest.mark.parametrize(
    ("form", "activations"),
    [(TORCH, "static"), (TORCH_CPU, "dynamic"), (CPU_WITHOUT_VNNI, "static")],
)
def test_our_int8_files_run_as_integer_products_and_the_profile_shows_it(
    form, activations, monkeypatch, tmp_path
):
    monkeypatch.setattr(profiler, "call_for_a_profile", lambda call: (call(), call()))
    model, feeds = bottleneck()
    recipe = [{"quantize": {"activations": activations, "weight_bits": 7}}]
    built = compress(model, feeds, recipe, form)
    path, other = saved(built.model, tmp_path, "int8.onnx"), {"x": feeds["x"][::-1] / 2}
    as_written = Session(path, 1, {}, optimization="none")  # or it rounds the float biases

    with load(CPU, path, feeds) as engine:
        engine.run(feeds)
        assert sqnr_db(*as_written.run(other).values(), *engine.run(other).values()) > 50
        assert "nodes_elsewhere" not in engine.observed()
    point, samples = (
        Point(batch_size=16, threads=1, concurrency=1),
        samples_of(model, feeds, tmp_path),
    )
    profile = profile_file(RUNTIMES[CPU], path, setup_for(CPU, feeds), point, samples, tmp_path)

    ran = {x.layer: (x.product.operator, x.product.precision) for x in profile.layers if x.product}
    in_integers = dict.fromkeys(["narrow", "back", "gemm", "head"], ("qlinear_pointwise", "int8"))
    assert ran == in_integers | {"wide": ("convolution", "fp32")}
    assert {x.work for x in profile.layers[-1].kernels} == {"integer", "conversion"}


def test_8_bit_weights_never_saturate_on_a_processor():
    net, largest = Net(opset=19), np.full((4, 64), 127, np.float32)
    grid = net.weight(np.float32(1)), net.weight(np.int8(0))
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input("x", 4, 64), *grid), *grid)
    weight = net.op("DequantizeLinear", largest.T.astype(np.int8), *grid)

    got, _ = on(devices.Device({}), net.model(net.op("MatMul", x, weight)), largest)

    assert_array_equal(got, np.full((4, 4), 64 * 127 * 127))


@pytest.mark.parametrize(
    ("flags", "bits", "has_kernels"),
    [(["avx2"], 7, True), (["avx2", "avx_vnni"], 8, True), (["asimddp"], 8, False)],
)
def test_the_probe_asks_for_weights_that_the_processor_can_sum(
    flags, bits, has_kernels, monkeypatch
):
    monkeypatch.setattr("quantbench_workers.devices.cpu._flags", lambda: flags)
    found = RUNTIMES[CPU].probe()
    assert (found.form.weight_bits, found.environment["int8_kernels"]) == (bits, has_kernels)


def test_compiled_models_without_vnni_never_get_torchs_slow_loop(monkeypatch):
    monkeypatch.setattr("quantbench_workers.devices.cpu._flags", lambda: ["avx2"])
    monkeypatch.setattr(torch, "_int_mm", None)
    model, x = quantized_layer("Gemm", (4, 16, 8), np.int8(0))

    got, _ = on(devices.Device({"mode": "compile"}), model, x)

    assert_allclose(got, by_definition(model, x), atol=2e-5)
