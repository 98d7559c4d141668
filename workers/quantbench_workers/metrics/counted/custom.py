"""A team's own metric: a function that is installed on the worker, or given to quantbench.run."""

import inspect
import math
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from quantbench.errors import BadSpec
from quantbench.text import listed
from quantbench_workers.arrays import Array
from quantbench_workers.metrics.counted.base import Ratio, Tally

GROUP = "quantbench.metrics"
# The file in which quantbench.run leaves its caller's function. No spec or upload can name one.
FUNCTION_FILE = "QUANTBENCH_METRIC_FILE"
_CONTRACT = "It must take a prediction and its labels, and give a share from 0 to 1, or two counts."
_CONTRACT_OF_ALL = "With y_true and y_pred, it must give one score, which is 1 if all are right."
_ROUNDING = 1e-6
_MOST_VALUES = 100_000  # of a function of all samples, which each resample calls again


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
            f"The metric '{name}' cannot be imported: {error!r:.300}.", "Fix its package."
        ) from error
    return function


def leave_in(file: Path, function: Callable[[Any, Any], Any], name: str) -> None:
    """With the places where this process finds modules, since the function may need one."""
    import cloudpickle  # which, unlike pickle, takes a lambda or a notebook's function

    takes_all_samples(function, name)  # now, rather than after the builds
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


def takes_all_samples(function: Callable[..., Any], name: str) -> bool:
    """Whether it has scikit-learn's signature. It refuses one that could not be called."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in may not say
        return False
    try:
        signature.bind(None, None)
    except TypeError as error:
        raise BadSpec(
            f"The metric '{name}' cannot take two arguments: {error}.", _CONTRACT
        ) from error
    first, second = [*signature.parameters, ""][:2]
    if first == "y_true" and second.startswith(("y_score", "y_prob")):
        raise BadSpec(
            f"The metric '{name}' takes {second}, but a function gets predictions, not scores.",
            "Use one that takes y_true and y_pred, such as f1_score.",
        )
    return (first, second) == ("y1", "y2") or first == "y_true"


def custom_tally(name: str) -> Tally[Any]:
    function = installed_metric(name)
    return (_OfAllSamples if takes_all_samples(function, name) else _OfEachSample)(function, name)


class _OfEachSample(Ratio[Any]):
    def __init__(self, function: Callable[[Any, Any], Any], name: str) -> None:
        super().__init__()
        self._function, self._name = function, name

    def fraction(self, prediction: Any, labels: Any) -> tuple[float, float]:
        with _blamed(self._name, _CONTRACT):
            given = self._function(prediction, labels)
            part, whole = map(_number, given if isinstance(given, tuple) else (given, 1))
        if not 0 <= part <= whole < math.inf:
            raise BadSpec(f"The metric '{self._name}' gave {given!r:.60}.", _CONTRACT)
        return part, whole


class _OfAllSamples(Tally[Any]):
    """Such as F1, which is no mean over the samples."""

    def __init__(self, function: Callable[[Any, Any], Any], name: str) -> None:
        super().__init__()
        self._function, self._name, self._values = function, name, 0
        self._rows: list[tuple[Array, Array]] = []
        self._joined: list[Array] = []  # all labels, all predictions, and the sample of each

    def weighted(self, weights: Array) -> float | None:
        if not self._joined:
            self._joined = [np.concatenate(each) for each in zip(*self._rows, strict=True)]
            self._joined.append(np.repeat(range(self.samples), [len(x) for x, _ in self._rows]))
            # Or an error, of which less is better, would make the worst variant look the best.
            if (best := self._score(self._joined[0], self._joined[0])) < _ROUNDING:
                raise BadSpec(
                    f"The metric '{self._name}' gives {best:.3g} for perfect predictions.",
                    f"{_CONTRACT_OF_ALL} For an error, name 'rmse' or 'mae'.",
                )
        *both, owners = self._joined
        score = self._score(*(x.repeat(weights[owners].astype(int), axis=0) for x in both))
        return 100 * score if math.isfinite(score) else None

    def _count(self, prediction: Any, labels: Any) -> None:
        is_array = isinstance(labels, np.ndarray) and isinstance(prediction, np.ndarray)
        self._values += np.size(labels) if is_array else 0
        if not is_array or self._values > _MOST_VALUES:
            raise BadSpec(
                f"The metric '{self._name}' takes y_true and y_pred, which must be arrays of at "
                f"most {_MOST_VALUES:,} classes or numbers.",
                "Write a function of one sample's prediction and labels.",
            )
        is_a_row = labels.dtype.kind == "f" and labels.shape > (1,)  # of a regression's outputs
        self._rows.append((labels[None], prediction[None]) if is_a_row else (labels, prediction))
        self._joined = []

    def _score(self, labels: Array, predictions: Array) -> float:
        # A resample may lack a class, of which scikit-learn warns.
        with _blamed(self._name, _CONTRACT_OF_ALL), warnings.catch_warnings(action="ignore"):
            score = _number(self._function(labels, predictions))
        if score > 1 + _ROUNDING:
            raise BadSpec(f"The metric '{self._name}' gave {score:.3g}.", _CONTRACT_OF_ALL)
        return score


def _number(value: Any) -> float:
    """`prediction == label` is an array, even of one sample."""
    return float(np.asarray(value).item())


@contextmanager
def _blamed(name: str, contract: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its code may raise anything
        raise BadSpec(f"The metric '{name}' failed: {error!r:.300}.", contract) from error
