"""Whole runs from tables, and `quantbench import`."""

import json

import numpy as np
import onnx

from quantbench.schema.spec_reader import read_spec
from tests.builders import QUICK_TIMING, Net, run_model
from tests.e2e.commands.running import read_result
from tests.support import quantbench


def test_a_regression_from_a_spreadsheet_that_overlaps_with_its_calibration_data(tmp_path):
    net = Net()
    model = net.model(net.gemm(net.relu(net.gemm(net.input("x", "batch", 4), 4, 16)), 16, 1))
    onnx.save(model, tmp_path / "model.onnx")
    features = net.random(80, 4)
    targets = run_model(model, {"x": features})[0] + np.resize([0.5, -0.5], (80, 1))
    rows = [";".join(f"{x:.5f}" for x in row).replace(".", ",") for row in np.c_[features, targets]]
    for name, part in (("data", rows[:50]), ("calibration", rows[40:])):
        (tmp_path / f"{name}.csv").write_text("\n".join(["a;b;c;d;Target", *part]))
    (tmp_path / "spec").write_text(json.dumps({"variants": "int8", "timing": QUICK_TIMING}))

    flags = "--data", "data.csv", "--calibration", "calibration.csv", "--config", "spec"
    done = quantbench("run", "model.onnx", *flags, "--out", "out", cwd=tmp_path)

    result, variants = read_result(tmp_path / "out")
    baseline, int8 = (variants[name]["quality"][0] for name in ("fp32", "int8"))
    assert (baseline["metric"], round(baseline["value"], 3)) == ("rmse", 0.5)
    assert round(int8["drop"]["value"], 6) == round(
        100 * (int8["value"] / baseline["value"] - 1), 6
    )
    assert result["notes"][0].startswith("10 of the 50 scored samples overlap")
    assert "RMSE" in done.stdout
    assert "RMSE saved" in (tmp_path / "out/report.html").read_text()


def test_import_prints_a_spec_and_lists_apart_what_it_does_not_honour(tmp_path):
    (tmp_path / "quark.yaml").write_text("preset: XINT8_ADAROUND\ninclude_auto_mp: true")

    done = quantbench("import", "quark", tmp_path / "quark.yaml")

    assert [step.name for step in read_spec(done.stdout).variants[1].steps] == [
        "quantize",
        "adaround",
    ]
    assert done.stderr.startswith("Not honoured: include_auto_mp")
