"""The requirements files of the workers beside which quantbench is installed with --no-deps."""

import tomllib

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
    needed = [*project["dependencies"], *extras["postgres"], *extras["redis"], *extras["s3"]]
    text = "".join((root / "requirements" / f"{x}.txt").read_text() for x in ("worker", stack))
    lines = [line for line in text.splitlines() if line and line[0] not in "#-"]

    assert "\n-r worker.txt\n" in text
    assert [x for x in needed if x not in lines and not x.startswith("onnxruntime")] == []
    names = [Requirement(line).name for line in lines]
    assert [name for name in names if "onnxruntime" in name] == [in_place_of_onnxruntime]
