"""What is concluded of a run on an accelerator, from made-up evidence."""

import pytest

from quantbench.schema.evidence import BatchScan, Measured
from quantbench.schema.result import DeviceState, Kernel, LayerTime, Profile, StepReport
from quantbench.vendors.nvidia import abilities_of
from quantbench_frontend.exports.report import render_report
from tests.backend.analysis.runs import result_of, score, seen, timed


def layer(name, ms=1.0, weights="float", work="float", device="cuda", use=None, operator="Conv"):
    kernel = Kernel(
        operator=operator, node=name, work=work, precision="", device=device, ms=ms, sparse=use
    )
    return LayerTime(layer=name, weights=weights, sparse=bool(use), kernels=[kernel])


def ran(ms, *layers, **more):
    profile = Profile(layers=layers, batch_size=1, threads=1, concurrency=1)
    return seen(ms, series=[timed(ms, **more)], profiles=[profile] if layers else [])


def on_a_gpu(variants, runtime="tensorrt", capability=(8, 0), steps=None, **facts):
    variants = {"fp32": seen(10, score=score(noise=0))} | variants
    gpu = Measured(device="GPU", variants=variants, environment=abilities_of(capability) | facts)
    return result_of(variants, measured={runtime: gpu}, runtimes=[runtime], steps=steps)


def findings(result, variant):
    return {each.code: each for each in result.variant(variant).findings}


def test_sparsitys_own_gain_is_told_from_that_of_the_precision():
    layers = layer("a", use="chosen"), layer("b", 3, use="eligible"), layer("c", use="ineligible")
    result = on_a_gpu({"fp16": ran(4), "sparse-fp16": ran(3.8, *layers)})

    [timing] = result.variant("sparse-fp16").measurements
    assert (timing.verdict, timing.dense_variant) == ("faster", "fp16")
    assert timing.sparsity_gain.value == pytest.approx(4 / 3.8)
    finding = findings(result, "sparse-fp16")["sparse-not-chosen"]
    assert (finding.evidence["eligible"], finding.evidence["chosen"]) == (["a", "b"], ["a"])
    assert "80% of the time" in finding.message
    assert "sparse-fp16 over fp16" in render_report(result)
    assert findings(on_a_gpu({"fp16": ran(4), "sparse-fp16": ran(2, *layers)}), "sparse-fp16") == {}


def test_the_cuda_provider_is_said_to_compute_int8_in_float():
    int8 = ran(12, layer("a", weights="integer"))
    result = on_a_gpu({"int8": int8}, "onnxruntime-cuda", int8_kernels=False)

    finding = findings(result, "int8")["int8-not-executed"]
    assert "onnxruntime-cuda computes Q/DQ layers in float" in finding.remedy
    assert finding.spec["runtimes"] == ["onnxruntime-cuda", "tensorrt"]


@pytest.mark.parametrize("runtime", ["tensorrt", "onnxruntime-tensorrt"])
def test_float32_around_an_overflow_is_called_safe_only_where_the_file_sets_the_types(runtime):
    steps = {"fp16": [StepReport(step="cast", overflowing={"sum": 1e6})]}
    finding = findings(on_a_gpu({"fp16": ran(4)}, runtime, steps=steps), "fp16")["fp16-overflow"]
    assert ("is safe" in finding.remedy) == (runtime == "tensorrt")


def test_the_convolutions_that_torch_leaves_in_float_are_named():
    wide = layer("wide", 6, "integer", operator="convolution")
    int8 = ran(12, wide, layer("thin", 6, "integer", "integer", operator="_int_mm"))

    finding = findings(on_a_gpu({"int8": int8}, "torch-cuda"), "int8")["int8-not-executed"]

    assert "no integer kernel for wide:" in finding.remedy
    assert finding.spec["runtimes"] == ["torch-cuda", "tensorrt"]


def test_so_are_those_that_it_cannot_run_in_fp8():
    fp8 = ran(12, layer("wide", 6, operator="convolution"), layer("thin", 6, operator="_scaled_mm"))

    finding = findings(on_a_gpu({"fp8": fp8}, "torch-cuda", (9, 0)), "fp8")["int8-not-executed"]

    assert "no fp8 kernel for wide:" in finding.remedy


