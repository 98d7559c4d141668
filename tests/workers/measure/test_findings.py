"""Each finding about speed, from the real profile of a model built to cause it, with a control.

The speed-up is given, not timed, and is the same for the control: only the cause differs.
"""

import numpy as np
import onnx
import pytest

from quantbench.schema.evidence import Measured
from quantbench.schema.result import Point
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.profiling import profile_file, scan_batch_sizes
from quantbench_workers.runtimes.registry import RUNTIMES
from tests.backend.analysis.runs import result_of, score, seen
from tests.builders import Net
from tests.workers.harness import compress, samples_of

SETUP = Setup(threads=1)
POINT = Point(batch_size=1, threads=1, concurrency=1)
PLAIN = {"calibration": "minmax"}


def convolutions(channels, side, size=3, layers=3, after=lambda net, x: x):
    net = Net()
    x = net.input("x", "batch", channels, side, side)
    for index in range(layers):
        x = after(net, net.relu(net.conv(x, channels, channels, size, name=f"layer{index}")))
    return net.model(x), {"x": net.random(4, channels, side, side)}


def wide():
    return convolutions(128, 16)


@pytest.fixture
def diagnose(tmp_path_factory):
    def diagnose(
        model,
        data,
        steps,
        speedup=1.0,
        runtime="onnxruntime-cpu",
        scan=False,
        options=None,
        **facts,
    ):
        setup = Setup(threads=1, options=options or {})
        folder, engine = tmp_path_factory.mktemp("diagnosis"), RUNTIMES[runtime]
        samples, built = samples_of(model, data, folder), compress(model, data, steps)
        onnx.save(built.model, folder / "tried.onnx")
        before, after = (
            [profile_file(engine, folder / name, setup, POINT, samples, folder)]
            for name in ("model.onnx", "tried.onnx")
        )
        sizes = (
            scan_batch_sizes(engine, folder / "model.onnx", setup, POINT, samples) if scan else None
        )
        observed = {
            "fp32": seen(10, score=score(noise=0), profiles=before, scan=sizes),
            "tried": seen(10 / speedup, profiles=after),
        }
        measured = Measured(
            variants=observed, options=setup.options, environment=engine.probe().environment | facts
        )
        result = result_of(
            {},
            steps={"tried": [built.report]},
            measured={"onnxruntime-cpu": measured},
            variants=[{"name": "tried", "steps": steps}],
        )
        findings = result.variant("tried").findings
        explained = [each.explains_ms or 0 for each in findings]
        assert explained == sorted(explained, reverse=True)
        assert all(parse_spec(each.spec).variants for each in findings)
        return {each.code: each for each in findings}

    return diagnose


def int8(**settings):
    return [{"quantize": PLAIN | settings}]


SPARSE = [{"prune": {"method": "magnitude"}}]


@pytest.mark.parametrize("runtime", ["onnxruntime-cpu", "openvino-cpu"])
def test_int8_weights_that_are_widened_before_every_layer(diagnose, runtime):
    finding = diagnose(*wide(), int8(activations="float"), runtime=runtime)["int8-not-executed"]

    assert sorted(finding.evidence["layers"]) == ["layer0", "layer1", "layer2"]
    assert finding.evidence["share_of_time"] > 0.5
    assert parse_spec(finding.spec).variants[-1].steps[0].quantize.activations == "auto"
    assert "int8-not-executed" not in diagnose(*wide(), int8(), runtime=runtime)


def test_int8_that_ran_unoptimized_is_told_to_optimize(diagnose):
    finding = diagnose(*wide(), int8(), options={"optimization": "none"})["int8-not-executed"]

    assert "Set optimization: all" in finding.remedy
    assert [x.options["optimization"] for x in parse_spec(finding.spec).targets] == ["none", "all"]


def test_thin_convolutions_on_which_real_int8_is_slower(diagnose):
    thin = diagnose(*convolutions(8, 112, size=1), int8(), speedup=0.4)

    assert "layer1" in [each["layer"] for each in thin["slow-int8-kernels"].evidence["layers"]]
    assert "int8-not-executed" not in thin
    assert "slow-int8-kernels" not in diagnose(*wide(), int8(), speedup=1.2)


def test_dynamic_convolutions_are_sent_to_static_int8(diagnose):
    found = diagnose(*convolutions(8, 112, size=5), int8(activations="dynamic"), speedup=0.3)

    assert "ConvInteger" in found["slow-int8-kernels"].message
    assert parse_spec(found["slow-int8-kernels"].spec).variants[-1].name == "int8"


def test_quantizing_a_large_input_for_a_layer_that_reads_little_of_it(diagnose):
    net = Net()
    model = net.model(net.conv(net.input("x", "batch", 3, 512, 512), 3, 16, 1, strides=[16, 16]))

    findings = diagnose(model, {"x": net.random(4, 3, 512, 512)}, int8(), speedup=0.5)

    assert next(iter(findings)) == "conversion-overhead"
    assert findings["conversion-overhead"].evidence["kernels"]["QuantizeLinear"] == 1
    assert "conversion-overhead" not in diagnose(*convolutions(512, 8), int8(), speedup=0.9)


def test_missing_instructions_are_blamed_only_where_they_are_missing(diagnose):
    assert "no-int8-instructions" in diagnose(*wide(), int8(), int8_instructions=[])
    assert "no-int8-instructions" not in diagnose(*wide(), int8(), int8_instructions=["avx_vnni"])
    assert "no-int8-instructions" not in diagnose(*wide(), SPARSE, int8_instructions=[])


