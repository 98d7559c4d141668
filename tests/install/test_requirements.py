"""The requirements files of the workers beside which quantbench is installed with --no-deps."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("stack", "in_place_of_onnxruntime"),
    [("gaudi", "onnxruntime"), ("migraphx", "onnxruntime-migraphx")],
)
def test_each_has_every_dependency_and_one_onnxruntime(
    stack, in_place_of_onnxruntime, pytestconfig
):
    root = pytestconfig.rootpath
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = project["dependencies"] + [
        each for extra in ("postgres", "redis", "s3", "sound") for each in extras[extra]
    ]
    if stack == "migraphx":  # optimum-habana brings its own
        needed += [each for each in extras["diffusers"] if not each.startswith("torch")]
    text = "".join((root / "requirements" / f"{x}.txt").read_text() for x in ("worker", stack))
    lines = [line for line in text.splitlines() if line and line[0] not in "#-"]

    assert "\n-r worker.txt\n" in text
    assert [x for x in needed if x not in lines and not x.startswith("onnxruntime")] == []
    names = [Requirement(line).name for line in lines]
    assert [name for name in names if "onnxruntime" in name] == [in_place_of_onnxruntime]


def test_amds_worker_gets_a_tokenizers_with_the_methods_that_we_call(pytestconfig):
    lines = (pytestconfig.rootpath / "requirements/migraphx.txt").read_text().splitlines()
    [tokenizers] = (Requirement(line) for line in lines if line.startswith("tokenizers"))

    assert "1.0.1" not in tokenizers.specifier


def test_the_images_environment_sees_a_torch_that_is_in_another_environment(pytestconfig, tmp_path):
    """This interpreter's stands in for the one in AMD's image."""
    dockerfile = (pytestconfig.rootpath / "Dockerfile").read_text().replace("\\\n", "")
    [step] = re.findall(r"^RUN (python3 -m venv .*)", dockerfile, re.MULTILINE)
    step = step.replace("/opt/quantbench", str(tmp_path)).replace("venv", "venv --without-pip", 1)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    subprocess.run(["sh", "-ec", step], env={"PATH": path}, check=True)

    seen = "from importlib.metadata import version; version('torch')"
    assert subprocess.run([tmp_path / "bin/python", "-c", seen], env={}).returncode == 0
