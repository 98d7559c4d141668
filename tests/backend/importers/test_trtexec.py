"""Results from trtexec's files. The logs written here are synthetic; the recorded ones are real."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench import Result
from quantbench.errors import BadInput
from quantbench.importers.trtexec.result import import_trtexec
from quantbench.vendors.tensorrt_reports import (
    input_shapes_in,
    layers_in,
    precision_of,
    role_of,
    sparsity_in,
)
from quantbench_frontend.exports.report import render_report
from quantbench_frontend.views.table.ranking import ranking
from tests.support import quantbench

RECORDED = Path(__file__).parents[4] / "shared" / "tensorrt-recorded"
recorded = pytest.mark.skipif(not RECORDED.exists(), reason="NVIDIA's recordings are not here")


def log(flags="", ms=2.0, batch=1, more="", gpu="Synthetic GPU"):
    lines = [
        "Batch: Explicit",
        f"Selected Device: {gpu}",
        "Compute Capability: 8.6",
        more,
        f"Created input binding for input with dimensions {batch}x3x224x224",
        "Timing trace has 200 queries over 3 s",
        f"Throughput: {1000 / ms} qps",
        "H2D Latency: min = 0.1 ms, max = 0.3 ms, mean = 0.2 ms, median = 0.2 ms",
        f"GPU Compute Time: min = {ms * 0.99} ms, max = {ms * 2} ms, mean = {ms} ms, "
        f"median = {ms} ms, percentile(95%) = {ms} ms, percentile(99%) = {ms * 1.01} ms",
    ]
    command = f"TensorRT.trtexec [TensorRT v8003] # trtexec --onnx=/models/net.onnx {flags}\n"
    body = "".join(f"[01/02/2026-03:04:05] [I] {line}\n" for line in lines)
    return f"&&&& RUNNING {command}{body}&&&& PASSED {command}"


def imported(**files):
    result = import_trtexec({name: text.encode() for name, text in files.items()})
    assert "imported from trtexec" in render_report(
        Result.model_validate_json(result.model_dump_json())
    )
    return result


def codes(variant):
    return {finding.code: finding for finding in variant.findings}


def test_batch_sizes_that_all_ran_at_one_shape_are_called_out():
    result = imported(loop="".join(log(f"--batch={size}") for size in (1, 2, 4, 8, 16, 32, 64)))

    [timed] = result.variant("fp32").measurements
    assert (timed.batch_size, timed.throughput, result.model_name) == (1, 500, "net")
    message = codes(result.variant("fp32"))["fixed-batch"].message
    assert "(1, 2, 4, 8, 16, 32, 64) all ran at one shape: input 1×3×224×224" in message


def test_real_batch_sizes_give_samples_a_second_and_no_such_finding():
    sizes = {f"b{n}": log(f"--shapes=input:{n}x3x224x224", ms=2, batch=n) for n in (8, 1)}
    fp32 = imported(**sizes).variant("fp32")
    assert [(x.batch_size, x.throughput) for x in fp32.measurements] == [(1, 500), (8, 4000)]
    assert (fp32.findings, fp32.measurements[0].transfers_ms.to_device) == ((), 0.2)
    assert (fp32.measurements[0].latency_ms.p95, fp32.measurements[0].latency_ms.p99) == (2, None)


def test_a_sparse_run_is_compared_with_the_dense_one_of_its_precision():
    choice = (
        "(Sparsity) Found 2 layer(s) eligible to use sparse tactics: a + b, c\n"
        "(Sparsity) Chose 1 layer(s) using sparse tactics: c"
    )
    result = imported(
        a=log(ms=4),
        b=log("--fp16", ms=2),
        c=log("--fp16 --sparsity=enable", ms=1.9, more=choice),
        d=log("--fp16 --sparsity=force", ms=1),
    )

    [timed] = (sparse := result.variant("sparse-fp16")).measurements
    assert (timed.speedup.value, timed.verdict) == (pytest.approx(4 / 1.9), "faster")
    assert (timed.dense_variant, timed.sparsity_gain.value) == ("fp16", pytest.approx(2 / 1.9))
    assert codes(sparse)["sparse-not-chosen"].evidence == {
        "eligible": ["a + b", "c"],
        "chosen": ["c"],
    }
    assert "accuracy-loss" in codes(result.variant("sparse-magnitude-fp16"))
    assert (result.recommendation.variant, result.recommendation.confirmed) == (
        "sparse-fp16",
        False,
    )
    assert "What sparsity itself gains" in render_report(result)


def test_runs_on_other_gpus_are_not_compared():
    result = imported(a=log(gpu="One"), b=log("--int8", ms=1, gpu="Two"))
    assert [each.label for each in result.targets] == [
        f"tensorrt (device: {x})" for x in ("One", "Two")
    ]
    assert result.variant("int8").measurements[0].speedup is None


def test_exports_join_the_log_that_names_them_and_show_int8_that_ran_in_float():
    name = "w + QuantizeLinear_1 + Conv_2"
    layers = {
        "Layers": [
            {"Name": name, "LayerType": "CaskConvolution", "Inputs": [{"Datatype": "Float"}]}
        ]
    }
    files = {
        "first.txt": log(),
        "second.txt": log("--int8 --exportProfile=out/p.json --exportLayerInfo=C:\\l.json", ms=3),
        "p.json": json.dumps([{"count": 1}, {"name": name, "averageMs": 6}]),
        "l.json": json.dumps(layers),
    }
    int8 = imported(**files).variant("int8")
    assert int8.profiles[0].ms == 3
    assert codes(int8)["int8-not-executed"].evidence["layers"] == ["Conv_2"]


def test_a_failed_run_has_its_error_and_no_figures():
    text = "&&&& RUNNING TensorRT.trtexec # trtexec --int8\n[E] [TRT] No way.\n&&&& FAILED TensorRT"
    [timed] = imported(a=log(), b=text).variant("int8").measurements
    assert (timed.status, timed.reason, timed.latency_ms) == ("failed", "No way.", None)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_a_log_from_windows_reads_like_any_other(encoding):
    saved = import_trtexec({"a": log().replace("\n", "\r\n").encode(encoding)})
    assert (saved.variants, saved.targets) == ((plain := imported(a=log())).variants, plain.targets)


KEYS = [
    "Layers",
    "Name",
    "Inputs",
    "LayerType",
    "computeMs",
    "name",
    "averageMs",
    "count",
    "Bindings",
]
JSON = st.recursive(
    st.none() | st.floats() | st.sampled_from(KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@given(JSON.map(json.dumps) | st.integers(0, len(log())).map(lambda end: log()[:end]))
def test_any_other_file_is_imported_or_refused_in_words(text):
    try:
        import_trtexec({"odd": text.encode()})
    except BadInput as error:
        refusal = error.cause
    else:
        refusal = "'odd'"
    assert "'odd'" in refusal


@recorded
@pytest.mark.parametrize(("version", "eligible"), [(8, 20), (10, 3)])
def test_every_line_on_sparsity_of_a_recorded_build_counts(version, eligible):
    found = sparsity_in((RECORDED / f"trt{version}-sparse-build.verbose.log").read_text())
    assert (len(found.eligible), found.chosen) == (eligible, ())


@recorded
@pytest.mark.parametrize(
    ("name", "products", "batch"),
    [
        ("trt8-resnet-fp16.inspector", ["fp16"] * 21, 32),
        ("trt8-resnet-int8.inspector", ["int8"] * 21, 32),
        ("trt10-mnist.inspector", ["fp32"] * 3, 1),
        ("trt11-mnist.inspector.excerpt", ["fp32"], 1),
    ],
)
def test_the_recorded_layers_of_each_version(name, products, batch):
    report = json.loads((RECORDED / f"{name}.json").read_text())
    layers = layers_in(report).values()
    assert [precision_of(each) for each in layers if role_of(each) == "product"] == products
    assert [shape[0] for shape in input_shapes_in(report).values()] == [batch]


@recorded
def test_all_recorded_files_import_at_once(tmp_path):
    done = quantbench("import", "trtexec", *RECORDED.glob("trt*"), "--out", tmp_path)

    assert done.returncode == 0, done.stderr
    result = Result.model_validate_json((tmp_path / "result.json").read_bytes())
    every = [each for variant in result.variants for each in variant.measurements]
    assert sum(len(each.observed["files"]) for each in every) == 10
    from_times, from_log = sorted((x for x in every if x.latency_ms), key=lambda x: x.samples)
    assert (from_times.samples, from_times.throughput) == (263, None)
    assert (from_log.batch_size, from_log.latency_ms.p50) == (4, 0.0388184)
    assert from_log.throughput == pytest.approx(4 * 24896.9)
    [profile] = result.variant("int8").profiles
    assert (profile.layers[1].layer, profile.layers[1].product.precision) == ("Conv_9", "int8")
    assert 0.2 < profile.ms_of("conversion") / profile.ms < 0.4


def test_runs_at_other_shapes_or_of_other_files_are_not_passed_off_as_a_speed_up():
    other = log("--fp16", ms=1).replace("224x224", "64x64").replace("net.onnx", "small.onnx")
    result = imported(a=log(), b=other)
    assert result.variant("fp16").measurements[0].speedup is None
    assert sum("other shapes" in x or "net.onnx, small.onnx" in x for x in result.notes) == 2


def test_neither_a_folders_name_nor_another_inputs_shape_misleads():
    first = "Created input binding for anchors with dimensions 1x2"
    text = log("--shapes=input:8x3x224x224", batch=8, more=first).replace("/models/", "/int8/")
    [fp32] = imported(a=text).variants
    assert (fp32.measurements[0].batch_size, fp32.findings) == (8, ())


def test_each_batch_size_is_ranked_by_itself():
    result = imported(a=log(ms=2), b=log("--fp16", 1), c=log(ms=9, batch=8), d=log("--fp16", 4, 8))

    assert [(row.variant, row.where, row.standing) for row in ranking(result).rows] == [
        ("fp16", "batch size 1", "recommended"),
        ("fp32", "batch size 1", "baseline"),
        ("fp16", "batch size 8", "not judged"),
        ("fp32", "batch size 8", "baseline"),
    ]
