"""The `quantize` step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from quantbench.errors import Unsupported
from quantbench.schema.options.steps import Quantize
from quantbench.schema.result import StepReport
from quantbench.text import plural
from quantbench_workers.compress import fp8
from quantbench_workers.compress.checks.back_off import to_check_on
from quantbench_workers.compress.checks.fidelity import Fidelity
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft, weight_share
from quantbench_workers.compress.export.placement import place
from quantbench_workers.compress.plans import IntegerPlan, Mode
from quantbench_workers.compress.steps.blockwise.step import quantize_in_blocks
from quantbench_workers.compress.steps.quantize.calibrate import (
    Calibration,
    calibrate,
    takes_static_input,
)
from quantbench_workers.compress.steps.quantize.rounding import round_layer
from quantbench_workers.compress.steps.quantize.self_check import hold_out, self_check
from quantbench_workers.compress.steps.quantize.smoothquant import equalize
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import name_of, operator
from quantbench_workers.graph.layers import Kind, Layer, excluded, find_layers
from quantbench_workers.graph.other_weights import unusable_layers
from quantbench_workers.graph.passes.prepare import tidy
from quantbench_workers.runtimes.forms import QdqStyle
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

_SAMPLES_TO_EQUALIZE = 32
# Adjusting each use of a weight apart would store it that many times, and outgrow the float file.
MOST_USES_ADJUSTED = 2


def quantize(draft: Draft, config: Quantize, context: Context) -> Draft:
    if config.scheme.is_blockwise:
        return quantize_in_blocks(draft, config, context)
    style, config = context.style, _as_the_target_takes_it(config, context.style)
    model, runner = draft.model.clone(), context.runner(config.device)
    everything = find_layers(model)
    skipped = _without_kernels(everything, config, style) | _skipped(model, everything, config)
    layers = [layer for layer in everything if layer.name not in skipped]
    if not layers:
        reasons = "; ".join(sorted(set(skipped.values()))) or "it has no weighted layer"
        raise Unsupported(f"No layer of the model can be quantized: {reasons}.")
    found, set_aside, notes = Calibration(), None, list[str]()
    if config.uses_samples:
        set_aside, samples = hold_out(context, config)
        on_its_grid = config.model_copy(update={"symmetric": config.symmetric or style.symmetric})
        found = _study(model, layers, on_its_grid, runner, samples, context.seed, notes)
    for layer in layers:
        if layer.name not in found.roundings:
            input_range = found.ranges.get(name_of(layer.input))
            found.roundings[layer.name] = round_layer(layer, config, None, input_range)
    modes = {layer.name: _mode(model, layer, config, found) for layer in layers}
    if not (style.integer_storage or config.activations == "float"):
        modes = {name: mode for name, mode in modes.items() if mode != "float"}
    if not modes:
        raise Unsupported("No layer of the model can be quantized: no sample showed its range.")
    if config.stated_bits == 4 and not style.integer_storage:
        notes.append("Its 4-bit weights are stored in 8 bits, the fewest that this runtime takes.")
    plan = IntegerPlan(
        modes=modes,
        ranges=found.ranges,
        symmetric=config.powers_of_two or config.symmetric,
        activation_type=config.activation_type,
        style=style,
        is_fp8=config.scheme.is_fp8,
    )
    why = {layer.name: _why_weights_only(layer, config) for layer in layers}
    result = replace(draft, model=model, roundings=found.roundings)
    if set_aside and config.checks_itself:
        runner.pin(model)
        fitted = to_check_on(samples, everything, context.seed)
        fidelity = Fidelity(model, set_aside, context.runner(), fitted)
        checked = self_check(result, plan, {layer.name: layer for layer in layers}, fidelity)
        plan, why = checked.plan, why | checked.changes
        notes += checked.notes
    report = _report(plan, everything, skipped | why, notes)
    return replace(result, integers=plan, reports=(*draft.reports, report))


def quantized_only(before: Draft, after: Draft, names: Sequence[str]) -> Draft:
    """`after`, with every other layer in float."""
    blocks = {name: after.blocks[name] for name in names if name in after.blocks}
    return replace(after, integers=after.integers and after.integers.only(names), blocks=blocks)


def _as_the_target_takes_it(config: Quantize, style: QdqStyle) -> Quantize:
    if config.activations == "dynamic" and not style.dynamic_activations:
        raise Unsupported(
            "This runtime has no dynamic quantization.", "Use int8, with calibration data."
        )
    if style.symmetric and config.activation_type in ("int16", "uint16"):
        raise Unsupported("This runtime has no 16-bit integers.", "Use 8-bit activations, or fp16.")
    if config.activations == "auto" and not style.dynamic_activations:
        return config.model_copy(update={"activations": "static"})
    return config


def _without_kernels(layers: Sequence[Layer], config: Quantize, style: QdqStyle) -> dict[str, str]:
    if config.scheme.is_fp8:
        return {layer.name: why for layer in layers if (why := fp8.obstacle(layer))}
    return {
        layer.name: "this runtime takes integers only in convolutions and MatMuls"
        for layer in layers
        if not (style.integer_storage or takes_static_input(layer))
    }


def _report(
    plan: IntegerPlan, layers: Sequence[Layer], why: dict[str, str], notes: Sequence[str]
) -> StepReport:
    """`why` tells, for any layer that is not wholly in integers, the reason."""
    dynamic = sum(mode == "dynamic" for mode in plan.modes.values())
    if dynamic:
        notes = [
            f"The input range of {plural(dynamic, 'layer')} is found anew on each call.",
            *notes,
        ]
    return StepReport(
        step="quantize",
        changed=tuple(plan.modes),
        skipped={name: reason for name, reason in why.items() if name not in plan.modes},
        partly={name: why[name] for name, mode in plan.modes.items() if mode == "float"},
        weight_share=weight_share(layers, plan.modes),
        notes=tuple(notes),
    )


def _skipped(model: ir.Model, layers: Sequence[Layer], config: Quantize) -> dict[str, str]:
    skipped = unusable_layers(model)
    names = [*(layer.name for layer in layers), *skipped]
    by_request = excluded(names, config.exclude, among=map(name_of, model.graph.all_nodes()))
    for name in sorted(by_request - set(names)):
        skipped[name] = "it has no weights to exclude, and follows the layers around it"
    for layer in layers:
        if layer.name in by_request:
            skipped[layer.name] = "the recipe excludes it"
        elif not np.isfinite(layer.rows()).all():
            skipped[layer.name] = "its weights hold NaN or infinity"
    return skipped


def _study(
    model: ir.Model,
    layers: Sequence[Layer],
    config: Quantize,
    runner: GraphRunner,
    samples: Samples,
    seed: int,
    notes: list[str],
) -> Calibration:
    adjustable = [
        layer
        for layer in layers
        if layer.is_linear and len(layer.weight.uses()) <= MOST_USES_ADJUSTED
    ]
    if config.equalizes or config.smooths:
        # A layer that reads an existing QuantizeLinear must keep the scale that it was given.
        free = [
            each for each in adjustable if operator(each.input.producer()) != "DequantizeLinear"
        ]
        evened = equalize(model, free, config, runner, samples.at_most(_SAMPLES_TO_EQUALIZE, seed))
        tidy(model)
        runner.pin(model)
        if evened:
            notes.append(f"The input channels of {plural(len(evened), 'layer')} were evened out.")
    found = calibrate(model, layers, adjustable, config, runner, samples, seed)
    if left_out := (samples.calls - found.calls) * samples.binding.natural_batch:
        notes.append(f"NaN or infinity ruled out {plural(left_out, 'calibration sample')}.")
    return found


def _mode(model: ir.Model, layer: Layer, config: Quantize, found: Calibration) -> Mode:
    if not takes_static_input(layer) or config.activations == "float":
        return "float"
    if config.activations == "dynamic":
        return "dynamic" if layer.is_linear else "float"
    calibrated = layer.input.name in found.ranges
    has_a_set_grid = config.powers_of_two or config.symmetric or config.activation_type
    if layer.kind is Kind.MATRIX and config.activations == "auto" and not has_a_set_grid:
        # The tokens of one sequence may be far larger than another's, so no one range fits all.
        on_sequences = found.ranks.get(name_of(layer.input), 0) > 2
        if on_sequences or not calibrated:
            return "dynamic"
    # A convolution also needs its output's range, which a branch that never ran has not shown.
    if calibrated and layer.node.graph is not model.graph:
        needed = place(model, [layer], quantized_outputs=True).families()
        calibrated = needed.keys() <= found.ranges.keys()
    return "static" if calibrated else "float"


def _why_weights_only(layer: Layer, config: Quantize) -> str:
    if layer.kind is Kind.TABLE:
        return "a table is only looked up, so there is no arithmetic to do in integers"
    if config.activations == "float":
        return "the recipe keeps activations in float"
    if layer.kind is Kind.RECURRENT or config.activations == "dynamic":
        return f"standard ONNX has no integer kernel for this {layer.node.op_type}"
    return "it is in a loop, or in a branch that no sample took, so its range is unknown"
