"""Try the plan on samples that it was not made from, and back off where int8 ruins the output."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from quantbench.planning.splits import TO_SELF_CHECK
from quantbench.schema.options.steps import Quantize
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.fidelity import Fidelity
from quantbench_workers.compress.plans import IntegerPlan, Mode
from quantbench_workers.compress.sensitivity import layer_sensitivity
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.layers import Kind, Layer
from quantbench_workers.process import progress

GOOD_DB = 27.0  # from here on, nothing is worth giving up speed for
RUINED_DB = 20.0  # below this, nearly anything is
_DOMINANT = 0.25  # between the two, a layer must cause this share of the noise
_TRIFLING = 0.01  # and even below them, this share
_MENDED_DB = 6.0  # a milder remedy must cut the layer's own noise by this much
_HEAVY = 0.1  # with this share of the weights, a layer keeps them as integers if it can
_CALLS_FOR_ONE_LAYER = 8


@dataclass(frozen=True)
class Checked:
    plan: IntegerPlan
    sqnr_db: float
    changes: dict[str, str]  # layer: why


def self_check(
    draft: Draft, plan: IntegerPlan, layers: Mapping[str, Layer], fidelity: Fidelity
) -> Checked:
    def sqnr(candidate: IntegerPlan, most_calls: int | None = None) -> float:
        return fidelity.of(replace(draft, integers=candidate), most_calls)

    progress.report("Checking on set-aside samples")
    current, changes = sqnr(plan), {}
    if current >= GOOD_DB:
        return Checked(plan, current, {})
    fidelity.put_worst_first(replace(draft, integers=plan))
    alone = layer_sensitivity(
        plan.modes, lambda name: sqnr(plan.only([name]), _CALLS_FOR_ONE_LAYER)
    )
    total_size = sum(layer.size for layer in layers.values())
    for name in alone:
        share = 10 ** (min(current - alone[name], 0) / 10)
        if current >= GOOD_DB or share < (_DOMINANT if current >= RUINED_DB else _TRIFLING):
            break
        milder = _milder_modes(layers[name], plan.modes[name], layers[name].size / total_size)
        enough = max(alone[name] + _MENDED_DB, GOOD_DB)
        mode = next(
            (
                each
                for each in milder
                if sqnr(plan.only([name]).changed(name, each), _CALLS_FOR_ONE_LAYER) >= enough
            ),
            None,
        )
        candidate = plan.changed(name, mode)
        if candidate.modes:  # a variant with nothing quantized would only mislead
            plan, current = candidate, sqnr(candidate)
            changes[name] = f"in int8 it alone brought the output down to {alone[name]:.0f} dB"
    return Checked(plan, current, changes)


def _milder_modes(layer: Layer, mode: Mode, share_of_weights: float) -> list[Mode]:
    modes: list[Mode] = []
    if mode == "static" and layer.kind is Kind.MATRIX:
        modes.append("dynamic")
    # Widening its weights on every call makes a layer slower than plain float would be.
    if mode != "float" and share_of_weights >= _HEAVY:
        modes.append("float")
    return modes


def hold_out(context: Context, config: Quantize) -> tuple[Samples, Samples]:
    """Give the samples for the self-check, and those to calibrate on."""
    most = TO_SELF_CHECK.most if config.checks_itself else 0
    if context.finetunes:
        return context.set_aside.at_most(most, context.seed), context.samples
    return context.samples.split(min(TO_SELF_CHECK.of(context.samples.count), most), context.seed)
