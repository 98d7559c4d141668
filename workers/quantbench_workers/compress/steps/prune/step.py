"""The `prune` step."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from quantbench.errors import Unsupported
from quantbench.schema.options.steps import Prune
from quantbench.schema.result import StepReport
from quantbench.text import plural
from quantbench_workers.compress.affordable import affordable
from quantbench_workers.compress.calibration.moments import Effort, LayerMoments, Moments, in_passes
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft, weight_share
from quantbench_workers.compress.steps.prune import two_of_four
from quantbench_workers.compress.steps.prune.eligibility import (
    obstacle_to_pruning,
    of_no_use_to_a_gpu,
)
from quantbench_workers.compress.steps.prune.in_sequence import prune_in_sequence
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.layers import Layer, excluded, find_layers
from quantbench_workers.graph.other_weights import unusable_layers
from quantbench_workers.graph.passes.prepare import tidy
from quantbench_workers.process import progress
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

_EFFORT = Effort(widest_block=4608, patches_per_column=8, fewest_patches=16384)


def prune(draft: Draft, config: Prune, context: Context) -> Draft:
    model = draft.model.clone()
    layers, skipped = find_layers(model), unusable_layers(model)
    by_request = excluded([*(layer.name for layer in layers), *skipped], config.exclude)
    for layer in layers:
        if (
            reason := "the recipe excludes it"
            if layer.name in by_request
            else obstacle_to_pruning(layer)
        ):
            skipped[layer.name] = reason
    useless = of_no_use_to_a_gpu([each for each in layers if each.name not in skipped], config)
    skipped |= useless
    chosen = [layer for layer in layers if layer.name not in skipped]
    if not chosen:
        raise Unsupported(
            "No layer can take the 2:4 pattern.",
            "It needs convolutions or MatMuls whose input channels come in fours"
            + (", and with only_accelerable in sixteens." if config.only_accelerable else "."),
        )
    dense = [each for each in chosen if not two_of_four.has_pattern(each.rows(), each.kernel_area)]
    notes = _on_patterns_found(chosen, dense)
    if config.method == "magnitude":
        for layer in dense:
            layer.set_rows(two_of_four.by_magnitude(layer.rows(), layer.kernel_area))
    elif dense:
        runner, samples = context.runner(config.device), context.samples
        if config.method == "admm":
            samples, on_samples = affordable(
                samples, draft.model, runner, context, config.seconds, holds_activations=True
            )
            dense, more = prune_in_sequence(
                draft.model, model, dense, useless, samples, config, context
            )
            notes += [*more, *on_samples]
        if dense:
            skipped |= _prune_with_correction(draft.model, dense, runner, samples, context.seed)
    tidy(model)
    changed = tuple(layer.name for layer in chosen if layer.name not in skipped)
    report = StepReport(
        step="prune",
        changed=changed,
        skipped=skipped,
        weight_share=weight_share(layers, changed),
        notes=tuple(notes),
    )
    return replace(draft, model=model, reports=(*draft.reports, report))


def pruned_only(before: Draft, after: Draft, names: Sequence[str]) -> Draft:
    """`before`, with just the named layers as they are in `after`."""
    model = before.model.clone()
    for dense, pruned in zip(find_layers(model), find_layers(after.model), strict=True):
        if dense.name in names:
            dense.set_rows(pruned.rows())
            if (bias := pruned.bias) is not None:
                dense.shift_bias(bias if dense.bias is None else bias - dense.bias)
    return replace(before, model=model)


def _on_patterns_found(chosen: Sequence[Layer], dense: Sequence[Layer]) -> list[str]:
    already = len(chosen) - len(dense)
    notes = [f"{plural(already, 'layer')} had the 2:4 pattern already."] if already else []
    axes = {each.name: two_of_four.wrong_axis(each.rows(), each.kernel_area) for each in dense}
    for axis in filter(None, dict.fromkeys(axes.values())):
        names = [name for name in axes if axes[name] == axis]
        notes.append(
            f"{plural(len(names), 'layer')}, such as {names[0]}, had a 2:4 pattern along {axis}, "
            "which no sparse kernel can use. That was pruned again along the input channels; "
            "pruning the dense model would lose less."
        )
    return notes


def _prune_with_correction(
    original: ir.Model, layers: Sequence[Layer], runner: GraphRunner, samples: Samples, seed: int
) -> dict[str, str]:
    """Prune the layers against the original's activations. Give those that had to stay dense."""
    skipped = {}
    for group in in_passes(layers, _EFFORT):
        moments = LayerMoments(group, _EFFORT, samples.calls, seed)
        for tensors in runner.watch(
            original, moments.inputs, samples, "Recording the layers' inputs"
        ):
            moments.add(tensors)
        for layer in progress.track("Pruning", group, len(group)):
            if moments.of[layer.name].count:
                _prune_layer(layer, moments.of[layer.name])
            else:
                skipped[layer.name] = "it is in a loop, or in a branch that no sample took"
    return skipped


def _prune_layer(layer: Layer, moments: Moments) -> None:
    rows, centred = layer.rows(), layer.bias_site is not None
    pruned = two_of_four.by_second_order(rows, layer.kernel_area, moments, centred=centred)
    layer.set_rows(pruned)
    layer.shift_bias(moments.mean_output(rows - pruned))