def test_torch_without_vnni_asks_for_7_bit_weights():
    int8 = ran(12, layer("a", weights="integer", device="cpu", operator="mm"))
    result = on_a_gpu({"int8": int8}, "torch-cpu", int8_instructions=[])
    assert "weight_bits: 7" in findings(result, "int8")["int8-not-executed"].remedy


def test_the_cost_of_launching_torchs_sparse_kernels_is_named():
    def found(*layers, runtime="torch-cuda"):
        sparse = ran(5, *layers, observed={"sparse_chosen": ["a"]})
        result = on_a_gpu({"fp16": ran(4), "sparse-fp16": sparse}, runtime)
        return findings(result, "sparse-fp16").get("launch-bound")

    finding = found(layer("a", 2, use="chosen"))
    assert "waits for 60% of a call" in finding.message
    assert "cuSPARSELt" in finding.message
    assert finding.spec["sweep"]["options"]["torch-cuda"]["cuda_graph"] == [False, True]
    assert found().evidence == {"idle_ms": None, "sparse_layers": 1}  # with no profile
    assert found(layer("a", 4.9, use="chosen")) is None
    assert found(layer("a", 2, use="chosen"), runtime="tensorrt") is None


@pytest.mark.parametrize(("ms_on_the_host", "is_told"), [(1, True), (0.001, False)])
def test_nodes_on_the_cpu_are_named_if_they_cost_time(ms_on_the_host, is_told):
    layers = layer("a"), layer("odd", ms_on_the_host, device="cpu")
    fp32 = ran(10, *layers, observed={"nodes_elsewhere": {"odd": "cpu"}})
    found = findings(on_a_gpu({"fp32": fp32}, "onnxruntime-cuda"), "fp32")
    assert ("provider-fallback" in found) == is_told


@pytest.mark.parametrize(
    ("capability", "codes"),
    [((6, 0), {"no-int8-instructions", "no-16bit-instructions"}), ((8, 0), set())],
)
def test_an_old_card_lacks_instructions(capability, codes):
    int8 = ran(10, layer("a", weights="integer", work="integer"))
    result = on_a_gpu({"int8": int8, "bf16": ran(10)}, capability=capability)
    found = findings(result, "int8") | findings(result, "bf16")
    assert found.keys() - {"no-known-cause"} == codes


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"throttled": ["power cap"]}, "throttled (power cap)"),
        ({"other_processes": 2}, "Other programs"),
    ],
)
def test_a_throttled_or_shared_card_is_a_noisy_machine(state, words):
    result = on_a_gpu({"int8": ran(5, device_state=DeviceState(**state))})
    assert words in findings(result, "int8")["noisy-machine"].message
    assert findings(on_a_gpu({"int8": ran(5, device_state=DeviceState())}), "int8") == {}


@pytest.mark.parametrize(
    ("throttled", "lowest", "is_noisy"),
    [(["power cap"], 1480, False), (["power cap"], 1200, True), (["temperature"], 1500, True)],
)
def test_a_power_cap_is_noise_only_if_the_clock_varied(throttled, lowest, is_noisy):
    state = DeviceState(throttled=throttled, lowest_clock_mhz=lowest, highest_clock_mhz=1500)
    result = on_a_gpu({"int8": ran(5, device_state=state)})
    assert ("noisy-machine" in findings(result, "int8")) == is_noisy


def test_the_sweep_itself_shows_that_a_call_is_mostly_overhead():
    series = [timed(ms, batch_size=size) for size, ms in ((1, 1.0), (8, 1.1), (64, 8.0))]
    scan = BatchScan.of_sweep((each.point, each.loads[0][0].calls_ms[0]) for each in series)
    result = on_a_gpu({"fp32": seen(1, series=series, scan=scan), "int8": seen(1, series=series)})
    assert findings(result, "int8")["overhead-bound"].evidence["batch_size"] == 8
