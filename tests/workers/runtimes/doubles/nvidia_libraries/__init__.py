"""Libraries that do nothing, under CUDA's names, over which onnxruntime's real provider loads.

Its options, its rewrites of a graph and its placement of nodes are then real. No kernel runs, so
neither outputs nor times mean anything.
"""

import ctypes
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import onnxruntime

from tests.support import missing

CUDA, TENSORRT = (
    Path(onnxruntime.__file__).parent / "capi" / f"libonnxruntime_providers_{name}.so"
    for name in ("cuda", "tensorrt")
)


def compile_into(folder):
    nvidia = find_spec("nvidia")
    roots = nvidia.submodule_search_locations if nvidia else ()
    headers = [x.parent for root in roots for x in Path(root).glob("*/include/cuda_runtime_api.h")]
    if not (headers and CUDA.exists()):
        missing("onnxruntime's CUDA provider, or the package of CUDA's headers")
    for library, functions in _linked().items():
        source = folder / f"{library}.c"
        source.write_text(
            "".join(f"__attribute__((weak)) int {x}() {{return 0;}}\n" for x in functions)
        )
        sources = [source, *Path(__file__).parent.glob(f"{library.partition('.')[0]}.c")]
        naming = f"-Wl,-soname,{library},--default-symver"
        command = ["cc", "-shared", "-fPIC", "-w", f"-I{headers[0]}", naming, *sources]
        subprocess.run([*command, "-o", folder / library], check=True)
    return folder


def _linked():
    """By library, the functions that the providers take from NVIDIA."""
    functions = {}
    for provider, without_versions in ((CUDA, "libcuda.so.1"), (TENSORRT, "libnvinfer.so.10")):
        command = ["readelf", "--wide", "--dynamic", "--dyn-syms", provider]
        listing = subprocess.check_output(command, text=True)
        for library in re.findall(r"\[(lib(?:cu|nv)\S+)\]", listing):
            functions.setdefault(library, set())
        for name, version in re.findall(
            r" UND (_*cu\w+|(?:create|get)[A-Z]\w+)(?:@(\S+))?", listing
        ):
            functions[version or without_versions].add(name)
    return functions


def load_from(folder: Path) -> None:
    """For a process of its own. The loader then takes these for any library of the same name."""
    for library in folder.glob("*.so.*[0-9]"):
        ctypes.CDLL(str(library))
    onnxruntime.preload_dlls = lambda: None  # it would load NVIDIA's own, by their paths


def counter(name, library="libcudart.so.13"):
    return ctypes.c_int.in_dll(ctypes.CDLL(library), name)
