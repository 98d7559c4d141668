"""Sweeps, restricted machines and remedies, through `quantbench run`."""

import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.builders import Net, images, run_model, write_workload
from tests.e2e.commands.running import findings_of, read_result, run
from tests.support import quantbench

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's limits")


def test_a_fixed_batch_is_freed_on_both_runtimes_and_the_shapes_prove_it(tmp_path):
    folder, out = write_workload(tmp_path / "in", batch=2), tmp_path / "out"
    flags = "--variants=int8", "--batch-sizes=2,5", "--runtimes=onnxruntime-cpu,openvino-cpu"

    _, result, variants = run(folder, out, *flags)

    assert result["targets"][1]["options"]["INFERENCE_PRECISION_HINT"] == "f32"
    for variant in variants.values():
        ran = variant["measurements"]
        assert [next(iter(each["output_shapes"].values())) for each in ran] == [
            [2, 10],
            [5, 10],
        ] * 2
        assert ["any-batch" in each["file"] for each in ran] == [False, True] * 2
        assert all(each["peak_memory_bytes"] > 0 < each["load_ms"] for each in ran)
        assert all(each["sqnr_db"] > 25 for each in variant["quality"])
        assert len(run_model(out / ran[1]["file"], {"image": images(7)})[0]) == 7
        assert "rewritten" in findings_of(variant)["fixed-batch"]["message"]


def test_a_batch_that_cannot_be_freed_is_skipped_with_the_reason(tmp_path):
    net = Net()
    onnx.save(net.model(net.op("Softmax", net.input("x", 4, 3), axis=0)), tmp_path / "model.onnx")

    _, _, variants = run(
        tmp_path, tmp_path / "out", "--variants=fp32", "--batch-sizes=8", data=False
    )

    asked, own = variants["fp32"]["measurements"]
    assert (asked["status"], asked["latency_ms"], own["shapes"]) == ("skipped", None, {"x": [4, 3]})
    assert "other outputs" in asked["reason"]


@on_linux
def test_named_axes_are_swept_until_memory_runs_out(tmp_path):
    net = Net()
    x = net.input("x", "batch", "length", 4)
    model = net.model(
        net.op("ReduceMax", net.op("MatMul", x, net.op("Transpose", x, perm=[0, 2, 1])), axes=[2])
    )
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "evaluation.npz", x=net.random(4, 10, 4))
    sweep = {"batch_sizes": [1], "axes": {"length": [300_000, 16, 100_000, 4]}, "concurrency": [2]}

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30,) * 2)

    _, result, variants = run(
        tmp_path,
        tmp_path / "out",
        variants=[],
        sweep=sweep,
        max_latency_ms=1000,
        before=limit_memory,
    )

    ran = variants["fp32"]["measurements"]
    assert [each["status"] for each in ran] == ["skipped", "ok", "failed", "ok"]
    assert [each["shapes"]["x"] for each in ran[1::2]] == [[1, 16, 4], [1, 4, 4]]
    assert all("Memory ran out" in each["reason"] for each in ran[::2])
    assert result["recommendation"]["axes"] == result["best_throughput"]["axes"] == {"length": 16}


@on_linux
def test_a_restricted_busy_core_is_noticed_and_the_printed_command_runs_the_remedy(
    workload, tmp_path
):
    def one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    sweep = {"batch_sizes": [512], "threads": [2]}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"], preexec_fn=one_core) as busy:
        try:
            timing = {"seconds": 3, "loads": 1, "precision": 100}
            done, _, variants = run(
                workload, tmp_path / "a b", variants=[], sweep=sweep, timing=timing, before=one_core
            )
        finally:
            busy.kill()

    findings = findings_of(variants["fp32"])
    assert findings["restricted-cores"]["evidence"]["usable_cores"] == 1
    assert "noisy-machine" in findings
    command = next(shlex.split(line) for line in done.stdout.splitlines() if "$ quantbench" in line)
    assert quantbench(*command[2:]).returncode == 0
    [measurement] = read_result(Path(command[-1]))[1]["fp32"]["measurements"]
    assert (measurement["batch_size"], measurement["threads"]) == (512, 1)
