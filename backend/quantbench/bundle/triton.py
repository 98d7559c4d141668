"""The config.pbtxt with which Triton's onnxruntime backend serves a variant."""

import json
from collections.abc import Iterator

from quantbench.bundle.choice import Choice
from quantbench.bundle.runtimes import providers
from quantbench.errors import BadInput
from quantbench.schema.assets import TensorInfo

TRITON_RUNTIMES = ("onnxruntime-cpu", "onnxruntime-cuda")
_LABELS = "labels.txt"  # with which Triton names the classes, if a request asks for that
_TYPES = {
    **{f"{sign}int{x}": f"{sign.upper()}INT{x}" for sign in ("", "u") for x in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "str": "STRING",
}
_LEVELS = {"basic": -1, "extended": 1, "none": 2}  # with no level, it makes all optimizations


def triton_files(choice: Choice) -> dict[str, str]:
    """The config names no model, so that the folder may be renamed."""
    if choice.timed.runtime not in TRITON_RUNTIMES:
        raise BadInput(
            f"A Triton repository cannot run it as it was measured, on {choice.target.label}.",
            f"Measure it on {' or '.join(TRITON_RUNTIMES)}, and name that with --runtime.",
        )
    task = choice.deployment.task
    has_labels = choice.classes and task["module"] in ("classes", "multilabel")
    lines = {"config.pbtxt": list(_config(choice, task["output"] if has_labels else None))}
    if has_labels:
        lines[_LABELS] = [" ".join(name.splitlines()) for name in choice.classes]
    return {name: "".join(f"{line}\n" for line in own) for name, own in lines.items()}


def _config(choice: Choice, labelled_output: object) -> Iterator[str]:
    timed = choice.timed
    inputs = [_as_timed(each, choice) for each in choice.summary.inputs]
    # Triton has no sequences or maps.
    outputs = [_as_timed(x, choice) for x in choice.summary.outputs if x.dtype != "other"]
    is_batched = timed.batch_size > 1 and _can_be_batched([*inputs, *outputs], choice)
    yield 'backend: "onnxruntime"'
    yield f"max_batch_size: {timed.batch_size if is_batched else 0}"
    if is_batched:
        yield "dynamic_batching {}"
    yield from (f"input {{ {_tensor(each, is_batched)} }}" for each in inputs)
    for each in outputs:
        labels = f' label_filename: "{_LABELS}"' if each.name == labelled_output else ""
        yield f"output {{ {_tensor(each, is_batched)}{labels} }}"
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


def _as_timed(tensor: TensorInfo, choice: Choice) -> TensorInfo:
    """Triton refuses an output whose shape is not exactly the one that onnxruntime infers."""
    timed, shape = choice.timed, tensor.shape
    fixed = choice.deployment.fixed_batch or 1  # a file made elsewhere may fix a free batch at 1
    seen = (timed.shapes | timed.output_shapes).get(tensor.name, ())
    inferred = (timed.inferred_shapes or {}).get(tensor.name)
    # onnxruntime gives () for an unknown rank too.
    if inferred or (inferred == () and timed.output_shapes.get(tensor.name) == ()):
        shape = inferred
    elif shape and shape[0] == fixed != timed.batch_size and seen[:1] != (fixed,):
        shape = (-1, *shape[1:])  # it was timed as a copy that takes any batch
    dims = shape and tuple(axis if isinstance(axis, int) else -1 for axis in shape)
    return tensor.model_copy(update={"shape": dims})


def _can_be_batched(tensors: list[TensorInfo], choice: Choice) -> bool:
    """Triton joins requests along the first axis of every input, and splits every output there."""
    timed, deployment = choice.timed, choice.deployment
    if timed.phase:  # requests would differ in their caches' lengths
        return False
    axes = (each["batch_axis"] for each in deployment.inputs.values())
    seen = (*timed.shapes.values(), *timed.output_shapes.values())
    return (
        all(each.shape and each.shape[0] == -1 for each in tensors)
        and all(axis == 0 for axis in (*axes, *deployment.output_batch_axes.values()))
        and all(shape[:1] == (timed.batch_size,) for shape in seen)
    )


def _tensor(tensor: TensorInfo, is_batched: bool) -> str:
    if tensor.shape is None or tensor.dtype not in _TYPES:
        raise BadInput(
            f"Triton needs the rank and a plain type of '{tensor.name}', which is "
            f"{tensor.dtype} of {tensor.describe_shape()}.",
            "Export the model with its shapes, or leave out --format.",
        )
    dims = list(tensor.shape[is_batched:])
    # A scalar travels as one value. Triton allows an empty reshape only within a batch.
    shape = f"dims: {dims or [1]}" + (" reshape { shape: [] }" if is_batched and not dims else "")
    name = json.dumps(tensor.name, ensure_ascii=False)
    return f"name: {name} data_type: TYPE_{_TYPES[tensor.dtype]} {shape}"
