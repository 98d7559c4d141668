"""What the runtimes of accelerators have in common when they probe."""

from abc import abstractmethod
from collections.abc import Mapping
from importlib.util import find_spec
from types import MappingProxyType

from pydantic import JsonValue

from quantbench.errors import QuantbenchError, Unsupported
from quantbench.schema.options.targets import device_kinds
from quantbench.vendors.nvidia import (
    FP8_TENSOR_CORES,
    abilities_of,
    driver_too_old_for_cuda_13,
    too_old_for_cuda_13,
)
from quantbench_workers.devices import cpu
from quantbench_workers.devices.discovery import Card, cards_of
from quantbench_workers.runtimes.base import Available, Runtime, Unavailable


class Accelerated(Runtime):
    name: str
    install: str  # how to get the library
    fixed_options: Mapping[str, str] = MappingProxyType({})  # what every load is given
    int8_kernels = True  # False if it computes Q/DQ layers in float
    sparse_kernels = False  # given a card that has them, like the next
    fp8_kernels = False
    fixes_shapes, is_on_host = True, False

    @abstractmethod
    def start(self) -> dict[str, str]:
        """Prove that the library reaches the device, or raise. Give versions, its own first."""

    def probe(self) -> Available | Unavailable:
        """The card first: the library is slow to import, and proves nothing without one."""
        package = self.library.partition(".")[0]
        lacking = "" if find_spec(package) else f"{package} is not installed. {self.install}"
        try:
            card = cards_of(*device_kinds(self.name))[0]
        except Unsupported as error:
            return Unavailable(reason=f"{error} {lacking}".strip())
        # Age only explains a failure: a build for CUDA 12 works, as do compatibility packages.
        old_card = card.capability and too_old_for_cuda_13(card.capability)
        too_old = old_card or (card.kind == "cuda" and driver_too_old_for_cuda_13(card.driver))
        if lacking:
            return Unavailable(reason=f"{lacking} {too_old or ''}".strip())
        try:
            versions = self.start()
        except QuantbenchError as error:
            return Unavailable(reason=f"{error.cause} {too_old or error.remedy}".strip())
        except (ImportError, OSError) as error:
            cause = f"{self.name} cannot load a library: {error}."
            return Unavailable(reason=f"{cause} {too_old or self.install}")
        if old_card and versions.get("cuda", "").startswith("13."):  # it starts, with no kernels
            return Unavailable(reason=old_card)
        computes_fp8 = self.fp8_kernels and (card.capability or (0, 0)) >= FP8_TENSOR_CORES
        return Available(
            device=card.model,
            version=next(iter(versions.values())),
            form=self.form.computing_in("fp8") if computes_fp8 else self.form,
            options={**self.fixed_options},
            environment={**cpu.environment(), **card.facts, **self._abilities(card), **versions},
        )

    def _abilities(self, card: Card) -> dict[str, JsonValue]:
        """None where it is not known, which is not the same as having none."""
        unknown: dict[str, JsonValue] = {"int8_instructions": None, "native_floats": None}
        abilities = abilities_of(card.capability) if card.capability else unknown
        is_sparse = bool(self.sparse_kernels and abilities.get("sparse_kernels"))
        return abilities | {"int8_kernels": self.int8_kernels, "sparse_kernels": is_sparse}
