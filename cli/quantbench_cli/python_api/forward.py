"""What a torch module's forward takes, and how to call it with tensors that have names."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import torch

from quantbench.client.torch_export import evaluating
from quantbench.schema.assets import LABELS
from quantbench_cli.python_api.data_files import Signature

_FOR_TRAINING = (LABELS, "label", "target", "targets", "start_positions", "end_positions")
_UNNAMED = ("input", *(f"input_{number}" for number in range(1, 8)))  # what *args takes


def signature_of(module: torch.nn.Module) -> Signature:
    """An optional parameter can be an input only if it defaults to None."""
    if schema := getattr(module.forward, "schema", None):  # TorchScript
        return Signature([x.name for x in schema.arguments[1:] if not x.has_default_value()])
    parameters = inspect.signature(module.forward).parameters.values()
    kinds = {each.kind for each in parameters}
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    required = [x.name for x in named if x.default is x.empty]
    optional = [x.name for x in named if x.default is None and x.name not in _FOR_TRAINING]
    is_unnamed, takes_a_dict = not required + optional, _takes_a_dict(module)
    if not required:  # as in transformers
        first, *optional = optional or _UNNAMED
        required = [first]
    takes_any = takes_a_dict or inspect.Parameter.VAR_KEYWORD in kinds
    has_only_keys = takes_a_dict or (takes_any and is_unnamed)
    return Signature(required, optional, takes_any=takes_any, has_only_keys=has_only_keys)


def by_place(module: torch.nn.Module, names: Sequence[str]) -> torch.nn.Module:
    """A module that takes those inputs in that order, as the exporter passes them."""
    if isinstance(module, torch.jit.ScriptModule):
        return module
    if _takes_a_dict(module):
        return _Renaming(module, names, lambda model, inputs: model(inputs))
    parameters = inspect.signature(module.forward).parameters
    places = [name for name, each in parameters.items() if each.kind != each.KEYWORD_ONLY]
    if list(names) == places or set(names) <= set(_UNNAMED) - parameters.keys():
        return module
    return _Renaming(module, names, lambda model, inputs: model(**inputs))


class _Renaming(torch.nn.Module):
    def __init__(
        self,
        model: torch.nn.Module,
        names: Sequence[str],
        call: Callable[[torch.nn.Module, dict[str, torch.Tensor]], Any],
    ) -> None:
        super().__init__()
        self.model, self._names, self._call = model, names, call

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self._call(self.model, dict(zip(self._names, tensors, strict=True)))


class _Probe(Mapping[str, Any]):
    """Stands in for a batch, and ends the forward that uses it."""

    was_asked_by_name = False

    def __getitem__(self, key: object) -> NoReturn:
        self.was_asked_by_name = isinstance(key, str)
        raise LookupError(key)

    def keys(self) -> NoReturn:  # as **batch does
        self.__getitem__("")

    def __iter__(self) -> Iterator[str]:
        raise TypeError

    def __len__(self) -> int:
        raise TypeError


def _takes_a_dict(module: torch.nn.Module) -> bool:
    """Only a call can tell `forward(self, batch)` from `forward(self, x)`."""
    probe = _Probe()
    with evaluating(module), suppress(Exception):
        module.forward(probe)
    return probe.was_asked_by_name
