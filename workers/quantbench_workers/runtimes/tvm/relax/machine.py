"""What TVM compiles for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import tvm
from tvm.target import codegen


@dataclass(frozen=True)
class Machine:
    description: dict[str, Any]  # of a TVM target

    @classmethod
    def here(cls, runtime: str, threads: int) -> Self:
        if runtime == "tvm-cuda":
            return cls(dict(tvm.target.Target.from_device(tvm.cuda()).export()))
        return cls({"kind": "llvm", "mcpu": codegen.llvm_get_system_cpu(), "num-cores": threads})

    @property
    def is_gpu(self) -> bool:
        return bool(self.description["kind"] == "cuda")

    @property
    def architecture(self) -> str:
        return str(self.description["arch" if self.is_gpu else "mcpu"])

    @cached_property
    def target(self) -> Any:
        return tvm.target.Target(self.description, host="llvm" if self.is_gpu else None)

    @property
    def device(self) -> Any:
        return tvm.cuda() if self.is_gpu else tvm.cpu()

    def has(self, feature: str) -> bool:
        """A feature of a processor, by LLVM's name for it."""
        return not self.is_gpu and feature in codegen.llvm_get_cpu_features(self.target)
