"""The `adaround`, `adaquant` and `distill` steps."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from quantbench.errors import Unsupported
from quantbench.extras import how_to_add
from quantbench.schema.options.steps import AdaRound, Distill, Finetune, Piecewise
from quantbench.schema.result import Fit, StepReport
from quantbench.text import plural
from quantbench_workers.compress.checks.fidelity import Fidelity
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft, weight_share
from quantbench_workers.compress.own_device import training_device
from quantbench_workers.compress.steps.quantize.step import MOST_USES_ADJUSTED
from quantbench_workers.devices.discovery import own_cards
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.layers import Kind, Layer, excluded, find_layers
from quantbench_workers.graph.passes.prepare import tidy
from quantbench_workers.process import progress
from quantbench_workers.runtimes.base import Options
from quantbench_workers.runtimes.registry import RUNTIMES

if TYPE_CHECKING:
    from quantbench_workers.compress.steps.finetune.session import FinetuneSession

_SAMPLES_TO_SHOW_THE_FIT = 64


def finetune(draft: Draft, config: Finetune, context: Context) -> Draft:
    name, layers = type(config).__name__.lower(), find_layers(draft.model)
    by_request = excluded(
        (x.name for x in layers), config.exclude, map(name_of, draft.model.graph.all_nodes())
    )
    skipped = {
        layer.name: reason
        for layer in layers
        if (
            reason := "the recipe excludes it"
            if layer.name in by_request
            else _obstacle(layer, draft, config)
        )
    }
    names = [layer.name for layer in layers if layer.name not in skipped]
    if why := _why_not_at_all(config, context, names):
        report = StepReport(step=name, skipped=skipped, notes=(f"Nothing was tuned: {why}",))
        return replace(draft, reports=(*draft.reports, report))
    tuned = _train(draft, config, context, [x for x in layers if x.name in names])
    tidy(tuned.draft.model)
    progress.report("Checking on held-out samples")
    fidelity = Fidelity(context.open_original(), context.set_aside, context.runner())
    before, after = fidelity.of(draft), fidelity.of(tuned.draft)
    count = context.set_aside.count
    verdict = f"On {count} held-out samples it went from {before:.1f} to {after:.1f} dB"
    verdict += "." if after >= before else ", so the old weights were kept."
    improved = {layer for part in tuned.parts if part.improved for layer in part.layers}
    changed = tuple(each for each in names if each in improved and after >= before)
    unchanged = (each for each in names if each not in changed)
    kept = tuned.draft if changed else draft
    report = StepReport(
        step=name,
        changed=changed,
        skipped=skipped | {x: tuned.skipped.get(x, "tuning did not improve it") for x in unchanged},
        weight_share=weight_share(layers, changed),
        notes=(verdict, *_notes(tuned, config), *tuned.notes),
        parts=tuple(tuned.parts),
        fit=_fit(kept, tuned, after if changed else before),
    )
    return replace(kept, reports=(*draft.reports, report))


def finetuning_depends_on(context: Context) -> object:
    return [find_spec("torch") and version("torch"), _gaudi_options(context)]


def _fit(draft: Draft, tuned: "FinetuneSession", set_aside_db: float) -> Fit:
    context, count = tuned.context, tuned.samples.count
    if iterations := tuned.config.iterations:
        count = min(count, iterations * tuned.config.batch_size)
    some = tuned.samples.at_most(_SAMPLES_TO_SHOW_THE_FIT, tuned.seed)
    return Fit(
        learned_from=count,
        unused=context.samples.count - count,
        set_aside=context.set_aside.count,
        learned_db=Fidelity(context.open_original(), some, context.runner()).of(draft),
        set_aside_db=set_aside_db,
    )


def _gaudi_options(context: Context) -> Options:
    return next(context.runtime_options.targets("torch-hpu")).options


def _obstacle(layer: Layer, draft: Draft, config: Finetune) -> str | None:
    if layer.kind in (Kind.TABLE, Kind.RECURRENT):
        return "tables and recurrent weights are not tuned"
    if layer.node.graph is not draft.model.graph:
        return "it is in a loop or a branch"
    if len(layer.weight.uses()) > MOST_USES_ADJUSTED:
        return "other layers share its weight"
    if not np.isfinite(layer.rows()).all():
        return "its weights hold NaN or infinity"
    is_quantized = draft.integers is not None and layer.name in draft.integers.modes
    if not is_quantized and (isinstance(config, AdaRound) or len(_widths(draft)) > 1):
        return "it is not quantized"  # and its one float weight could not suit two widths
    return None


def _why_not_at_all(config: Finetune, context: Context, names: list[str]) -> str | None:
    if not find_spec("torch"):
        if not config.optional:
            raise Unsupported(
                "Fine-tuning needs torch, which is not installed.", how_to_add("finetune")
            )
        return f"torch is not installed. {how_to_add('finetune')}"
    if context.random_samples:
        return "random inputs would teach it nothing."
    if not context.set_aside.count:
        return "it takes at least one sample to learn from, and one to judge by."
    return None if names else "no layer can be."


def _widths(draft: Draft) -> list[int | None]:
    """Each width that a target may ask for has its own integers, and so its own training."""
    modes = draft.integers.modes if draft.integers else ()
    return [*sorted({bits for name in modes for bits in draft.roundings[name]})] or [None]


def _train(
    draft: Draft, config: Finetune, context: Context, layers: list[Layer]
) -> "FinetuneSession":
    progress.report("Starting torch")
    # Or torch's idle threads would spin on the cores that onnxruntime needs for its turn.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if config.training_device == "hpu" or any(card.kind == "hpu" for card in own_cards()):
        # Before Gaudi's library loads, which even asking for the device makes it do.
        os.environ.update(
            RUNTIMES["torch-hpu"].environment(_gaudi_options(context), context.scratch)
        )
    config = config.model_copy(update={"training_device": training_device(config.training_device)})
    from quantbench_workers.compress.steps.finetune.by_block import finetune_by_block
    from quantbench_workers.compress.steps.finetune.distill import distill
    from quantbench_workers.compress.steps.finetune.session import FinetuneSession

    # With TF32, a student's convolutions would be as far from its teacher's as fp16 puts them.
    options = _gaudi_options(context) if config.training_device == "hpu" else {"tf32": False}
    session = FinetuneSession(draft, config, context, layers, _widths(draft), options)
    if isinstance(session.config, Piecewise):
        finetune_by_block(session, session.config)
    elif isinstance(session.config, Distill):
        distill(session, session.config)
    return session


def _notes(tuned: "FinetuneSession", config: Finetune) -> Iterator[str]:
    if (device := training_device(config.training_device)) != "cpu" or own_cards():
        yield f"It was trained on {device}."
    if lacking := Counter(tuned.lacking.values()):
        listed = ", ".join(f"{kind} ({count})" for kind, count in lacking.items())
        yield f"No gradient passes through {listed}, so what lies on either side was tuned apart."
    for reason, count in Counter(tuned.skipped.values()).items():
        yield f"It left {plural(count, 'layer')} untuned: {reason.rstrip('.')}."
    if diverged := [part.layers[0] for part in tuned.parts if part.ending == "diverged"]:
        yield (
            f"The loss diverged in {len(diverged)} of {len(tuned.parts)} trainings, first at "
            f"{diverged[0]}. The best state before that was kept. Lower the learning_rate."
        )
    if any(part.ending == "out of time" for part in tuned.parts):
        yield (
            f"Training was cut short to end within {config.seconds:g} seconds, "
            "so another build may give another file."
        )
