"""A team's own metric: a function that is installed on the worker, or given to quantbench.run."""

import math
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from quantbench.errors import BadSpec
from quantbench.text import listed
from quantbench_workers.metrics.counted.base import Ratio

GROUP = "quantbench.metrics"
# The file in which quantbench.run leaves its caller's function. No spec or upload can name one.
FUNCTION_FILE = "QUANTBENCH_METRIC_FILE"
_CONTRACT = "It must take a prediction and its labels, and give a share from 0 to 1, or two counts."


@cache
def installed_metric(name: str) -> Callable[[Any, Any], Any]:
    if file := os.environ.get(FUNCTION_FILE):
        return _left_in(Path(file), name)
    found = entry_points(group=GROUP)
    if name not in found.names:
        others = f" It has {listed(sorted(found.names))}." if found else ""
        raise BadSpec(
            f"No package on this worker has the metric '{name}'.{others}",
            f"Install the one that names it as an entry point in '{GROUP}'.",
        )
    try:
        function: Callable[[Any, Any], Any] = found[name].load()
    except Exception as error:  # its code may raise anything
        raise BadSpec(
            f"The metric '{name}' cannot be imported: {error!r:.300}.", "Mend its package."
        ) from error
    return function


def leave_in(file: Path, function: Callable[[Any, Any], Any], name: str) -> None:
    """With the places where this process finds modules, since the function may need one."""
    import cloudpickle  # which, unlike pickle, takes a lambda or a notebook's function

    try:
        file.write_bytes(
            pickle.dumps(([str(Path(x).absolute()) for x in sys.path], cloudpickle.dumps(function)))
        )
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise BadSpec(
            f"The metric '{name}' cannot be sent to the process that scores: {error!s:.300}.",
            "Have it refer to no open file, lock or connection.",
        ) from error


def _left_in(file: Path, name: str) -> Callable[[Any, Any], Any]:
    places, pickled = pickle.loads(file.read_bytes())
    sys.path += [each for each in places if each not in sys.path]
    try:
        function: Callable[[Any, Any], Any] = pickle.loads(pickled)
    except Exception as error:  # the modules that it imports may raise anything
        raise BadSpec(
            f"The metric '{name}' cannot be loaded in the process that scores: {error!r:.300}.",
            "Have it use only modules that can be imported from a file.",
        ) from error
    return function


class Custom(Ratio[Any]):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._function = name, installed_metric(name)

    def fraction(self, prediction: Any, labels: Any) -> tuple[float, float]:
        try:
            given = self._function(prediction, labels)
            part, whole = map(float, given if isinstance(given, tuple) else (given, 1))
        except Exception as error:  # its code may raise anything
            raise BadSpec(
                f"The metric '{self._name}' failed: {error!r:.300}.", _CONTRACT
            ) from error
        if not 0 <= part <= whole < math.inf:
            raise BadSpec(f"The metric '{self._name}' gave {given!r:.60}.", _CONTRACT)
        return part, whole
