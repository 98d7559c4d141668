"""Show TVM the parts of CUDA that pip has installed, where nothing else would look for them."""

import ctypes
import os
import shlex
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path


def use_pips_cuda() -> None:
    """Call it before TVM is imported, which tries only once to load its CUDA runtime."""
    package = find_spec("nvidia")
    places = (Path(each, "cu13") for each in (package and package.submodule_search_locations) or ())
    root = next((each for each in places if (each / "include" / "cuda_runtime.h").is_file()), None)
    if root is None:
        return
    with suppress(OSError):
        ctypes.CDLL(str(root / "lib" / "libcudart.so.13"), ctypes.RTLD_GLOBAL)
    os.environ.setdefault("CUDA_PATH", str(root))
    if os.environ["CUDA_PATH"] == str(root):
        os.environ.setdefault("TVM_CUDA_NVRTC_EXTRA_OPTS", shlex.quote(f"-I{root}/include/cccl"))
