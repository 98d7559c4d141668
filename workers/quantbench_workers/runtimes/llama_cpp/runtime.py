"""llama.cpp on the processor, through its C interface, which takes our own token ids."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from quantbench.errors import Unsupported
from quantbench.extras import how_to_add
from quantbench.schema.kernels import Executed
from quantbench_workers.arrays import Tensors
from quantbench_workers.devices import cpu
from quantbench_workers.runtimes.base import Available, Engine, Runtime, Setup, Unavailable
from quantbench_workers.runtimes.onnxruntime.cpu import processor_form


class LlamaCpp(Runtime):
    library, loads_onnx = "llama_cpp", False

    def probe(self) -> Available | Unavailable:
        if not find_spec(self.library):
            return Unavailable(reason=f"llama.cpp is not installed. {how_to_add('llama-cpp')}")
        try:
            import llama_cpp
        except (OSError, RuntimeError) as error:
            return Unavailable(reason=f"llama.cpp cannot be loaded: {error}. Reinstall it.")
        own = {
            "llama-cpp-python": llama_cpp.__version__,
            # A build without the processor's vector instructions is several times slower.
            "llama.cpp build": llama_cpp.llama_print_system_info().decode().strip(" |"),
        }
        return Available(
            device=cpu.processor_name(),
            version=llama_cpp.__version__,
            form=processor_form(),
            options={},
            environment=cpu.environment() | own,
        )

    @contextmanager
    def load(self, model: Path, setup: Setup) -> Iterator[Engine]:
        from quantbench_workers.runtimes.llama_cpp.decoder import LlamaDecoder

        decoder = LlamaDecoder(model, setup.threads)
        try:
            yield decoder
        finally:
            decoder.close()

    def has_profiler(self, setup: Setup) -> bool:
        return False

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        raise Unsupported("llama.cpp does not time its operators.")
