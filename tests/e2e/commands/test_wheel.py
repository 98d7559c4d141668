"""The built wheel holds all that the product needs."""

import os
import subprocess
import sys
import sysconfig
import zipfile


def test_the_wheel_holds_every_source_file_and_runs_the_main_job(pytestconfig, workload, tmp_path):
    root = pytestconfig.rootpath
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, root]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    sources = {
        file.relative_to(package.parent).as_posix()
        for package in root.glob("[a-z]*/quantbench*/")
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert sources <= packed

    # -S leaves the checkout, which is installed as editable, off the path.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    (tmp_path / "spec.yaml").write_text("{timing: {seconds: 0.1, loads: 1}, variants: [int8]}")
    command = [sys.executable, "-S", "-m", "quantbench_cli", "run", workload / "model.onnx"]
    command += ["--data", workload / "evaluation.npz", "--config", "spec.yaml", "--out", "out"]
    variables = {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}  # or each child compiles it
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | variables)
    assert (tmp_path / "out/variants/int8.onnx").exists()
