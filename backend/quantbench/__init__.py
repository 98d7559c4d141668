"""Find the fastest variant of a model that keeps its accuracy.

The names in `__all__` are the public Python interface. Every submodule is private.
"""

from quantbench.errors import QuantbenchError
from quantbench.result import Result
from quantbench.spec import Spec
from quantbench.version import __version__

__all__ = ["QuantbenchError", "Result", "Spec", "__version__"]
