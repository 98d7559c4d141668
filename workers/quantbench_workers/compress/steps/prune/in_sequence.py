"""Prune one layer after another, each making up for those before it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import dropwhile

import onnx_ir as ir

from quantbench.errors import Unsupported
from quantbench.schema.options.steps import Prune
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.calibration.activation_cache import MemoryBudget
from quantbench_workers.compress.calibration.batches import TrainingBatches, most_at_once
from quantbench_workers.compress.calibration.moments import Effort
from quantbench_workers.compress.calibration.sequential import SequentialRunner
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.steps.prune.drift import Drift
from quantbench_workers.compress.steps.prune.two_of_four import by_admm, without_drift
from quantbench_workers.compress.time_budget import TimeBudget
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import graph_of, is_constant, name_of, only_reader, operator
from quantbench_workers.graph.layers import Layer, find_layers
from quantbench_workers.process import progress

_EFFORT = Effort(widest_block=4608, patches_per_column=24, fewest_patches=32768)
_SAMPLES_AT_ONCE = 8
_FEWEST_VIEWS = 2000  # of all images together
_MOST_VIEWS = 8  # of one image
_TYPICAL_SIZE = 500_000  # weights whose fitting takes about as long as running the samples does


def prune_in_sequence(
    dense: ir.Model,
    model: ir.Model,
    layers: Sequence[Layer],
    refitted: Collection[str],
    samples: Samples,
    config: Prune,
    context: Context,
) -> tuple[list[Layer], list[str]]:
    """Prune these layers of `model`, a copy of `dense`. Give those left undone, and notes.

    The `refitted` layers stay dense, but make up for the pruned ones before them too.
    """
    in_turn = dropwhile(lambda layer: layer not in layers, find_layers(model))
    reachable = [
        layer
        for layer in in_turn
        if (layer in layers or layer.name in refitted)
        and layer.node.graph is model.graph
        and not is_constant(layer.input)
    ]
    budget = TimeBudget(
        "Pruning", [each.size + _TYPICAL_SIZE for each in reachable], config.seconds
    )
    runner, memory = context.runner(config.device), MemoryBudget(context.scratch)
    at_once = most_at_once(runner.load(dense), samples, _SAMPLES_AT_ONCE)
    batches = TrainingBatches(samples, at_once, memory, seed=context.seed, augment=config.augment)
    views = min(math.ceil(_FEWEST_VIEWS / samples.count), _MOST_VIEWS) if batches.has_views else 1
    calls = views * batches.per_round
    # A patch for every sample, at the least.
    effort = replace(_EFFORT, fewest_patches=max(_EFFORT.fewest_patches, calls * at_once))
    feeds = (
        batches[number].feeds for number in progress.track("Reading samples", range(calls), calls)
    )
    wanted = SequentialRunner(dense, feeds, runner, memory)
    got = wanted.twin(model)
    notes = [f"It was fitted to {views} views of each image."] if views > 1 else []
    done = set()
    for number, layer in enumerate(reachable):
        budget.begin(number, layer.name)
        if saved := context.checkpoints.load(layer.name):
            budget.found_done()
        elif budget.seconds_to_spare < 0:
            notes.append(f"Time ran out at {layer.name}, so the rest was pruned in one shot.")
            break
        else:
            try:
                drift = Drift(layer, effort, calls, views, context.seed)
                saved = _fit(layer, wanted, got, drift, budget, prunes=layer in layers)
            except Unsupported as error:
                notes.append(f"From {layer.name} on it was pruned in one shot. {error.cause}")
                break
            if saved is None:
                continue
            context.checkpoints.save(layer.name, saved)
        layer.set_rows(saved["rows"])
        layer.shift_bias(saved["bias_shift"])
        done.add(layer)
    return [layer for layer in layers if layer not in done], notes


def _fit(
    layer: Layer,
    wanted: SequentialRunner,
    got: SequentialRunner,
    drift: Drift,
    budget: TimeBudget,
    *,
    prunes: bool,
) -> Tensors | None:
    source, shortcut = name_of(layer.input), _shortcut(layer)
    names = [source, shortcut] if shortcut else [source]
    for sequential in (wanted, got):
        sequential.reach(names, budget.beat)
    for call in range(got.calls):
        ideal, real = wanted.read(names, call), got.read(names, call)
        has_error = shortcut and ideal[shortcut].shape == real[shortcut].shape
        error = ideal[shortcut] - real[shortcut] if shortcut and has_error else None
        drift.add(ideal[source], real[source], error)
        budget.beat()
    drift.flush()
    if not drift.moments.count:
        return None
    rows, centred = layer.rows(), layer.bias_site is not None
    if prunes:
        fitted = by_admm(rows, layer.kernel_area, drift, budget.beat, centred=centred)
    else:
        fitted = without_drift(rows, drift, centred=centred)
    shift = drift.moments.mean_output(rows - fitted) + drift.mean_error()
    return {"rows": fitted, "bias_shift": shift}


def _shortcut(layer: Layer) -> str | None:
    """What is added to the layer's output, if it is known by then. The layer can mend that too."""
    add = only_reader(layer.output)
    if add is None or operator(add) != "Add":
        return None
    other = next(value for value in add.inputs if value and value is not layer.output)
    producer, order = other.producer(), list(graph_of(layer.node))
    if producer is None or add.graph is not layer.node.graph:
        return None
    return name_of(other) if order.index(producer) < order.index(layer.node) else None
