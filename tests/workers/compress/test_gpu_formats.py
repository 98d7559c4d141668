"""int8 with fp16 between its layers, fp8, and the check of each form as it will run."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto

from quantbench.errors import BadSpec
from quantbench.schema.spec_reader import parse_spec
from quantbench_cli.local.runner import read_request
from quantbench_workers.compress.build import build_variant
from quantbench_workers.compress.checks import fidelity
from quantbench_workers.runtimes.forms import CPU_WITHOUT_VNNI, TENSORRT, TORCH_CPU_WITHOUT_VNNI
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.runtimes.registry import RUNTIMES, form_for
from tests.builders import Net, classifier, images, run_model
from tests.workers.harness import compress, sqnr_db

E4M3 = ml_dtypes.float8_e4m3fn
DATA = {"image": images(48)}
EMULATING = CPU_WITHOUT_VNNI.emulating()


def encoder(outlier=1.0):
    """A table, and three products over sequences. Some of the second's inputs may be very loud."""
    net = Net()
    table = net.random(50, 32)
    table[:2] *= outlier
    x = net.op("Gather", table, net.input("ids", "batch", 6, dtype=np.int64), name="table")
    x = net.op("Tanh", net.linear(x, 32, 32, name="first"))
    x = net.op("LayerNormalization", x, np.ones(32), np.zeros(32))
    x = net.linear(net.relu(net.linear(x, 32, 32, name="second")), 32, 8, name="third")
    return net.model(x), {"ids": net.rng.integers(50, size=(64, 6))}


def types_of(built):
    model = ir.from_proto(built.model)
    ir.passes.common.ShapeInferencePass()(model)
    return {value.name: value.dtype for node in model.graph for value in node.outputs}


@pytest.mark.parametrize("preset", ["int8-fp16", "fp8-fp16"])
@pytest.mark.parametrize("make", [lambda: (classifier(), DATA), encoder], ids=["cnn", "encoder"])
def test_with_fp16_between_no_cast_parts_a_layer_from_its_quantizers(preset, make):
    built = compress(*make(), preset, TENSORRT)

    types, quantized = types_of(built), built.nodes("DequantizeLinear")
    assert {types[node.output[0]] for node in quantized} == {ir.DataType.FLOAT16}
    assert {built.producer(x.input[0]).op_type for x in built.nodes("Cast")[1:]} <= {"Gemm", "Add"}
    assert built.operators["Cast"] <= 2
    assert built.sqnr_db > (28 if preset == "int8-fp16" else 18)


def test_a_processor_gets_the_gpus_file_and_emulates_its_accuracy():
    on_gpu, on_cpu, emulated = (
        compress(classifier(), DATA, "int8-fp16", form)
        for form in (TENSORRT, CPU_WITHOUT_VNNI, EMULATING)
    )
    assert on_cpu.model == on_gpu.model
    assert abs(emulated.sqnr_db - on_gpu.sqnr_db) < 1.5


def test_a_scale_too_small_for_fp16_still_gives_the_weights():
    net = Net()
    weight = net.random(16, 8) * np.geomspace(1e-9, 1, 8, dtype=np.float32)
    model = net.model(net.op("MatMul", net.input("x", "batch", 16), weight, name="layer"))
    plain = {"quantize": {"calibration": "minmax"}}

    built = compress(model, {"x": net.random(32, 16)}, [plain, "cast"], TENSORRT)

    scales = built.constants[built.producer(built.node("layer").input[1]).input[1]]
    assert (scales.dtype, (scales > 0).all()) == (np.float16, True)
    assert (np.abs(built.weight("layer") * scales.astype(float) - weight) <= scales).all()


@pytest.mark.parametrize("form", [CPU_WITHOUT_VNNI, TENSORRT], ids=lambda form: form.name)
def test_blockwise_weights_take_fp16_activations_too(form):
    built = compress(*encoder(), [{"quantize": {"weights": {"type": "int8"}}}, "cast"], form)
    assert types_of(built)[built.node("second").input[0]] in (ir.DataType.FLOAT16, None)
    assert built.operators["Cast"] > 0
    assert built.sqnr_db > 35


def every_edge():
    """Each value of E4M3, each tie between two of them, what lies next to those, and too much."""
    grid = np.sort(np.arange(256, dtype=np.uint8).view(E4M3).astype(np.float32))[:-2]
    edges = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, [-1e9, 449, 465, 1e9]], dtype="f4")
    return np.concatenate([edges, *(np.nextafter(edges, np.float32(x)) for x in (-1e30, 1e30))])


@pytest.mark.parametrize("form", [TENSORRT, EMULATING], ids=["real", "emulated"])
def test_fp8_is_bit_exact_with_ml_dtypes(form):
    net = Net()
    model = net.model(net.op("MatMul", net.input("x", "batch", 1), [[448.0]], name="layer"))
    calibration = {"x": np.linspace(-448, 448, 2, dtype=np.float32).repeat(8)[:, None]}
    x = every_edge()[:, None]

    [got] = run_model(compress(model, calibration, "fp8", form).model, {"x": x})

    np.testing.assert_array_equal(got, x.clip(-448, 448).astype(E4M3).astype(np.float32) * 448)


