"""Where the accuracy went: each layer's error, and how much the model's output feels it."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from quantbench.schema.result import LayerError
from quantbench_workers.compress.checks.fidelity import Fidelity, as_on_this_processor
from quantbench_workers.compress.draft import Draft
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import name_of, only_reader, operator
from quantbench_workers.graph.layers import find_layers
from quantbench_workers.metrics.sqnr import OutputNoise
from quantbench_workers.process import progress
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

SAMPLES = 8
FINDING = "Finding the layers that lose accuracy"
_SECONDS = 60  # for trying layers one at a time; in a huge model the likeliest go first
# Each trial loads the whole model, so their number must not grow with it.
_MOST_TRIED_ALONE = 128
_TRIALS_FOR_MORE = 48
_WORTH_NAMING_DB = 20.0  # a hundredth of the noise
_FIRST_GROUPS = 32
_FOR_FIRST_GROUPS = 1 / 8  # of the trials, so that most are left to narrow down and to mend
_LAYERS_LOADED_AT_FIRST = 4096
_PARTS = 4  # halving twice costs as many trials as quartering
_MOST_MISSES = 3

# From the Drafts before and after a step, one in which it changed only the named layers.
Restriction = Callable[[Draft, Draft, Sequence[str]], Draft]


def layer_sensitivity(
    names: Collection[str], sqnr_alone: Callable[[str], float], deadline: float = math.inf
) -> dict[str, float]:
    """The output's SQNR with only that layer changed, worst first, for as many as time allows."""
    tracked = progress.track(FINDING, names, len(names))
    alone = {name: sqnr_alone(name) for name in tracked if time.monotonic() < deadline}
    return dict(sorted(alone.items(), key=lambda item: item[1]))


def culprits(
    names: Sequence[str],
    sqnr_with: Callable[[Sequence[str]], float],
    matters: Callable[[float], bool],
    may_try: Callable[[], bool],
    affordable: float = math.inf,
) -> Iterator[tuple[str, float]]:
    """Yield each layer whose error matters, with its SQNR alone, by splitting the noisiest group.

    The errors of layers add up, so a group that does not matter holds no layer that does. What
    matters may change between one layer and the next. About `affordable` trials can be made.
    """
    tried: dict[tuple[str, ...], float] = {}

    def split(group: Sequence[str], count: int) -> bool:
        count = min(count, len(group))
        ends = [len(group) * index // count for index in range(count + 1)]
        parts = (tuple(group[start:end]) for start, end in pairwise(ends))
        found = {part: sqnr_with(part) for part in parts if may_try()}
        tried.update(found)
        return any(map(matters, found.values()))

    groups = min(
        _LAYERS_LOADED_AT_FIRST / len(names), _FOR_FIRST_GROUPS * affordable, _FIRST_GROUPS
    )
    split(names, max(int(groups), _PARTS))
    misses = 0
    while True:
        # Where the noisiest groups keep falling apart into trifles, the noise is spread evenly.
        may_split = misses < _MOST_MISSES and may_try()
        suspects = [x for x in tried if matters(tried[x]) and (may_split or len(x) == 1)]
        if not suspects:
            return
        # By noise per layer, for which the factor would be 10. Near ties go to the smaller group.
        group = min(suspects, key=lambda each: tried[each] + 11 * math.log10(len(each)))
        level = tried.pop(group)
        if len(group) == 1:
            yield group[0], level
        elif not split(group, _PARTS):
            misses += 1


def layer_errors(
    before: Draft,
    after: Draft,
    restrict: Restriction,
    samples: Samples,
    runner: GraphRunner,
    *,
    one_by_one: bool = True,
) -> list[LayerError]:
    """Judge the last step of `after`."""
    changed, untouched = after.reports[-1].changed, restrict(before, after, [])
    if not changed:
        return []
    so_far = _errors_so_far(untouched, after, samples, runner)
    levels = [so_far.get(name, 0.0) for name in changed]
    falls = dict(zip(changed, np.diff(levels, prepend=max(levels)), strict=True))
    fidelity = Fidelity(untouched.model, samples, runner)
    deadline, trials = time.monotonic() + _SECONDS, 0

    def sqnr_with(names: Sequence[str]) -> float:
        nonlocal trials
        trials += 1
        return fidelity.of(restrict(before, after, names))

    def may_try() -> bool:
        progress.report(FINDING, trials, _TRIALS_FOR_MORE)
        return trials < _TRIALS_FOR_MORE and time.monotonic() < deadline

    if not one_by_one:
        alone = {}
    elif len(changed) <= _MOST_TRIED_ALONE:
        likeliest_first = sorted(changed, key=falls.__getitem__)
        alone = layer_sensitivity(likeliest_first, lambda name: sqnr_with([name]), deadline)
    else:
        ceiling = sqnr_with(changed) + _WORTH_NAMING_DB
        alone = dict(culprits(changed, sqnr_with, lambda level: level < ceiling, may_try))
    return [
        LayerError(layer=name, so_far_db=so_far.get(name), alone_db=alone.get(name))
        for name in changed
    ]


def _errors_so_far(
    untouched: Draft, changed: Draft, samples: Samples, runner: GraphRunner
) -> dict[str, float]:
    outputs = {
        layer.name: name_of(_as_passed_on(layer.output)) for layer in find_layers(untouched.model)
    }
    streams = (
        runner.watch(model, filter(None, outputs.values()), samples, "Comparing layers")
        for model in (untouched.model, as_on_this_processor(changed))
    )
    noises = defaultdict[str, OutputNoise](partial(OutputNoise, by_channel=False))
    for wanted, got in zip(*streams, strict=True):
        for name in wanted.keys() & got.keys():
            if wanted[name].shape == got[name].shape:
                noises[name].add(wanted[name], got[name])
    return {layer: noises[name].sqnr_db for layer, name in outputs.items() if name in noises}


def _as_passed_on(value: ir.Value) -> ir.Value:
    """After any residual sum and activation: what a Relu discards is clipped on purpose."""
    for operators in (("Add",), ("Relu", "Clip")):
        reader = only_reader(value)
        if reader is not None and operator(reader) in operators:
            value = reader.outputs[0]
    return value
