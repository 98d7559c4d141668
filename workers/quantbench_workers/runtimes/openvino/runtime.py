"""OpenVINO on the processor."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from quantbench.errors import Unsupported
from quantbench.extras import how_to_add
from quantbench.schema.kernels import Executed, Role
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.devices import cpu
from quantbench_workers.runtimes.base import (
    Available,
    Engine,
    Runtime,
    Setup,
    Unavailable,
    call_for_a_profile,
    run_failure,
)
from quantbench_workers.runtimes.decoding import GraphDecoder, KvCache
from quantbench_workers.runtimes.forms import Form
from quantbench_workers.runtimes.onnxruntime.cpu import processor_form
from quantbench_workers.runtimes.openvino.stateful import BEAMS, with_cache_as_state

OPTIONS = {
    # Left alone, it computes "fp32" in bf16 or fp16 wherever the processor can.
    "INFERENCE_PRECISION_HINT": "f32",
    "PERFORMANCE_HINT": "LATENCY",
    "KV_CACHE_PRECISION": "f32",  # or a cache that it fuses is rounded to 8 bits
    "ENABLE_CPU_PINNING": "NO",  # every variant's process would pick the same cores
}
_ROLES: dict[str, Role] = {
    **dict.fromkeys(["Convolution", "Deconvolution", "FullyConnected", "MatMul"], "product"),
    **dict.fromkeys(["RNNCell", "RNNSeq", "ScaledDotProductAttention"], "product"),
    **dict.fromkeys(["Convert", "FakeQuantize", "Reorder"], "conversion"),
}
_TYPES = {"f32": "fp32", "f16": "fp16", "u8": "int8", "i8": "int8", "i32": "int32"}


def _static(form: Form) -> Form:
    """It has no kernel for DynamicQuantizeLinear's pattern, and would compute it in int32."""
    return form.model_copy(update={"name": f"{form.name}-static", "dynamic_activations": False})


class OpenVinoCpu(Runtime):
    library, form = "openvino", _static(Runtime.form)

    def probe(self) -> Available | Unavailable:
        try:
            import openvino
        except ImportError:
            return Unavailable(reason=f"OpenVINO is not installed. {how_to_add('openvino')}")

        return Available(
            device=cpu.processor_name(),
            version=openvino.__version__,
            form=_static(processor_form()),  # the same instructions overflow in the same way
            options=dict(OPTIONS),
            environment=cpu.environment()
            | {"int8_kernels": True, "openvino": openvino.__version__},
        )

    @contextmanager
    def load(self, model: Path, setup: Setup) -> Iterator[Engine]:
        yield _engine(_Compiled(model, setup), setup)

    def profile(self, model: Path, setup: Setup, feeds: Tensors) -> list[Executed]:
        counting = replace(setup, concurrency=1, config={**setup.config, "PERF_COUNT": "YES"})
        compiled = _Compiled(model, counting)
        call = _engine(compiled, setup).stage([feeds]).seconds
        # It keeps only running means, so the slow first calls have to be subtracted.
        call()
        before = compiled.calls
        first = {name: before * _microseconds(x) for name, x in compiled.kernels().items()}
        calls = call_for_a_profile(call)
        return [
            Executed(
                operator=facts["layerType"],
                names=(*facts["originalLayersNames"].split(","), name.partition("/Without")[0]),
                role=_ROLES.get(facts["layerType"], "other"),
                precision=_TYPES.get(facts["runtimePrecision"], facts["runtimePrecision"]),
                device="cpu",
                ms=max(mean * (calls + before) - first.get(name, 0), 0) / calls / 1e3,
                packed=facts["packed"] == "yes" or None,
            )
            for name, facts in compiled.kernels().items()
            if (mean := _microseconds(facts))
        ]


