"""Find the fastest variant of a model that keeps its accuracy.

The names in `__all__` are the public Python interface. Every submodule is private.
"""

from typing import TYPE_CHECKING

from quantbench.errors import QuantbenchError
from quantbench.result import Result
from quantbench.spec import Spec
from quantbench.torch_export import export_module
from quantbench.version import __version__

if TYPE_CHECKING:
    from quantbench.client import Client

__all__ = ["Client", "QuantbenchError", "Result", "Spec", "__version__", "export_module"]


def __getattr__(name: str) -> "type[Client]":
    # On first use, so that commands and jobs start without loading an HTTP library.
    if name != "Client":
        raise AttributeError(f"module 'quantbench' has no attribute '{name}'")
    from quantbench.client import Client

    return Client
