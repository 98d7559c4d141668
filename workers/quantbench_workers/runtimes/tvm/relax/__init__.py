"""Compile and run with TVM, through Relax. Importing this imports TVM, without its slow parts."""

import os
import sys
import types
from pathlib import Path

from quantbench_workers.runtimes.tvm.cuda_toolkit import use_pips_cuda

use_pips_cuda()
# Or the first parallel kernel pins its caller, and all that this then starts, to one core.
os.environ["TVM_BIND_THREADS"] = "0"
# By default an idle pool spins on, and slows whatever is timed next.
os.environ["TVM_THREAD_POOL_SPIN_COUNT"] = "5000"

# TVM imports torch if it can, only to exchange tensors with it. That takes seconds.
_hides_torch = "torch" not in sys.modules
if _hides_torch:
    sys.modules["torch"] = None  # type: ignore[assignment]
try:
    import tvm as tvm
finally:
    if _hides_torch:
        del sys.modules["torch"]

# This package parses every vendor's intrinsics, which takes half a minute in each process that
# tunes. With an empty one in its place, each vendor's are parsed only if they are used.
_intrinsics = types.ModuleType("tvm.s_tir.tensor_intrin")
_intrinsics.__path__ = [str(Path(tvm.__file__).parent / "s_tir" / "tensor_intrin")]
sys.modules.setdefault(_intrinsics.__name__, _intrinsics)
