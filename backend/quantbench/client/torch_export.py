"""Export a torch module in the process that holds it, and check the export.

Only this makes the package import torch and onnxruntime, and only when it is called.
"""

import dataclasses
import inspect
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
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
Axes = Mapping[int, str]  # the names of those that are free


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
    module: "torch.nn.Module",
    examples: Sequence[Inputs],
    path: Path,
    free_axes: Axes,
    own_axes: Mapping[str, Axes] | None = None,
) -> Path:
    """The first example is traced. The others show whether any of its sizes was written in.

    `free_axes` are those of every input, and `own_axes` those of single ones.
    """
    from quantbench.client.torch_dynamic import dynamic_layers_exportable, traceable
    from quantbench.client.torch_layers import attention_unfused, layers_exportable

    first, shared = examples[0], {0: "batch", **free_axes}
    axes = {
        name: {x: shared[x] for x in shared if x < each.ndim} | dict((own_axes or {}).get(name, {}))
        for name, each in first.items()
    }
    flatten = partial(_outputs, taken=first.keys())
    try:
        with evaluating(module), attention_unfused():
            results = [module(*_copies(each)) for each in examples]
            wanted = list(map(flatten, results))
            with dynamic_layers_exportable(module), layers_exportable(module):
                traced = traceable(module, flatten, is_plain=_is_plain(results[0]))
                _export(traced, examples, wanted, path, axes)
    except Exception as error:  # the module's own code may raise anything
        said = repr(error) if isinstance(error, KeyError) else str(error).strip() or repr(error)
        gist = said.partition("\n")[0].rstrip(".")
        raise BadModel(
            f"torch cannot export it to ONNX: {gist:.400}.",
            "Check that the example suits the module, and that ONNX has all its operators.",
        ) from error
    _check(path, examples, wanted)
    return path


@contextmanager
def evaluating(module: "torch.nn.Module") -> Iterator[None]:
    """Afterwards, each of its layers is in the mode that it was in."""
    import torch

    modes = {each: getattr(each, "training", False) for each in module.modules()}
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            module.eval()
            yield
    finally:
        for each, was_training in modes.items():
            each.training = was_training


def _copies(inputs: Inputs) -> tuple["torch.Tensor", ...]:
    """A forward may change its inputs in place."""
    return tuple(each.clone() for each in inputs.values())


def _outputs(result: Any, taken: Collection[str]) -> dict[str, "torch.Tensor"]:
    """Flattened in the exporter's order. In ONNX, no two share a name, nor one with an input."""
    found: dict[str, torch.Tensor] = {}
    for name, tensor in _tensors_in(result, "output"):
        names = chain([name], (f"{name}_{number}" for number in count(1)))
        found[next(x for x in names if x not in found and x not in taken)] = tensor
    if not found:
        raise TypeError("it returns no tensor")
    return found


def _tensors_in(result: Any, name: str) -> Iterator[tuple[str, "torch.Tensor"]]:
    import torch

    if isinstance(result, torch.Tensor):
        yield name, result.dequantize() if result.is_quantized else result
    elif isinstance(result, Mapping):
        for key, each in result.items():
            yield from _tensors_in(each, str(key))
    elif isinstance(result, list | tuple):
        for number, each in enumerate(result):
            yield from _tensors_in(each, f"{name}_{number}")
    elif dataclasses.is_dataclass(result):
        for field in dataclasses.fields(result):
            yield from _tensors_in(getattr(result, field.name), field.name)
    elif not isinstance(result, str | int | float | None):
        raise TypeError(f"its '{name}' is a {type(result).__name__}, not a tensor")


def _is_plain(result: Any) -> bool:
    """Whether the exporter itself finds just those tensors in it."""
    import torch

    if isinstance(result, dict):
        return all(isinstance(key, str) and _is_plain(each) for key, each in result.items())
    if isinstance(result, list | tuple):
        return all(map(_is_plain, result))
    return isinstance(result, torch.Tensor | None)


def _export(
    module: "torch.nn.Module",
    examples: Sequence[Inputs],
    outputs: Sequence[Inputs],
    path: Path,
    axes: Mapping[str, Axes],
) -> None:
    import torch

    def sizes(tensors: Sequence[Inputs], name: str, axis: int) -> tuple[int, ...]:
        return tuple(each[name].shape[axis] for each in tensors)

    # Axes of one name must be of one size, which frames of sound and its samples are not.
    known = {(x, sizes(examples, name, x)): own[x] for name, own in axes.items() for x in own}
    dynamic = {name: dict(own) for name, own in axes.items()}
    for name, first in outputs[0].items():
        seen = {x: sizes(outputs, name, x) for x in range(first.ndim)}
        varying = [x for x in seen if len(set(seen[x])) > 1]
        dynamic[name] = {x: known.get((x, seen[x]), f"{name}_{x}") for x in varying}
    # The newer exporter takes neither TorchScript nor quantized modules.
    torch.onnx.export(
        module,
        _copies(examples[0]),
        path,
        input_names=list(examples[0]),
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
