"""quantbench run, compress and doctor, as a user calls them."""

import json
import shutil

import numpy as np
import onnx
import pytest

from quantbench.storage.hashes import digest_of
from tests.builders import Net, classifier, images, run_model, write_workload
from tests.e2e.commands.running import findings_of, run
from tests.frontend.results import typical
from tests.support import quantbench


def test_the_main_job_gives_a_result_a_report_and_files_that_score_as_it_says(workload, tmp_path):
    out = tmp_path / "out"

    done, result, variants = run(workload, out, "--calibration", workload / "calibration.npz")

    assert done.returncode == 0
    assert list(variants) == ["fp32", "int8", "sparse"]
    assert result["recommendation"]["why"] in done.stdout
    assert "Calibrating" in done.stderr
    assert "Accuracy against latency" in (out / "report.html").read_text()
    assert (out / "variants/fp32.onnx").read_bytes() == (workload / "model.onnx").read_bytes()
    data = np.load(workload / "evaluation.npz")
    for variant in variants.values():
        [scores] = run_model(out / variant["file"], {"image": data["image"]})
        top1 = 100 * np.mean(scores.argmax(axis=1) == data["labels"])
        assert variant["quality"][0]["value"] == pytest.approx(top1)
        assert variant["size_bytes"] == (out / variant["file"]).stat().st_size
        assert [each["shapes"]["image"] for each in variant["measurements"]] == [
            [1, 3, 8, 8],
            [8, 3, 8, 8],
        ]
    assert not findings_of(variants["fp32"]).keys() & {"fixed-batch", "restricted-cores"}
    assert "no-sparse-kernels" in findings_of(variants["sparse"])
    loss = findings_of(variants["sparse"])["accuracy-loss"]
    assert {each["layer"] for each in loss["evidence"]["layers"]} == {"inner", "outer", "head"}
    assert len(variants["int8"]["steps"][0]["errors"]) == 4


def test_recipes_brought_files_and_absent_runtimes_share_one_run(workload, tmp_path):
    # As if an earlier run had left it there. Its weights are an input too, and stay.
    (earlier := tmp_path / "out/variants/old").mkdir(parents=True)
    onnx.save(classifier(), earlier / "copy.onnx", save_as_external_data=True, location="w.bin")
    files = {f"variants/old/{each.name}": digest_of(each) for each in earlier.iterdir()}
    (tmp_path / "out/result.json").write_text(
        typical().model_copy(update={"files": files}).model_dump_json()
    )
    custom = classifier()
    custom.graph.node[1].domain, custom.graph.node[1].op_type = "com.vendor", "Magic"
    custom.opset_import.add(domain="com.vendor", version=1)
    onnx.save(custom, tmp_path / "custom.onnx")
    listed = [
        "sparse",
        "bf16",
        {"name": "backwards", "steps": ["quantize", "prune"]},
        {"name": "misspelt", "steps": [{"quantize": {"exclude": ["haed"]}}]},
        {"name": "copy", "file": str(earlier / "copy.onnx")},
        {"name": "custom", "file": "custom.onnx"},
    ]
    flags = "--batch-sizes", "2", "--runtimes", "onnxruntime-cpu,torch-hpu"

    done, result, variants = run(workload, tmp_path / "out", *flags, variants=listed)

    assert done.returncode == 0
    assert (result["data"]["scored"], result["data"]["calibrated"]) == (80, 40)
    assert [step["step"] for step in variants["backwards"]["steps"]] == ["prune", "quantize"]
    assert "Did you mean 'head'" in variants["misspelt"]["reason"]
    assert variants["copy"]["quality"][0]["sqnr_db"] == 150
    assert {each.name for each in earlier.iterdir()} == {"copy.onnx", "w.bin"}
    assert "com.vendor:Magic" in variants["custom"]["reason"]
    assert "QUANTBENCH_OP_LIBRARIES" in variants["custom"]["reason"]
    emulated, absent = variants["bf16"]["measurements"]
    assert (emulated["status"], emulated["latency_ms"]) == ("skipped", None)
    assert "emulated" in emulated["reason"]
    assert variants["bf16"]["quality"][0]["agreement"] > 90
    assert (absent["runtime"], absent["status"]) == ("torch-hpu", "skipped")


def test_without_data_the_result_says_that_quality_means_nothing(workload, tmp_path):
    done, result, _ = run(workload, tmp_path / "out", "--variants", "int8", data=False)

    assert done.returncode == 0
    assert "mean nothing" in result["notes"][0]


