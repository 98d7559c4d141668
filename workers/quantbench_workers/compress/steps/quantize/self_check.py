"""Try the plan on samples, and back off where int8 ruins the output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from quantbench.planning.splits import TO_SELF_CHECK
from quantbench.schema.options.steps import Quantize
from quantbench_workers.compress.checks.back_off import GOOD_DB, Sqnr, back_off
from quantbench_workers.compress.checks.fidelity import Fidelity
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.plans import IntegerPlan, Mode
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.layers import Kind, Layer

_MENDED_DB = 6.0  # a milder remedy must cut the layer's own noise by this much
_HEAVY = 0.1  # with this share of the weights, a layer keeps them as integers if it can


@dataclass(frozen=True)
class Checked:
    plan: IntegerPlan
    sqnr_db: float
    changes: dict[str, str]  # layer: why
    notes: tuple[str, ...]


def self_check(
    draft: Draft, plan: IntegerPlan, layers: Mapping[str, Layer], fidelity: Fidelity
) -> Checked:
    total_size = sum(layer.size for layer in layers.values())

    def spare(current: Draft, name: str, alone: float, sqnr: Sqnr) -> Draft | None:
        milder = _milder_modes(layers[name], plan, layers[name].size / total_size)
        enough, by_itself = max(alone + _MENDED_DB, GOOD_DB), _only(current, [name])
        mode = next((x for x in milder if sqnr(_changed(by_itself, name, x)) >= enough), None)
        candidate = _changed(current, name, mode)
        # A variant with nothing quantized would only mislead.
        return candidate if _plan(candidate).modes else None

    result = back_off(replace(draft, integers=plan), list(plan.modes), _only, spare, fidelity)
    number_format = "fp8" if plan.is_fp8 else "int8"
    changes = {
        name: f"in {number_format} it alone brought the output down to {alone:.0f} dB"
        for name, alone in result.spared.items()
    }
    return Checked(_plan(result.draft), result.sqnr_db, changes, result.notes)


def _plan(draft: Draft) -> IntegerPlan:
    assert draft.integers is not None
    return draft.integers


def _only(draft: Draft, names: Sequence[str]) -> Draft:
    return replace(draft, integers=_plan(draft).only(set(names)))


def _changed(draft: Draft, name: str, mode: Mode | None) -> Draft:
    return replace(draft, integers=_plan(draft).changed(name, mode))


def _milder_modes(layer: Layer, plan: IntegerPlan, share_of_weights: float) -> list[Mode]:
    """Only those that the target has."""
    mode, modes = plan.modes[layer.name], list[Mode]()
    if mode == "static" and layer.kind is Kind.MATRIX and plan.style.dynamic_activations:
        modes.append("dynamic")
    # Widening its weights on every call makes a layer slower than plain float would be.
    if mode != "float" and share_of_weights >= _HEAVY and plan.style.integer_storage:
        modes.append("float")
    return modes


def hold_out(context: Context, config: Quantize) -> tuple[Samples, Samples]:
    """Give the samples for the self-check, and those to calibrate on."""
    most = TO_SELF_CHECK.most if config.checks_itself else 0
    if context.finetunes:
        return context.set_aside.at_most(most, context.seed), context.samples
    return context.samples.split(min(TO_SELF_CHECK.of(context.samples.count), most), context.seed)
