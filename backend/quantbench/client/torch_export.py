"""Export a torch module in the process that holds it, and check the export.

Only this makes the package import torch and onnxruntime, and only when it is called.
"""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quantbench.analysis.quality import sqnr_db
from quantbench.client.environment import variables_restored
from quantbench.errors import BadModel
from quantbench.extras import needing

if TYPE_CHECKING:
    import torch

    Example = torch.Tensor | Sequence[torch.Tensor] | Mapping[str, torch.Tensor]

_OPSET = 17
_SAME_DB = 45.0
_SAME_DB_IF_QUANTIZED = 10.0  # two libraries round and overflow differently

Inputs = Mapping[str, "torch.Tensor"]


def export_module(
    module: "torch.nn.Module",
    example: "Example",
    path: str | Path,
    *,
    free_axes: Mapping[int, str] | None = None,
) -> Path:
    """Write a module, scripted, traced or quantized, as ONNX that gives its outputs in eval mode.

    `example` is one batch of its inputs, in the order in which it takes them, or as a mapping
    by name. The batch axis is free, and so are `free_axes`, such as {1: "sequence"}.
    Weights of over 2 GiB are written beside the file.
    """
    with needing("torch", "Exporting a module"):
        import torch

    inputs = named_inputs(module, example)
    larger = {name: torch.cat([each, each.flip(0)]) for name, each in inputs.items()}
    examples = [inputs, larger]
    for axis in free_axes or ():  # halved, since a longer one may pass the module's limit
        examples.append(
            {
                name: tensor.tensor_split(2, axis)[0] if axis < tensor.ndim else tensor
                for name, tensor in inputs.items()
            }
        )
    return export_checked(module, examples, Path(path), free_axes or {})


def named_inputs(module: "torch.nn.Module", example: Any) -> Inputs:
    """In the order in which the module takes them."""
    if schema := getattr(module.forward, "schema", None):  # TorchScript
        names = [argument.name for argument in schema.arguments[1:]]
    else:
        names = list(inspect.signature(module.forward).parameters)
    if isinstance(example, Mapping):
        if not example.keys() <= set(names):
            return example
        if skipped := set(names[: len(example)]) - example.keys():
            raise BadModel(
                f"The example leaves out '{min(skipped)}', which comes before others in forward.",
                "Give that too, or wrap the module in one that takes only these inputs.",
            )
        return {name: example[name] for name in names[: len(example)]}
    tensors = list(example) if isinstance(example, list | tuple) else [example]
    if len(names) < len(tensors):
        names = [f"input_{number}" for number in range(len(tensors))]
    return dict(zip(names, tensors, strict=False))


def export_checked(
    module: "torch.nn.Module", examples: Sequence[Inputs], path: Path, free_axes: Mapping[int, str]
) -> Path:
    """The first example is traced. The others show whether any of its sizes was written in."""
    import torch

    from quantbench.client.torch_dynamic import dynamic_layers_exportable, traceable

    modes = {each: getattr(each, "training", False) for each in module.modules()}
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            module.eval()
            wanted = [_outputs(module(*each.values())) for each in examples]
            with dynamic_layers_exportable(module):
                _export(traceable(module, _outputs), examples[0], wanted, path, free_axes)
    except Exception as error:  # the module's own code may raise anything
        gist = str(error).strip().partition("\n")[0].rstrip(".")
        raise BadModel(
            f"torch cannot export it to ONNX: {gist:.400}.",
            "Check that the example suits the module, and that ONNX has all its operators.",
        ) from error
    finally:
        for each, was_training in modes.items():
            each.training = was_training
    _check(path, examples, wanted)
    return path


def _outputs(result: Any, name: str = "output") -> dict[str, "torch.Tensor"]:
    """Flattened in the exporter's order."""
    if isinstance(result, Mapping):
        parts = [(str(key), each) for key, each in result.items()]
    elif isinstance(result, list | tuple):
        parts = [(f"{name}_{number}", each) for number, each in enumerate(result)]
    else:
        return (
            {} if result is None else {name: result.dequantize() if result.is_quantized else result}
        )
    return {key: x for own, part in parts for key, x in _outputs(part, own).items()}


def _export(
    module: "torch.nn.Module",
    inputs: Inputs,
    outputs: Sequence[Inputs],
    path: Path,
    free_axes: Mapping[int, str],
) -> None:
    import torch

    axes = {0: "batch", **free_axes}
    dynamic = {
        name: {axis: axes[axis] for axis in axes if axis < tensor.ndim}
        for name, tensor in inputs.items()
    }
    for name, first in outputs[0].items():
        varying = [
            x for x in range(first.ndim) if any(o[name].shape[x] != first.shape[x] for o in outputs)
        ]
        # Axes of one name must be of one size, which frames of sound and its samples are not.
        shared = {
            x: axes[x]
            for x in axes
            if any(i.shape[x : x + 1] == first.shape[x : x + 1] for i in inputs.values())
        }
        dynamic[name] = {x: shared.get(x, f"{name}_{x}") for x in varying}
    # The newer exporter takes neither TorchScript nor quantized modules.
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=list(outputs[0]),
        dynamic_axes=dynamic,
        opset_version=_OPSET,
        dynamo=False,
    )


@variables_restored()
def _check(path: Path, examples: Sequence[Inputs], wanted: Sequence[Inputs]) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import numpy as np
    import onnxruntime

    with path.open("rb") as file:
        is_quantized = any(
            b"QuantizeLinear" in chunk for chunk in iter(lambda: file.read(2**24), b"")
        )
    remedy = "ONNX cannot follow a forward that branches on values or sizes, or is random."
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]
        runs = [
            session.run(None, {name: example[name].numpy(force=True) for name in names})
            for example in examples
        ]
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise BadModel(f"Its ONNX export does not run: {error!s:.400}", remedy) from error
    for outputs, results in zip(wanted, runs, strict=True):
        for (name, tensor), got in zip(outputs.items(), results, strict=True):
            array = np.nan_to_num(tensor.double().numpy(force=True), posinf=0, neginf=0)
            if array.shape != got.shape:
                raise BadModel(
                    f"Its ONNX export gives '{name}' another shape than torch does.", remedy
                )
            missed = array - np.nan_to_num(got, posinf=0, neginf=0)
            closeness = sqnr_db(np.square(array).sum(), np.square(missed).sum())
            if closeness < (_SAME_DB_IF_QUANTIZED if is_quantized else _SAME_DB):
                raise BadModel(
                    f"Its ONNX export matches torch's '{name}' to only {closeness:.0f} dB.", remedy
                )
