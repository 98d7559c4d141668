"""Run graphs that are still under construction, and watch the tensors inside them."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from quantbench.errors import Unsupported
from quantbench.schema.options.steps import Device
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.samples import Samples
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.graph.io import SMALL_TENSOR_BYTES, stored_tensors
from quantbench_workers.graph.passes.expose import expose
from quantbench_workers.graph.random_ops import seed_random_ops
from quantbench_workers.process import progress
from quantbench_workers.process.loops import loop_deadline
from quantbench_workers.runtimes.onnxruntime.cpu import OPTIONS
from quantbench_workers.runtimes.onnxruntime.session import CPU, CUDA, MIGRAPHX, Providers, Session

_PROVIDERS: dict[Device, Providers] = {
    "cpu": {CPU: {}},
    # Each graph runs only briefly, and its results stand for float32's.
    "cuda": {CUDA: {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}},
    "migraphx": {MIGRAPHX: {}},
}


class _LoopingSession(Session):
    model_bytes = 0

    def run(self, feeds: Tensors) -> Tensors:
        with loop_deadline(self.model_bytes):
            return super().run(feeds)


@dataclass(frozen=True)
class GraphRunner:
    folder: Path
    device: Device = "cpu"  # never auto
    literal: bool = False  # whether Quantize and Dequantize nodes run as written, and are not fused

    def pin(self, model: ir.Model) -> None:
        """Move the weights to disk, where every copy of the model can load them at no cost."""
        self._move_weights(model, f"{uuid.uuid4().hex}.bin")

    def load(self, model: ir.Model, profile_into: Path | None = None) -> Session:
        name = uuid.uuid4().hex
        model = model.clone()
        seed_random_ops(model)
        self._move_weights(model, f"{name}.bin")
        ir.save(model, self.folder / f"{name}.onnx")
        try:
            providers = _PROVIDERS[self.device]
            path = self.folder / f"{name}.onnx"
            options = OPTIONS | {"session.disable_quant_qdq": str(int(self.literal))}
            if all(node.op_type != "Loop" for node in model.graph.all_nodes()):
                return Session(path, usable_cores(), options, providers, profile_into)
            session = _LoopingSession(path, usable_cores(), options, providers, profile_into)
            session.model_bytes = sum(tensor.nbytes for _, tensor in stored_tensors(model))
            return session
        finally:
            for file in self.folder.glob(f"{name}.*"):
                file.unlink()

    def watch(
        self, model: ir.Model, names: Iterable[str], samples: Samples, stage: str
    ) -> Iterator[Tensors]:
        """Yield the named tensors for each batch, less any that was not computed for it."""
        watched = model.clone()
        outputs = expose(watched, names)
        session = self.load(watched)
        for batch in progress.track(stage, samples.batches(), samples.calls):
            try:
                seen = session.run(batch.feeds)
            except Unsupported as error:
                raise Unsupported(f"A calibration sample failed. {error.cause}") from error
            yield {name: seen[output] for name, output in outputs.items() if seen[output].size}

    def _move_weights(self, model: ir.Model, file_name: str) -> None:
        moving = []
        for value, tensor in stored_tensors(model):
            external = isinstance(tensor, ir.ExternalTensor)
            if isinstance(tensor, ir.ExternalTensor) and Path(tensor.base_dir) == self.folder:
                continue
            if tensor.nbytes >= SMALL_TENSOR_BYTES and tensor.dtype != ir.DataType.STRING:
                moving.append((value, tensor))
            elif external:
                value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)
        moved = ir.external_data.convert_tensors_to_external(
            [tensor for _, tensor in moving], self.folder, file_name, alignment=4096
        )
        for (value, _), tensor in zip(moving, moved, strict=True):
            value.const_value = tensor
