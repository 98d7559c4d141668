"""onnxruntime's CUDA, TensorRT and MIGraphX providers."""

import os
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from quantbench.errors import Unsupported
from quantbench.extras import how_to_add
from quantbench.schema.kernels import Executed
from quantbench.storage.hashes import digest_of
from quantbench_workers.arrays import Tensors
from quantbench_workers.devices.discovery import cards_of
from quantbench_workers.runtimes import forms
from quantbench_workers.runtimes.accelerated import Accelerated
from quantbench_workers.runtimes.base import Engine, Options, Setup, Shape
from quantbench_workers.runtimes.onnxruntime.decoder import BoundDecoder
from quantbench_workers.runtimes.onnxruntime.memory import Memory
from quantbench_workers.runtimes.onnxruntime.session import (
    CUDA,
    FLOAT_BIASES,
    MIGRAPHX,
    TENSORRT,
    Providers,
    Session,
)

_AMD = 0x1002  # its PCI vendor id
_PROBE = """
    <ir_version: 8, opset_import: ["": 13]>
    probe (float[1, 8, 8, 8] x, float[8, 8, 1, 1] w) => (float[1, 8, 8, 8] y) { y = Conv(x, w) }
"""


class _Provider(Accelerated):
    library = "onnxruntime"
    form = forms.TENSORRT
    fixed_options = FLOAT_BIASES
    provider: str
    memory: tuple[str, int] = ("cuda", -1)

    @abstractmethod
    def providers(self, model: Path, setup: Setup, *, captures: bool) -> Providers: ...

    def start(self) -> dict[str, str]:
        """Its list of available providers proves nothing, so this runs a convolution."""
        import numpy as np
        import onnx.parser
        import onnxruntime

        if self.provider not in onnxruntime.get_available_providers():
            raise Unsupported(f"This build of onnxruntime has no {self.provider}.", self.install)
        providers: Providers = {self.provider: {}} | (
            {} if self.provider == MIGRAPHX else {CUDA: {}}
        )
        feeds = {"x": np.ones((1, 8, 8, 8), np.float32), "w": np.ones((8, 8, 1, 1), np.float32)}
        try:
            Session(onnx.parser.parse_model(_PROBE).SerializeToString(), 1, {}, providers).run(
                feeds
            )
        except Unsupported as error:
            raise Unsupported(error.cause, self.install) from error
        return {"onnxruntime": onnxruntime.__version__}

    @contextmanager
    def load(self, model: Path, setup: Setup) -> Iterator[Engine]:
        yield self._engine(model, setup)

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        from quantbench_workers.runtimes.onnxruntime.profile import profile_session

        # Its profiler reads the host's clock, and would otherwise see only the launches.
        os.environ.update(CUDA_LAUNCH_BLOCKING="1", HIP_LAUNCH_BLOCKING="1")
        node_by_node = replace(setup, options={**setup.options, "cuda_graph": False})
        return profile_session(partial(self._engine, model, node_by_node), feeds)

    def _engine(
        self, model: Path, setup: Setup, profile_into: Path | None = None
    ) -> Session | BoundDecoder:
        session = self._session(model, setup, profile_into)
        if not setup.workload.language:
            return session
        return BoundDecoder(session, setup, Memory(*self.memory))

    def _session(self, model: Path, setup: Setup, profile_into: Path | None = None) -> Session:
        from quantbench_workers.runtimes.onnxruntime.io_binding import BoundSession

        captures = bool(setup.options.get("cuda_graph")) and setup.shapes.are_fixed
        providers, memory = self.providers(model, setup, captures=captures), Memory(*self.memory)
        return BoundSession(
            model, setup, providers, memory, captures=captures, profile_into=profile_into
        )

    def _folder(self, setup: Setup, *parts: object) -> str:
        """For a cache of the provider's, which does not notice by itself when it is outdated."""
        if setup.cache is None:
            return tempfile.mkdtemp()
        card = cards_of("rocm" if self.provider == MIGRAPHX else "cuda")[0]
        return str(setup.cache.folder(self.name, card.model, card.driver, *parts))


class OnnxRuntimeCuda(_Provider):
    name, provider = "onnxruntime-cuda", CUDA
    install = f"It needs CUDA and cuDNN. {how_to_add('cuda')}"
    form = forms.ONNXRUNTIME_CUDA
    int8_kernels = False

    def providers(self, model: Path, setup: Setup, *, captures: bool) -> Providers:
        switches = {
            "use_tf32": setup.options["tf32"],
            "prefer_nhwc": setup.options["nhwc"],
            "enable_cuda_graph": captures,
        }
        options = {name: str(int(is_on)) for name, is_on in switches.items()}
        if not setup.shapes.are_fixed:  # or each new shape would time every algorithm again
            options["cudnn_conv_algo_search"] = "HEURISTIC"
        return {CUDA: options}


