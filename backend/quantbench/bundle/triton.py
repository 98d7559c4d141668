"""The config.pbtxt with which Triton's onnxruntime backend serves a variant."""

import json
from collections.abc import Iterator

from quantbench.bundle.choice import Choice
from quantbench.bundle.runtimes import providers
from quantbench.errors import BadInput
from quantbench.schema.assets import TensorInfo

TRITON_RUNTIMES = ("onnxruntime-cpu", "onnxruntime-cuda")
_TYPES = {
    **{f"{sign}int{x}": f"{sign.upper()}INT{x}" for sign in ("", "u") for x in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "str": "STRING",
}
_LEVELS = {"basic": -1, "extended": 1, "none": 2}  # with no level, it makes all optimizations


def triton_config(choice: Choice) -> str:
    """It names no model, so that the folder may be renamed."""
    if choice.timed.runtime not in TRITON_RUNTIMES:
        raise BadInput(
            f"A Triton repository cannot run it as it was measured, on {choice.target.label}.",
            f"Measure it on {' or '.join(TRITON_RUNTIMES)}, and name that with --runtime.",
        )
    return "".join(f"{line}\n" for line in _lines(choice))


def _lines(choice: Choice) -> Iterator[str]:
    timed, inputs = choice.timed, choice.summary.inputs
    outputs = tuple(x for x in choice.summary.outputs if x.dtype != "other")  # it has no sequences
    if choice.deployment.fixed_batch not in (None, timed.batch_size):  # the copy for any size
        inputs, outputs = (tuple(_freed(x, choice) for x in side) for side in (inputs, outputs))
    firsts = {(each.shape or [1])[0] for each in (*inputs, *outputs)}
    is_batched = timed.batch_size > 1 and len(firsts) == 1 and isinstance(firsts.pop(), str)
    is_batched = is_batched and not timed.phase  # requests would differ in their caches' lengths
    yield 'backend: "onnxruntime"'
    yield f"max_batch_size: {timed.batch_size if is_batched else 0}"
    if is_batched:
        yield "dynamic_batching {}"
    for side, tensors in (("input", inputs), ("output", outputs)):
        yield from (f"{side} {{ {_tensor(each, is_batched)} }}" for each in tensors)
    cuda = providers(choice.target, timed).get("CUDAExecutionProvider")
    yield f"instance_group {{ kind: KIND_{'GPU' if cuda else 'CPU'} count: {timed.concurrency} }}"
    threads = f'value {{ string_value: "{timed.threads or 0}" }}'
    yield f'parameters {{ key: "intra_op_thread_count" {threads} }}'
    if level := _LEVELS.get(str(choice.target.options.get("optimization"))):
        yield f"optimization {{ graph {{ level: {level} }} }}"
    if cuda:
        yield 'optimization { execution_accelerators { gpu_execution_accelerator { name: "cuda"'
        yield from (f'  parameters {{ key: "{x}" value: "{y}" }}' for x, y in cuda.items())
        yield "} } }"


def _freed(tensor: TensorInfo, choice: Choice) -> TensorInfo:
    if not tensor.shape or tensor.shape[0] != choice.deployment.fixed_batch:
        return tensor
    return tensor.model_copy(update={"shape": ("batch", *tensor.shape[1:])})


def _tensor(tensor: TensorInfo, is_batched: bool) -> str:
    if tensor.shape is None or tensor.dtype not in _TYPES:
        raise BadInput(
            f"Triton needs the rank and a plain type of '{tensor.name}', which is "
            f"{tensor.dtype} of {tensor.describe_shape()}.",
            "Export the model with its shapes, or leave out --format.",
        )
    dims = [axis if isinstance(axis, int) else -1 for axis in tensor.shape[is_batched:]]
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    name = json.dumps(tensor.name, ensure_ascii=False)
    return f"name: {name} data_type: TYPE_{_TYPES[tensor.dtype]} {shape}"
