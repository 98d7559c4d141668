"""One stream of samples gives the activations' ranges and what rounding needs to know."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from quantbench.schema.options.steps import Quantize
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.calibration.moments import Effort, LayerMoments, in_passes
from quantbench_workers.compress.export.placement import place
from quantbench_workers.compress.plans import Range, Roundings
from quantbench_workers.compress.steps.quantize.calibrators import NEED_NO_COUNTS, choose_range
from quantbench_workers.compress.steps.quantize.histogram import Histogram
from quantbench_workers.compress.steps.quantize.rounding import round_layer
from quantbench_workers.data.samples import Samples
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.layers import Kind, Layer
from quantbench_workers.process import progress
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

_EFFORT = Effort(widest_block=1152, patches_per_column=4, fewest_patches=2048)


@dataclass
class Calibration:
    ranges: dict[str, Range] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)  # of the tensors that were seen
    roundings: Roundings = field(default_factory=dict)
    calls: int = 0


def takes_static_input(layer: Layer) -> bool:
    return layer.kind not in (Kind.TABLE, Kind.RECURRENT)


def calibrate(
    model: ir.Model,
    layers: Sequence[Layer],
    adjustable: Sequence[Layer],
    config: Quantize,
    runner: GraphRunner,
    samples: Samples,
    seed: int,
) -> Calibration:
    """Calibrate as if every layer were static, and round the `adjustable` ones by what was seen."""
    placement = place(model, list(filter(takes_static_input, layers)), quantized_outputs=True)
    families, watched = placement.families(), placement.telling()
    with_counts = config.calibration not in NEED_NO_COUNTS
    histograms = {family: Histogram(with_counts=with_counts) for family in families.values()}
    partners = placement.partners() if config.calibration == "mse" else {}
    found = Calibration()
    informed = adjustable if config.compensates or config.corrects_bias else []
    for group in in_passes(informed, _EFFORT):
        moments = LayerMoments(group, _EFFORT, samples.calls, seed)
        found.calls = 0
        for tensors in runner.watch(model, [*watched, *moments.inputs], samples, "Calibrating"):
            found.calls += 1
            moments.add(tensors)
            for name in tensors.keys() & watched:
                histograms[families[name]].add(_what_matters(name, tensors, partners))
                found.ranks[name] = tensors[name].ndim
        if watched:  # later passes, for a large model, only gather moments
            seen = {name: each for name, each in histograms.items() if not each.is_empty}
            chosen = {name: choose_range(each, config) for name, each in seen.items()}
            found.ranges = {
                name: chosen[first] for name, first in families.items() if first in chosen
            }
            watched = []
        for layer in progress.track("Rounding weights", group, len(group)):
            input_range = found.ranges.get(name_of(layer.input))
            found.roundings[layer.name] = round_layer(
                layer, config, moments.of[layer.name], input_range
            )
    return found


def _what_matters(name: str, tensors: Tensors, partners: dict[str, str]) -> Array:
    """A residual branch reaches far below zero, but a Relu hides all that lies under the shortcut.

    Raised to that level, its values ask for a far narrower range, and give the same result.
    """
    other = tensors.get(partners.get(name, ""))
    if other is None or other.shape != tensors[name].shape:
        return tensors[name]
    raised: Array = np.maximum(tensors[name], -other)
    return raised