class OnnxRuntimeTensorRt(_Provider):
    name, provider = "onnxruntime-tensorrt", TENSORRT
    install = f"It needs TensorRT 10, not 11. {how_to_add('cuda,tensorrt')}"
    sparse_kernels = fp8_kernels = True

    def environment(self, options: Options, scratch: Path) -> dict[str, str]:
        return {} if options["tf32"] else {"NVIDIA_TF32_OVERRIDE": "0"}  # it has no option for it

    def _session(self, model: Path, setup: Setup, profile_into: Path | None = None) -> Session:
        try:
            return super()._session(model, setup, profile_into)
        except Unsupported as error:
            # A graph in several parts would need profiles for the tensors between them as well.
            # Without any, it builds for the shapes that it meets.
            if "provide all the dynamic shape inputs" not in error.cause:
                raise
        return super()._session(model, replace(setup, config={"profile": "none"}), profile_into)

    def providers(self, model: Path, setup: Setup, *, captures: bool) -> Providers:
        options, contents = setup.options, _Contents(model)
        # It builds only weakly typed networks, which take a narrow format only if it is allowed,
        # and then in any layer. Of those that the file keeps in float32, it can spare only norms.
        switches = {
            "trt_fp16_enable": "FLOAT16" in contents.types,
            "trt_layer_norm_fp32_fallback": "FLOAT16" in contents.types,
            "trt_bf16_enable": "BFLOAT16" in contents.types,
            "trt_int8_enable": contents.has_integer_layers,
            "trt_sparsity_enable": options["sparsity"] == "enable",
            "trt_cuda_graph_enable": captures,
            "trt_engine_cache_enable": True,
            "trt_timing_cache_enable": True,
        }
        own = {name: str(is_on) for name, is_on in switches.items()}
        own["trt_builder_optimization_level"] = str(options["optimization_level"])
        own["trt_timing_cache_path"] = self._folder(setup, "timings", options["tf32"])
        own["trt_engine_cache_path"] = self._folder(setup, digest_of(model), options, setup.shapes)
        can_be_named = not any(":" in name for name in contents.dynamic_inputs)
        if can_be_named and setup.config.get("profile") != "none":
            least, most = (
                {value: shape[value] for value in contents.dynamic_inputs} for shape in setup.shapes
            )
            for bound, shapes in {"min": least, "opt": most, "max": most}.items() if most else ():
                own[f"trt_profile_{bound}_shapes"] = _as_text(shapes)
        return {TENSORRT: own, CUDA: {"use_tf32": str(int(options["tf32"]))}}


class OnnxRuntimeMigraphx(_Provider):
    name, provider = "onnxruntime-migraphx", MIGRAPHX
    install = "It needs an environment of its own, from requirements/migraphx.txt."
    memory = ("gpu", _AMD)

    def providers(self, model: Path, setup: Setup, *, captures: bool) -> Providers:
        """Its switches for fp16 and int8 stay off: they would convert the model a second time."""
        exhaustive = setup.options["exhaustive_tune"]
        options = {"migraphx_exhaustive_tune": str(int(exhaustive))}
        if setup.shapes.are_fixed:  # its own cache may mistake one shape's program for another's
            folder = self._folder(setup, digest_of(model), exhaustive, setup.shapes)
            options["migraphx_model_cache_dir"] = folder
        return {MIGRAPHX: options}


class _Contents:
    def __init__(self, path: Path) -> None:
        from quantbench_workers.graph.io import load_model, stored_tensors

        model = load_model(path)
        self.types = {tensor.dtype.name for _, tensor in stored_tensors(model)}
        is_quantized = any(x.op_type == "DequantizeLinear" for x in model.graph.all_nodes())
        # From Blackwell on, TensorRT refuses a weakly typed network with both int8 and fp8.
        is_only_fp8 = "FLOAT8E4M3FN" in self.types and "INT8" not in self.types
        self.has_integer_layers = is_quantized and not is_only_fp8
        self.dynamic_inputs = [
            str(each.name)
            for each in model.graph.inputs
            if each.const_value is None and (each.shape is None or each.shape.is_dynamic())
        ]


def _as_text(shapes: dict[str, Shape]) -> str:
    return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())