class _Compiled(Engine):
    def __init__(self, model: Path, setup: Setup) -> None:
        import openvino

        config = {
            "INFERENCE_NUM_THREADS": str(setup.all_threads),
            "NUM_STREAMS": str(setup.concurrency),
        }
        try:
            frontend = openvino.frontend.FrontEndManager().load_by_framework("onnx")
            graph = frontend.convert(frontend.load(str(model)))
            stateful = with_cache_as_state(graph) if setup.workload.language else None
            self.is_stateful = stateful is not None
            self._model = openvino.Core().compile_model(
                stateful or graph, "CPU", OPTIONS | config | dict(setup.config)
            )
        except Exception as error:  # its errors share no narrower base class
            raise Unsupported(f"OpenVINO cannot load it: {_gist(error)}") from error
        self._inputs = {name for port in self._model.inputs for name in port.names}
        self._outputs = [port.names for port in self._model.outputs]
        self._own = threading.local()  # a request serves one caller at a time
        self.calls = 0

    def run(self, feeds: Tensors) -> Tensors:
        if not hasattr(self._own, "request"):
            self._own.request = self._model.create_infer_request()
        self.calls += 1
        used = {name: array for name, array in feeds.items() if name in self._inputs}
        try:
            arrays = self._own.request.infer(used, share_inputs=True).to_tuple()
        except Exception as error:
            raise run_failure("OpenVINO", feeds, _gist(error)) from error
        # A tensor that it has merged with others goes by all of their names.
        return {
            name: array
            for names, array in zip(self._outputs, arrays, strict=True)
            for name in sorted(names)
        }

    def kernels(self) -> dict[str, dict[str, str]]:
        return {
            node.get_friendly_name(): {
                key: each.astype(str) for key, each in node.get_rt_info().items()
            }
            | {"packed": "yes" if _reads_packed_weights(node) else "no"}
            for node in self._model.get_runtime_model().get_ordered_ops()
        }

    def states(self) -> list[Any]:
        return list(self._own.request.query_state()) if hasattr(self._own, "request") else []

    def setting(self, name: str) -> str:
        return str(self._model.get_property(name))


def _engine(compiled: _Compiled, setup: Setup) -> Engine:
    if not setup.workload.language:
        return compiled
    return (_StatefulDecoder if compiled.is_stateful else _Decoder)(compiled, setup)


class _Decoder(GraphDecoder):
    """Each step writes a new cache."""

    def __init__(self, compiled: _Compiled, setup: Setup) -> None:
        super().__init__(setup, may_share=compiled.is_stateful)
        self._compiled = compiled

    def empty(self, batch: int, capacity: int) -> KvCache:
        return KvCache(0, self.zeros(batch, capacity, shared=False))

    def step(self, ids: Array, cache: KvCache) -> tuple[Array, KvCache]:
        given = self._compiled.run(self.inputs(ids, cache) | cache.held)
        held = {past: given[present] for past, present in self.presents.items()}
        return given["logits"], KvCache(cache.length + ids.shape[1], held)

    def observed(self) -> dict[str, JsonValue]:
        """By default it rounds the inputs of compressed layers to int8, in groups of this size."""
        size = self._compiled.setting("DYNAMIC_QUANTIZATION_GROUP_SIZE")
        return super().observed() | {"activation_group_size": size}


class _StatefulDecoder(_Decoder):
    _length = 0  # of the state

    def empty(self, batch: int, capacity: int) -> KvCache:
        return KvCache(0, None)

    def rewind(self, cache: KvCache) -> None:
        from openvino import Tensor

        for state in self._compiled.states() if cache.length != self._length else ():
            if cache.length:
                state.state = Tensor(state.state.data[:, :, : cache.length].copy())
            else:
                state.reset()
        self._length = cache.length

    def step(self, ids: Array, cache: KvCache) -> tuple[Array, KvCache]:
        self.rewind(cache)
        beams = {BEAMS: np.arange(len(ids), dtype=np.int32)}
        self._length += ids.shape[1]
        return self._compiled.run(self.inputs(ids, cache) | beams)["logits"], KvCache(
            self._length, None
        )


def _reads_packed_weights(node: Any) -> bool:
    types = [each.get_element_type() for each in node.inputs()[:2]]
    return len(types) == 2 and types[0].is_real() and types[1].is_integral()


def _microseconds(facts: dict[str, Any]) -> int:
    return int(facts["execTimeMcs"]) if facts["execTimeMcs"].isdigit() else 0


def _gist(error: Exception) -> str:
    lines = (line.strip() for line in str(error).splitlines())
    telling = (line for line in lines if not line.startswith(("Exception from", "Check '")))
    return f"{' '.join(telling).strip():.600}".rstrip(". ") + "."
