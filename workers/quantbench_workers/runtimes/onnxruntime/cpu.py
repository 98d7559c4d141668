"""onnxruntime on the processor."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from quantbench.schema.kernels import Executed
from quantbench_workers.arrays import Tensors
from quantbench_workers.devices import cpu
from quantbench_workers.runtimes.base import Available, Engine, Runtime, Setup, Unavailable
from quantbench_workers.runtimes.forms import CPU_WITH_DOT_PRODUCTS, CPU_WITHOUT_VNNI, Form
from quantbench_workers.runtimes.onnxruntime.decoder import BoundDecoder
from quantbench_workers.runtimes.onnxruntime.memory import Memory
from quantbench_workers.runtimes.onnxruntime.session import Session

# By default an idle pool spins for 50 ms, which would slow the variant whose turn comes next.
OPTIONS = {"session.force_spinning_stop": "1"}
_EXACT_SUMS = {"session.x64quantprecision": "1"}


class OnnxRuntimeCpu(Runtime):
    library = "onnxruntime"

    def probe(self) -> Available | Unavailable:
        try:
            import onnxruntime
        except ImportError as error:
            return Unavailable(reason=f"onnxruntime cannot be imported: {error}. Reinstall it.")
        return Available(
            device=cpu.processor_name(),
            version=onnxruntime.__version__,
            form=processor_form(),
            options=dict(OPTIONS),
            against_saturation=_EXACT_SUMS if processor_form() == CPU_WITHOUT_VNNI else {},
            environment=cpu.environment()
            | {"int8_kernels": True, "onnxruntime": onnxruntime.__version__},
        )

    @contextmanager
    def load(self, model: Path, setup: Setup) -> Iterator[Engine]:
        yield _session(model, setup)

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        from quantbench_workers.runtimes.onnxruntime.profile import profile_session

        return profile_session(partial(_session, model, setup), feeds)


def _session(model: Path, setup: Setup, profile_into: Path | None = None) -> Session | BoundDecoder:
    config, level = OPTIONS | dict(setup.config), setup.options.get("optimization", "all")
    session = Session(model, setup.threads, config, profile_into=profile_into, optimization=level)
    return BoundDecoder(session, setup, Memory("cpu")) if setup.workload.language else session


@cache
def processor_form() -> Form:
    """Try the largest int8 products. Flags would not tell which kernel onnxruntime picks."""
    import onnx.parser

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        probe (uint8[4, 64] x, int8[64, 16] w) => (int32[4, 16] y) { y = MatMulInteger(x, w) }
    """)
    feeds: Tensors = {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)}
    product = Session(model.SerializeToString(), 1, {}).run(feeds)["y"]
    return CPU_WITH_DOT_PRODUCTS if (product == 64 * 255 * 127).all() else CPU_WITHOUT_VNNI
