"""A team's own metric: a function in a package that is installed on the worker."""

import math
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from quantbench.errors import BadSpec
from quantbench.text import listed
from quantbench_workers.metrics.counted.base import Ratio

GROUP = "quantbench.metrics"
_CONTRACT = "It must take a prediction and its labels, and give a share from 0 to 1, or two counts."


@cache
def installed_metric(name: str) -> Callable[[Any, Any], Any]:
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