def test_two_of_four_on_a_processor(diagnose):
    findings = diagnose(*wide(), SPARSE)

    assert findings["no-sparse-kernels"].evidence["layers"] == ["layer0", "layer1", "layer2"]
    assert 1.5 < findings["speedup-ceiling"].evidence["ceiling"] <= 2
    assert "sparse-not-chosen" not in findings
    assert "no-sparse-kernels" not in diagnose(*wide(), int8())


def test_one_pruned_layer_is_in_the_singular(diagnose):
    findings = diagnose(*convolutions(4, 2, layers=1), SPARSE)
    assert "the zeros of 1 pruned layer like" in findings["no-sparse-kernels"].message


def test_missing_sparse_kernels_outrank_what_would_only_matter_with_them(diagnose):
    findings = list(diagnose(*convolutions(4, 2), SPARSE, scan=True))
    assert (findings[0], "overhead-bound" in findings) == ("no-sparse-kernels", True)


def test_a_layer_whose_channels_do_not_come_in_fours(diagnose):
    net = Net()
    x = net.conv(net.input("x", "batch", 62, 16, 16), 62, 64, name="odd")
    model, data = net.model(net.conv(x, 64, 64)), {"x": net.random(4, 62, 16, 16)}

    finding = diagnose(model, data, SPARSE)["sparse-not-chosen"]

    assert "not a multiple of 4" in finding.evidence["layers"]["odd"]


def test_a_model_whose_time_is_not_in_its_layers(diagnose):
    def costly(net, x):
        return net.op("Sin", net.op("LRN", x, size=5))

    finding = diagnose(*convolutions(8, 64, 1, after=costly), int8())["speedup-ceiling"]

    assert finding.evidence["ceiling"] < 1.25
    assert "LRN" in finding.message
    assert "speedup-ceiling" not in diagnose(*wide(), int8())


def test_a_model_too_small_to_fill_the_device(diagnose):
    finding = diagnose(*convolutions(4, 2), int8(), scan=True)["overhead-bound"]

    assert finding.evidence["batch_size"] >= 4
    assert finding.spec["sweep"]["batch_sizes"] == [finding.evidence["batch_size"], 1]
    assert "overhead-bound" not in diagnose(*convolutions(32, 32), int8(), scan=True)


@pytest.mark.parametrize("after_the_sum", [True, False])
def test_batchnorm_after_a_residual_add(diagnose, after_the_sum):
    net = Net()

    def norm(x):
        statistics = [np.full(16, each) for each in (1.5, 0.1, 0.2, 2.0)]
        return net.op("BatchNormalization", x, *statistics, name="norm")

    x = net.conv(net.input("x", "batch", 16, 32, 32), 16, 16, size=1)
    branch = net.conv(x, 16, 16, size=1)
    y = norm(net.op("Add", branch, x)) if after_the_sum else net.op("Add", norm(branch), x)

    findings = diagnose(net.model(y), {"x": net.random(4, 16, 32, 32)}, SPARSE)

    assert ("unfused-batchnorm" in findings) == after_the_sum
    if after_the_sum:
        assert "follows Add" in findings["unfused-batchnorm"].evidence["nodes"]["norm"]


def test_a_healthy_variant_gets_no_alarm(diagnose):
    assert diagnose(*wide(), int8(), speedup=1.8, scan=True, int8_instructions=[]) == {}


@pytest.mark.parametrize("runtime", ["onnxruntime-cpu", "openvino-cpu"])
@pytest.mark.parametrize("named", [True, False])
def test_kernels_are_mapped_through_fusions_to_the_same_layers_in_every_variant(
    tmp_path, runtime, named
):
    net = Net()
    stem = net.relu(net.conv(net.input("x", "batch", 16, 16, 16), 16, 32, name="a"))
    block = net.op("Add", net.conv(stem, 32, 32, name="b"), net.conv(stem, 32, 32, 1, name="c"))
    tokens = net.op("Reshape", net.relu(block), [0, 32, 256])
    model = net.model(net.linear(net.relu(net.linear(tokens, 256, 128, "d")), 128, 64, "e"))
    layers = list("abcde")
    if not named:
        layers = ["Conv_0", "Conv_1", "Conv_2", "MatMul_0", "MatMul_1"]
        for node in model.graph.node:
            node.name = ""
    data = {"x": net.random(4, 16, 16, 16)}
    samples, form = samples_of(model, data, tmp_path), RUNTIMES[runtime].probe().form
    onnx.save(compress(model, data, int8(), form).model, tmp_path / "int8.onnx")

    for file, weights, precision in (("model", "float", "fp32"), ("int8", "integer", "int8")):
        profile = profile_file(
            RUNTIMES[runtime], tmp_path / f"{file}.onnx", SETUP, POINT, samples, tmp_path
        )
        found = {x.layer: (x.weights, x.product.precision) for x in profile.layers if x.product}
        assert found == dict.fromkeys(layers, (weights, precision))


def test_layers_are_recognised_under_the_names_that_other_tools_give_them(tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    net = Net()
    x = net.conv(net.input("x", "batch", 16, 8, 8), 16, 16, name="first")
    net.nodes[-1].output[0] = x = "first_bn"  # as a converter leaves it, having folded a BatchNorm
    samples = samples_of(
        net.model(net.conv(x, 16, 16, name="second")), {"x": net.random(2, 16, 8, 8)}, tmp_path
    )
    quantize_dynamic(
        tmp_path / "model.onnx", tmp_path / "theirs.onnx", weight_type=QuantType.QUInt8
    )

    for file in ("model.onnx", "theirs.onnx"):
        profile = profile_file(
            RUNTIMES["onnxruntime-cpu"], tmp_path / file, SETUP, POINT, samples, tmp_path
        )
        assert [each.layer for each in profile.layers if each.product] == ["first", "second"]
