"""The `tensorrt` runtime."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from quantbench.errors import Unsupported
from quantbench.extras import how_to_add
from quantbench.schema.kernels import Executed
from quantbench_workers.arrays import Tensors
from quantbench_workers.runtimes import forms
from quantbench_workers.runtimes.accelerated import Accelerated
from quantbench_workers.runtimes.base import Engine, Setup

_VERSIONS = ("10", "11")


class TensorRt(Accelerated):
    name = library = "tensorrt"
    form = forms.TENSORRT
    install = how_to_add("tensorrt")
    sparse_kernels = fp8_kernels = True

    def start(self) -> dict[str, str]:
        import tensorrt as trt

        from quantbench_workers.runtimes.tensorrt import build, cuda

        if trt.__version__.partition(".")[0] not in _VERSIONS:
            raise Unsupported(f"TensorRT {trt.__version__} is neither 10 nor 11.", self.install)
        versions = {"tensorrt": trt.__version__, "cuda": cuda.version()}
        build.new_builder()
        return versions

    @contextmanager
    def load(self, model: Path, setup: Setup) -> Iterator[Engine]:
        from quantbench_workers.runtimes.tensorrt.engine import TrtEngine

        with ExitStack() as closing:
            yield TrtEngine(model, setup, closing)

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        from quantbench_workers.runtimes.tensorrt.engine import TrtEngine

        with ExitStack() as closing:
            return TrtEngine(model, setup, closing).profile(feeds)
