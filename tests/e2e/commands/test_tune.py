"""quantbench tune, and runs on TVM."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from quantbench import Result
from quantbench.bundle.exporting import export
from quantbench_frontend.views.snippets import snippet
from tests.backend.bundle.bundles import printed
from tests.builders import QUICK_TIMING, Net, run_model
from tests.e2e.commands.hasty import TRIALS
from tests.e2e.commands.manual import ROOT, follow, script_of
from tests.release.releases import check_released_clients_read
from tests.support import quantbench
from tests.workers.runtimes.loading import saved


def one_layer(folder, size):
    net = Net()
    model = net.model(
        net.relu(net.conv(net.input("x", "batch", 32, size, size), 32, 32, name="only"))
    )
    np.savez(folder / "data.npz", x=net.random(12, 32, size, size))
    return saved(model, folder)


def command(folder, name, spec, *flags):
    (folder / "spec.json").write_text(json.dumps({"timing": QUICK_TIMING} | spec))
    files = "--data", folder / "data.npz", "--config", folder / "spec.json", "--out", folder / "out"
    done = quantbench(name, folder / "model.onnx", *files, *flags)
    assert done.returncode == 0, done.stderr
    return Result.model_validate_json((folder / "out" / "result.json").read_bytes()), done


def codes(variant, target):
    return {each.code: each for each in variant.findings if each.target == target}


def test_tuning_compares_three_targets_and_leaves_records_and_a_library_that_runs(tmp_path):
    model = one_layer(tmp_path, 12)
    (tmp_path / "data.npz").rename(tmp_path / "samples.npz")
    done, out = follow(script_of(ROOT / "docs/guides/tvm.md"), tmp_path), tmp_path / "results"
    result = Result.model_validate_json((out / "result.json").read_bytes())
    check_released_clients_read(result.model_dump(mode="json"))

    assert [each.label for each in result.targets] == [
        *("onnxruntime-cpu", "tvm-cpu (tuned: off)", "tvm-cpu (tuned: on)")
    ]
    assert re.search(r"Tuning tvm-cpu: \d+ trials?, 0 failed.*cores \d+% busy", done.stderr)
    fp32, [status] = result.variant("fp32"), result.tuning
    _, untuned, tuned = fp32.measurements
    assert (status.trials, status.tasks[0].name) == (TRIALS, "only, fp32")
    assert "untuned-kernels" in codes(fp32, untuned.target)
    assert untuned.observed["tuned_kernels"] == 0 < tuned.observed["tuned_kernels"]
    lines = (out / "tuning-records.jsonl").read_text().splitlines()
    assert len({json.loads(line)["key"] for line in lines}) == len(lines) == TRIALS

    program = (
        snippet(result, fp32, tuned).replace("zeros", "ones") + "np.save('y', outputs.numpy())"
    )
    subprocess.run([sys.executable, "-c", program], cwd=out / "variants/compiled", check=True)
    [expected] = run_model(model, {"x": np.ones((1, 32, 12, 12), np.float32)})
    np.testing.assert_allclose(np.load(out / "variants/compiled/y.npy"), expected, atol=1e-4)

    bundle = export(out, tmp_path / "bundle", variant="fp32", runtime=tuned.target).parent
    np.savez(tmp_path / "ones.npz", x=np.ones((32, 12, 12)))
    [found] = map(json.loads, printed(bundle, tmp_path / "ones.npz"))
    np.testing.assert_array_equal(found["class"], expected[0].argmax(0))


def test_the_naive_import_is_explained_and_a_very_slow_model_is_rationed(tmp_path):
    one_layer(tmp_path, 320)  # 2 GFLOP, in loops as they were written
    sweep = {"batch_sizes": [1, 4], "options": {"tvm-cpu": {"graph": "naive"}}}
    result, _ = command(
        tmp_path, "run", {"variants": ["int8"], "sweep": sweep}, "--runtimes=tvm-cpu"
    )

    fp32, int8 = result.variants
    found = codes(int8, "t1")
    assert {"int8-not-executed", "no-int8-instructions", "untuned-kernels"} <= set(found)
    assert found["int8-not-executed"].spec["sweep"]["options"]["tvm-cpu"]["graph"] == [
        "naive",
        "lowered",
    ]
    assert found["untuned-kernels"].spec["tune"] == {"minutes": 20}
    small, large = fp32.measurements
    assert (small.samples, large.status) == (3, "skipped")
    assert "more than timing.seconds" in large.reason
    assert 0 < fp32.quality[0].samples < result.data.scored
    assert any("too slow to score all samples" in note for note in result.notes)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ((), "Give 'trials' or 'minutes'"),
        (("--trials=0",), "trials"),
        (("--trials=1", "--search=x"), "random"),
    ],
)
def test_a_bad_budget_is_refused_at_once(tmp_path, flags, complaint):
    done = quantbench("tune", one_layer(tmp_path, 4), "--out", tmp_path / "out", *flags)

    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
