"""Find the fastest variant of a model that keeps its accuracy.

The names in `__all__` are the public Python interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from quantbench.errors import QuantbenchError
from quantbench.version import __version__

if TYPE_CHECKING:
    from quantbench.bundle.exporting import export
    from quantbench.client.client import Client
    from quantbench.client.torch_export import export_module
    from quantbench.schema.result import Result
    from quantbench.schema.spec import Spec
    from quantbench_cli.python_api.calls import compress, run

__all__ = [
    "Client",
    "QuantbenchError",
    "Result",
    "Spec",
    "__version__",
    "compress",
    "export",
    "export_module",
    "run",
]

# Imported on first use, so that --help answers at once, and jobs load no HTTP library.
# `run` and `compress` need all the parts, so they are where those are wired together.
_MODULES = {
    "Client": "quantbench.client.client",
    "Result": "quantbench.schema.result",
    "Spec": "quantbench.schema.spec",
    "compress": "quantbench_cli.python_api.calls",
    "export": "quantbench.bundle.exporting",
    "export_module": "quantbench.client.torch_export",
    "run": "quantbench_cli.python_api.calls",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'quantbench' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
