"""The `quantize` step, for a block-wise scheme."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from quantbench.errors import Unsupported
from quantbench.schema.options.schemes import Scheme
from quantbench.schema.options.steps import Quantize
from quantbench.schema.result import LayerError, StepReport
from quantbench.text import plural
from quantbench_workers.compress.checks.sensitivity import SAMPLES
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft, weight_share
from quantbench_workers.compress.plans import BlockWeight
from quantbench_workers.compress.steps.blockwise.awq import scale_channels
from quantbench_workers.compress.steps.blockwise.harm import most_harmful, sqnr_alone
from quantbench_workers.compress.steps.blockwise.in_sequence import Pass, round_in_sequence
from quantbench_workers.compress.steps.blockwise.rounding import round_to_nearest
from quantbench_workers.graph.io import release_weights
from quantbench_workers.graph.layers import Kind, Layer, excluded, find_layers
from quantbench_workers.graph.other_weights import unusable_layers
from quantbench_workers.graph.passes.prepare import tidy
from quantbench_workers.process import progress

_MOST_SAMPLES = 512
_FOR_A_FIRST_PASS = 8  # one sample in so many
_SAMPLES_TO_SCALE = 8


def quantize_in_blocks(draft: Draft, config: Quantize, context: Context) -> Draft:
    job = BlockJob(draft, config, context)
    share, levels, wide = config.eight_bit_share or 0, {}, set[str]()
    if share == 1:
        wide = set(job.sizes)
    elif share:
        levels = job.sqnr_alone(job.first_pass())
        wide = most_harmful(levels, job.sizes, share)
    return job.finished(job.rounded(wide), levels)


class BlockJob:
    """Tables take 8 bits. Weights with several uses are rounded to nearest, and so stay equal."""

    def __init__(self, draft: Draft, config: Quantize, context: Context) -> None:
        draft = replace(draft, model=draft.model.clone())
        self._draft, self._config, self._context = draft, config, context
        self._all = find_layers(draft.model)
        self._skipped = _skipped(self._all, config) | unusable_layers(draft.model)
        layers = [layer for layer in self._all if layer.name not in self._skipped]
        if not layers:
            reasons = "; ".join(sorted(set(self._skipped.values()))) or "it has no weighted layer"
            raise Unsupported(f"No layer of the model can be stored in blocks: {reasons}.")
        groups = _with_equal_weights(layers)
        self._free = [first for first, *others in groups if not others and _is_free(first)]
        self.sizes = {layer.name: layer.size for layer in self._free}
        self._notes = self._scale(groups) if config.smooths and not context.random_samples else []
        self._fixed: dict[str, BlockWeight] = {}
        for group in (each for each in groups if each[0].name not in self.sizes):
            is_table = any(each.kind is Kind.TABLE for each in group)
            scheme = config.scheme.in_eight_bits() if is_table else config.scheme
            weight = round_to_nearest(group[0].rows(), scheme)
            self._fixed |= {each.name: weight for each in group}

    def first_pass(self) -> dict[str, BlockWeight]:
        """Every layer in few bits, quickly, and with no regard for the others."""
        samples = self._context.samples
        few = samples.at_most(max(samples.count // _FOR_A_FIRST_PASS, 4), self._context.seed)
        schemes = dict.fromkeys(self.sizes, self._config.scheme)
        return self._round(Pass("Trying each layer in 4 bits", schemes, few, corrects=False))

    def sqnr_alone(self, rounded: Mapping[str, BlockWeight]) -> dict[str, float]:
        samples = self._context.samples
        # A window holds many answers. The seed is not that of the samples which were fitted.
        few = samples.at_most(1 if samples.are_text else SAMPLES, self._context.seed + 1)
        return sqnr_alone(self._draft.model, rounded, few, self._context)

    def rounded(self, wide: Collection[str]) -> dict[str, BlockWeight]:
        """With the `wide` layers in 8 bits."""
        scheme = self._config.scheme
        schemes = {x: scheme.in_eight_bits() if x in wide else scheme for x in self.sizes}
        if not self._config.compensates:
            return self.to_nearest(schemes)
        samples = self._context.samples.at_most(_MOST_SAMPLES, self._context.seed)
        return self._round(Pass("Rounding by GPTQ", schemes, samples, corrects=True))

    def to_nearest(self, schemes: Mapping[str, Scheme]) -> dict[str, BlockWeight]:
        rounded = {}
        for layer in progress.track("Rounding", self._free, len(self._free)):
            rounded[layer.name] = round_to_nearest(layer.rows(), schemes[layer.name])
            release_weights(layer.model)
        return rounded

    def finished(self, rounded: Mapping[str, BlockWeight], levels: Mapping[str, float]) -> Draft:
        """`levels` are the output's SQNRs with each layer alone in few bits."""
        both = {**self._fixed, **rounded}
        blocks = {layer.name: both[layer.name] for layer in self._all if layer.name in both}
        narrow = [name for name in blocks if blocks[name].bits == 4]
        notes = [
            f"Bits: 4 in {plural(len(narrow), 'layer')}, and 8 in {len(blocks) - len(narrow)}."
        ]
        report = StepReport(
            step="quantize",
            changed=tuple(blocks),
            skipped=self._skipped,
            weight_share=weight_share(self._all, blocks),
            notes=(*(notes if narrow else ()), *self._notes),
            weight_bits={name: int(weight.bits) for name, weight in blocks.items()},
            errors=tuple(
                LayerError(layer=name, so_far_db=None, alone_db=levels[name])
                for name in narrow
                if name in levels
            ),
        )
        return replace(self._draft, blocks=blocks, reports=(*self._draft.reports, report))

    def _scale(self, groups: Sequence[Sequence[Layer]]) -> list[str]:
        """Give a note on it."""
        model, context = self._draft.model, self._context
        pairs = (each for each in groups if len(each) == 2)
        tied = {head: table for table, head in pairs if table.kind is Kind.TABLE and _is_free(head)}
        samples = context.samples.at_most(_SAMPLES_TO_SCALE, context.seed)
        runner = context.runner(self._config.device)
        count = scale_channels(model, self._free, tied, self._config.scheme.bits, samples, runner)
        tidy(model)
        return [f"The input channels of {plural(count, 'layer')} were evened out."] * bool(count)

    def _round(self, plan: Pass) -> dict[str, BlockWeight]:
        if not self._config.compensates:
            return self.to_nearest(plan.schemes)
        runner = self._context.runner(self._config.device)
        return round_in_sequence(self._draft.model, plan, self._context, runner)


def _is_free(layer: Layer) -> bool:
    """Whether it is a product that can be fitted by itself."""
    is_nested = layer.node.graph is not layer.model.graph
    return layer.kind is Kind.MATRIX and not is_nested and len(layer.weight.uses()) == 1


def _skipped(layers: Sequence[Layer], config: Quantize) -> dict[str, str]:
    by_request, skipped = excluded((layer.name for layer in layers), config.exclude), {}
    for layer in layers:
        if layer.name in by_request:
            skipped[layer.name] = "the recipe excludes it"
        elif layer.kind not in (Kind.MATRIX, Kind.TABLE):
            skipped[layer.name] = (
                f"no runtime has a block-wise kernel for this {layer.node.op_type}"
            )
        elif not np.isfinite(layer.rows()).all():
            skipped[layer.name] = "its weights hold NaN or infinity"
        release_weights(layer.model)
    return skipped


def _with_equal_weights(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Such as an embedding table and the head that is tied to it."""
    groups = defaultdict[object, list[Layer]](list)
    for layer in layers:
        rows = np.ascontiguousarray(layer.rows())
        groups[rows.shape, hashlib.sha256(rows.data).digest()].append(layer)
        del rows
        release_weights(layer.model)
    return list(groups.values())