@pytest.mark.parametrize("granularity", ["tensor", "channel"])
def test_fp8_stores_the_nearest_weights_as_e4m3(granularity):
    model, data = encoder()
    scheme = {"type": "fp8", "granularity": granularity}

    built = compress(model, data, [{"quantize": {"weights": scheme}}])

    stored, scale, zero = built.producer(built.node("second").input[1]).input
    original = ir.from_proto(model).graph.node("second").inputs[1].const_value.numpy()
    wanted = (original / built.constants[scale]).astype(E4M3)
    assert built.constants[stored].tobytes() == wanted.tobytes()
    assert (built.constants[zero].dtype, np.abs(wanted.astype(float)).max()) == (E4M3, 448)
    assert built.constants[scale].size == (1 if granularity == "tensor" else 32)


def test_fp8_emulated_gives_what_its_file_gives_and_names_the_layers_without_a_kernel():
    real, emulated = (compress(classifier(), DATA, "fp8", form) for form in (None, EMULATING))

    assert sqnr_db(real.got[0], emulated.got[0]) > 50
    assert {"inner", "outer"} <= set(real.report.changed)
    assert "multiples of 16" in real.report.skipped["stem"]


def test_gptq_rounds_to_fp8_too():
    def built(rounding):
        settings = {"weights": {"type": "fp8"}, "rounding": rounding}
        return compress(classifier(), DATA, [{"quantize": settings}])

    assert built("compensated").sqnr_db > built("nearest").sqnr_db + 0.5


def test_the_self_check_sees_the_form_that_will_run():
    """Rare loud tokens are harmless to a dynamic range, and ruin a static one."""
    model, data = encoder(outlier=300)
    recipe = [{"quantize": {"smooth": False}}]

    static = compress(model, data, recipe, TENSORRT)

    assert "it alone brought the output down" in static.report.skipped["first"]
    assert not any("anew on each call" in note for note in static.report.notes)
    reached = float(next(x for x in static.report.notes if "reached" in x).split()[2])
    # As written: onnxruntime's own kernels would saturate on a processor without VNNI.
    session = Session(static.model.SerializeToString(), 1, {}, optimization="none")
    as_written = sqnr_db(*static.wanted, *session.run(data).values())
    assert as_written > 27
    assert reached == pytest.approx(as_written, abs=2)


def test_torchs_dynamic_layers_are_checked_in_7_bits_where_8_would_saturate(monkeypatch):
    monkeypatch.setattr(fidelity, "processor_form", lambda: CPU_WITHOUT_VNNI)

    built = compress(*encoder(), "int8", TORCH_CPU_WITHOUT_VNNI)

    reached = float(next(x for x in built.report.notes if "reached" in x).split()[2])
    assert built.operators["MatMulInteger"] == 3
    assert reached == pytest.approx(built.sqnr_db, abs=1)


@pytest.mark.parametrize("preset", ["int8", "int4", "int8-weights"])
def test_tensorrt_gets_integers_only_through_dequantize_linear(preset):
    built = compress(*encoder(), preset, TENSORRT)

    narrow = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4)
    stored = {each.name for each in built.model.graph.initializer if each.data_type in narrow}
    readers = {node.op_type for node in built.model.graph.node if stored & set(node.input)}
    assert readers - {"QuantizeLinear"} == {"DequantizeLinear"}


def test_each_style_is_built_once_and_a_refusal_stops_no_other(workload, workspace):
    runtimes = ["onnxruntime-cpu", "tensorrt", "onnxruntime-tensorrt"]
    spec = parse_spec({"variants": ["int8", "int8-dynamic", "int8-fp16"], "runtimes": runtimes})
    request = read_request(
        spec, workload / "model.onnx", workload / "evaluation.npz", None, workspace
    )

    int8, dynamic, mixed = (build_variant(x.name, request, workspace) for x in spec.variants[1:])

    assert int8.for_runtime("onnxruntime-cpu") is int8
    assert int8.for_runtime("tensorrt") == int8.for_runtime("onnxruntime-tensorrt")
    assert int8.for_runtime("tensorrt").draft != int8.draft
    assert "no dynamic quantization" in dynamic.for_runtime("tensorrt")
    assert mixed.elsewhere == {}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_probe_keeps_the_style_that_was_built_for(runtime):
    assert form_for(runtime).style == RUNTIMES[runtime].form.style


@pytest.mark.parametrize(
    ("steps", "refusal"),
    [
        (["cast", "quantize"], "Put quantize before cast"),
        (["quantize", {"cast": {"format": "bfp16"}}], "Keep one"),
        (["cast", "cast"], "Keep one"),
        (["quantize", "cast", "auto"], "Keep one"),
        ([{"quantize": {"weights": {"type": "fp8"}}}, "adaround"], "cannot train"),
        ([{"quantize": {"weights": {"type": "fp8"}, "activations": "dynamic"}}], "static"),
        ([{"quantize": {"weights": {"type": "fp8", "granularity": "block"}}}], "blocks of fp8"),
    ],
)
def test_formats_that_do_not_combine_are_refused(steps, refusal):
    with pytest.raises(BadSpec, match=refusal):
        parse_spec({"variants": [{"name": "mine", "steps": steps}]})
