"""A model as a torch module that takes its inputs in order, and gives its outputs in order."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from pydantic import JsonValue
from torch import Tensor, fx, nn
from torch.fx import traceback
from torch.fx.experimental.proxy_tensor import make_fx

from quantbench.errors import Unsupported
from quantbench_workers.graph.editing import constant, name_of
from quantbench_workers.graph.io import load_model
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.graph.passes.prepare import prepare_to_run
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.onnx_module.calls import to_torch
from quantbench_workers.runtimes.torch.onnx_module.fusions.linear import LinearKernels
from quantbench_workers.runtimes.torch.onnx_module.fusions.registry import find_fusions
from quantbench_workers.runtimes.torch.onnx_module.module import OnnxModule

HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def autocast(device: Device, precision: str) -> AbstractContextManager[Any]:
    if precision not in HALVES:
        return nullcontext()
    return torch.autocast(device.type, HALVES[precision], cache_enabled=False)  # graphs forbid it


class Network(nn.Module, ABC):
    output_names: list[str]

    def __init__(self, device: Device, setup: Setup) -> None:
        super().__init__()
        self.input_names = list(setup.shapes.most)
        self._device, self._precision = device, setup.precision

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with autocast(self._device, self._precision):
            outputs = self._outputs(inputs)
        self.output_names = list(outputs)
        return tuple(outputs.values())

    def for_one_shape(self, inputs: Sequence[Tensor]) -> nn.Module:
        """The module to time, compile or capture."""
        return self

    def observed(self) -> dict[str, JsonValue]:
        return {}

    @abstractmethod
    def tell_layers(self, listener: Callable[[str], None]) -> None:
        """From now on, name each part of the model as it begins to run."""

    @abstractmethod
    def _outputs(self, inputs: Sequence[Tensor]) -> Mapping[str, Tensor]: ...


def open_network(model: Path, device: Device, setup: Setup) -> Network:
    kind = _Source if setup.kind == "transformers" else _Bridged
    return kind(model, device, setup).to(device.type).eval()


class _Source(Network):
    """A transformers model, with its own code."""

    def __init__(self, config: Path, device: Device, setup: Setup) -> None:
        from quantbench_workers.models.from_transformers import load_encoder

        super().__init__(device, setup)
        # The fused kind drops a mask of all ones, unless it sees that CUDA is capturing a graph.
        attention = "eager" if device.type == "hpu" else None
        self.encoder: Any = load_encoder(config.parent, self.input_names, attention)

    def tell_layers(self, listener: Callable[[str], None]) -> None:
        for name, module in self.encoder.model.named_modules():
            outer = name.rpartition(".")[0]
            module.register_forward_pre_hook(lambda *_, name=name: listener(name))
            module.register_forward_hook(lambda *_, outer=outer: listener(outer))

    def _outputs(self, inputs: Sequence[Tensor]) -> Mapping[str, Tensor]:
        outputs: Mapping[str, Tensor] = self.encoder(*inputs)
        return outputs


class _Bridged(Network):
    """An ONNX graph. To be trained, its layers' weights and biases become parameters."""

    def __init__(self, path: Path, device: Device, setup: Setup) -> None:
        super().__init__(device, setup)
        model = prepare_to_run(load_model(path))
        self._scratch = tempfile.TemporaryDirectory()
        self._kernels = LinearKernels(device, searches=setup.shapes.are_fixed)
        # Gaudi's compiler fuses for itself. Training needs its weights apart, and gradients.
        fuses = device.type != "hpu" and not setup.workload.trains
        self._module = OnnxModule(
            model,
            GraphRunner(Path(self._scratch.name)).load,
            device=device.type,
            fusions=find_fusions(model, self._kernels, device.type) if fuses else None,
        )
        self._listener: Callable[[str], None] | None = None
        trained = _trained_values(model) if setup.workload.trains else {}
        self._places = [[(name_of(node), slot) for node, slot in value.uses()] for value in trained]
        self.weights = nn.ParameterList(trained.values())

    def for_one_shape(self, inputs: Sequence[Tensor]) -> nn.Module:
        """Record its torch operators, so that neither the walk over nodes nor the arithmetic on
        shapes is timed. Neither could be compiled or captured."""
        with torch.no_grad():
            self(*inputs)
            if self._module.lacking:
                if self._device.wants_graphs or self._device.options["mode"] == "compile":
                    lacking = ", ".join(sorted(set(self._module.lacking.values())))
                    raise Unsupported(f"torch cannot run its {lacking}.", "Use plain eager mode.")
                return self

            def call(*tensors: Tensor) -> tuple[Tensor, ...]:
                with autocast(self._device, self._precision):
                    own = self._run(tensors[: len(inputs)], tensors[len(inputs) :])
                return tuple(own.values())

            weights = [each.detach() for each in self.weights]
            graph = self._recording(call, [*inputs, *weights])
        graph.graph.eliminate_dead_code()
        graph.recompile()
        run = _Telling(graph, self._listener).run if self._listener else graph
        return _Recorded(run, self.weights)

    def _recording(self, call: Callable[..., object], inputs: Sequence[Tensor]) -> fx.GraphModule:
        """Each operator keeps the name of its node, where fx keeps a line of source."""
        before = self._module.before_node
        self._module.before_node = lambda name: traceback.set_stack_trace([name])
        try:
            with traceback.preserve_node_meta():
                return make_fx(call, _error_on_data_dependent_ops=False)(*inputs)
        finally:
            self._module.before_node = before

    def observed(self) -> dict[str, JsonValue]:
        observed: dict[str, JsonValue] = {}
        if self._device.has_sparse_kernels():
            sparse = self._kernels.sparse
            observed |= {"sparse_eligible": [*sparse], "sparse_chosen": [*sparse]}
        if lacking := self._module.lacking:
            observed["nodes_elsewhere"] = dict.fromkeys(lacking, "onnxruntime-cpu")
        return observed

    def tell_layers(self, listener: Callable[[str], None]) -> None:
        self._module.before_node = self._listener = listener

    def _outputs(self, inputs: Sequence[Tensor]) -> Mapping[str, Tensor]:
        return self._run(inputs, list(self.weights))

    def _run(self, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Mapping[str, Tensor]:
        stand_ins: dict[str, dict[int, Tensor]] = {}
        for weight, places in zip(weights, self._places, strict=True):
            for node, slot in places:
                stand_ins.setdefault(node, {})[slot] = weight
        return self._module.forward(dict(zip(self.input_names, inputs, strict=True)), stand_ins)


class _Telling(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule, listener: Callable[[str], None]) -> None:
        super().__init__(graph)
        self._listener = listener

    def run_node(self, n: fx.Node) -> Any:
        self._listener(n.stack_trace or "")
        return super().run_node(n)


class _Recorded(nn.Module):
    def __init__(self, graph: Callable[..., Sequence[Tensor]], weights: nn.ParameterList) -> None:
        super().__init__()
        self.graph, self.weights = graph, weights

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.graph(*inputs, *self.weights))


def _trained_values(model: ir.Model) -> dict[ir.Value, nn.Parameter]:
    values = []
    for layer in find_layers(model):
        node, slot = layer.bias_site or (layer.node, layer.slot)
        values += [layer.weight, *node.inputs[slot : slot + 1]]
    return {
        value: nn.Parameter(to_torch(array.copy()))
        for value in values
        if value is not None and (array := constant(value)) is not None
    }