def test_a_model_that_cannot_run_fails_the_run_with_the_reason(tmp_path):
    folder = write_workload(tmp_path / "in")
    model = classifier()
    model.opset_import[0].version = 999
    onnx.save(model, folder / "model.onnx")

    done, result, variants = run(folder, tmp_path / "out", "--variants", "fp32")

    assert done.returncode == 1
    assert "older opset" in done.stderr
    assert (variants["fp32"]["status"], result["recommendation"]) == ("failed", None)


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (lambda folder: (folder / "model.onnx").write_text("<html>"), [], "web page"),
        (lambda folder: (folder / "model.onnx").rename(folder / "modle.onnx"), [], "modle.onnx"),
        (lambda folder: np.savez(folder / "evaluation.npz", img=images(4)), [], "'image'"),
        (lambda folder: None, ["--variants", "in8"], "Did you mean 'int8'"),
        (lambda folder: None, ["--batch-sizes", "1,x"], "whole number"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(workload, tmp_path, spoil, flags, message):
    spoil(shutil.copytree(workload, tmp_path / "in"))

    done, _, _ = run(tmp_path / "in", tmp_path / "out", *flags)

    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_compress_writes_the_form_asked_for_and_builds_each_only_once(workload, tmp_path):
    def compress(name, *flags):
        samples = "--calibration", workload / "calibration.npz"
        done = quantbench(
            "compress",
            workload / "model.onnx",
            "--variant=int8",
            *samples,
            *flags,
            "-o",
            tmp_path / name,
        )
        types = {each.data_type for each in onnx.load(tmp_path / name).graph.initializer}
        return "Calibrating" in done.stderr, onnx.TensorProto.UINT8 in types

    assert compress("cpu.onnx") == (True, True)
    assert compress("gpu.onnx", "--for", "tensorrt") == (True, False)  # it has its own calibration
    assert compress("same.onnx", "--for", "onnxruntime-tensorrt") == (False, False)


def test_compress_asks_for_samples_only_where_they_are_needed(workload, tmp_path):
    def compress(preset):
        return quantbench(
            "compress", workload / "model.onnx", "--variant", preset, "-o", tmp_path / preset
        )

    refused = compress("int8")
    assert (refused.returncode, "--calibration" in refused.stderr) == (2, True)
    assert [compress(preset).returncode for preset in ("int8-dynamic", "fp16")] == [0, 0]
    assert {file.name for file in tmp_path.iterdir()} == {"int8-dynamic", "fp16"}


def test_a_model_with_text_inputs_and_no_classes_is_compared_by_sqnr(tmp_path):
    net = Net()
    numbers = net.op("Cast", net.input("text", "batch", 4, dtype=object), to=onnx.TensorProto.FLOAT)
    onnx.save(net.model(net.gemm(numbers, 4, 1)), tmp_path / "model.onnx")
    np.savez(tmp_path / "evaluation.npz", text=net.random(30, 4).astype(str))

    done, _, variants = run(tmp_path, tmp_path / "out", "--variants=int8", "--batch-sizes=1")

    quality = variants["int8"]["quality"][0]
    assert (done.returncode, quality["agreement"]) == (0, None)
    assert quality["sqnr_db"] > 15


def test_doctor_says_what_runs_here_and_why_the_rest_does_not():
    runtimes = {
        each["name"]: each for each in json.loads(quantbench("doctor", "--json").stdout)["runtimes"]
    }

    assert runtimes["onnxruntime-cpu"]["available"]
    assert not runtimes["torch-hpu"]["available"]
    assert runtimes["torch-hpu"]["reason"]


def test_a_missed_gate_exits_with_3_and_still_writes_everything(workload, tmp_path):
    (tmp_path / "baseline.json").write_text(typical().model_dump_json(), encoding="utf-16")
    (summary := tmp_path / "summary.md").write_text("An earlier step.\n")
    flags = "--gate-slowdown", "5", "--baseline", tmp_path / "baseline.json", "--summary", summary

    done, result, _ = run(workload, tmp_path / "out", *flags, "--commit", "abc", variants=[])

    assert (done.returncode, result["commit"]) == (3, "abc")
    assert "Gate missed: The baseline has no timing" in done.stderr
    assert summary.read_text().startswith("An earlier step.\n## quantbench")
