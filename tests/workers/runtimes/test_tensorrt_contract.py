"""Every name and signature that the TensorRT runtime uses, against the real bindings."""

import inspect
import json
import os
import re
import subprocess
import sys
from enum import Enum
from pathlib import Path

import pytest

from quantbench_workers.runtimes import tensorrt
from tests.support import missing
from tests.workers.runtimes.doubles import fake_cudart, fake_tensorrt

BINDINGS = Path(sys.prefix, "tensorrt-bindings")  # `make test` puts them there
SOURCE = "".join(path.read_text() for path in Path(tensorrt.__file__).parent.glob("*.py"))
SET_BY_US = (
    "IBuilderConfig.builder_optimization_level",
    "IBuilderConfig.profiling_verbosity",
    "IExecutionContext.profiler",
)
# The bindings import only if TensorRT's libraries export these. They are never called.
SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
    createNvOnnxParser_INTERNAL createNvOnnxParserRefitter_INTERNAL getBuilderPluginRegistry
    getPluginRegistry getNvOnnxParserVersion initLibNvInferPlugins"""


def public_parts(module):
    """By dotted name. A class that takes arguments has its __init__ too."""
    parts = {}

    def visit(prefix, members):
        for name, part in members.items():
            is_own = getattr(part, "__module__", module.__name__) == module.__name__
            takes_arguments = name == "__init__" and len(parameters(part)) > 1
            if (name[0] != "_" or takes_arguments) and is_own and not inspect.ismodule(part):
                parts[prefix + name] = part
                if inspect.isclass(part):
                    inner = part.__members__ if issubclass(part, Enum) else vars(part)
                    visit(f"{prefix}{name}.", inner)

    visit("", vars(module))
    return parts


def parameters(function):
    return list(inspect.signature(function).parameters)


def suits(ours, real):
    names, rest = [name for name, _ in real[: len(ours)]], real[len(ours) :]
    return names == ours and all(has_default for _, has_default in rest)


@pytest.mark.parametrize("major", [10, 11])
def test_the_bindings_have_all_that_we_use(major, tmp_path):
    if not (BINDINGS / str(major)).exists():
        missing(f"The package of TensorRT {major}'s bindings")
    (tmp_path / "stubs.c").write_text(
        "".join(f"int {x}() {{return 0;}}\n" for x in SYMBOLS.split())
    )
    subprocess.run(["cc", "-shared", "-fPIC", "stubs.c", "-o", "stubs"], cwd=tmp_path, check=True)
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        (tmp_path / f"lib{library}.so.{major}").symlink_to("stubs")
    parts = public_parts(fake_tensorrt)
    written = set(re.findall(r"(?<![\w.])trt\.([\w.]*\w)", SOURCE))
    script = Path(__file__).with_name("describe_bindings.py")
    paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(BINDINGS / str(major))}
    command = [sys.executable, "-P", script, *parts, *written]

    real = json.loads(subprocess.check_output(command, env=os.environ | paths))

    assert real["version"].startswith(f"{major}.")
    assert len(parts) > 70
    assert [name for name, found in real["names"].items() if found is None] == []
    assert all(real["names"][name]["settable"] for name in SET_BY_US)
    for name, part in parts.items():
        if inspect.isfunction(part):
            overloads = real["names"][name]["signatures"]
            assert any(suits(parameters(part), each) for each in overloads), (name, overloads)


def test_cudas_bindings_have_all_that_we_use():
    try:
        from cuda.bindings import runtime
    except ImportError:
        missing("cuda-bindings")
    parts = public_parts(fake_cudart)

    assert set(re.findall(r"cudart\.([\w.]*\w)", SOURCE)) <= parts.keys()
    for name, part in parts.items():
        real = runtime
        for attribute in name.split("."):
            real = getattr(real, attribute)
        if inspect.isfunction(part):
            assert parameters(real) == parameters(part), name
