"""The ready-made recipes."""

from dataclasses import dataclass

from quantbench.schema.options.schemes import Scheme
from quantbench.schema.options.steps import (
    BASELINE,
    AdaRound,
    Auto,
    Cast,
    Distill,
    Prune,
    Quantize,
    Step,
)


@dataclass(frozen=True)
class Preset:
    summary: str
    steps: tuple[Step, ...]


_PRUNED_AND_FINETUNED = Step(prune=Prune(method="admm")), Step(distill=Distill(optional=True))
_IN_FP8 = Step(quantize=Quantize(weights=Scheme(type="fp8"), calibration="minmax", self_check=True))
_IN_FP16 = Step(cast=Cast(format="fp16"))
PRESETS = {
    BASELINE: Preset("The model as it is: the baseline for every comparison.", ()),
    "int8": Preset(
        "8-bit weights and activations, calibrated on your samples.",
        (Step(quantize=Quantize()),),
    ),
    "int8-fp16": Preset(
        "int8 with half precision between its layers, as it is deployed on a GPU.",
        (Step(quantize=Quantize()), _IN_FP16),
    ),
    "int8-dynamic": Preset(
        "8-bit weights; activations find their range on each call, so no samples are needed.",
        (Step(quantize=Quantize(activations="dynamic")),),
    ),
    "int8-pow2": Preset(
        "int8 with one power-of-two scale for each tensor, as AMD's NPUs need.",
        (Step(quantize=Quantize(calibration="pow2-minmse", smooth=False, self_check=False)),),
    ),
    "int8-adaround": Preset(
        "int8, with each weight's rounding learned from your samples. Takes minutes.",
        (Step(quantize=Quantize()), Step(adaround=AdaRound())),
    ),
    "int4": Preset(
        "4-bit weights rounded to nearest, with 8-bit activations.",
        (Step(quantize=Quantize(weight_bits=4, rounding="nearest", self_check=False)),),
    ),
    "int4-adaround": Preset(
        "4-bit weights, with their rounding learned from your samples. Takes minutes.",
        (Step(quantize=Quantize(weight_bits=4, self_check=False)), Step(adaround=AdaRound())),
    ),
    "int8-weights": Preset(
        "8-bit weights in blocks of 32, for a language model or any MatMul.",
        (Step(quantize=Quantize(weights=Scheme(type="int8"), rounding="nearest")),),
    ),
    "int4-weights": Preset(
        "4-bit weights in blocks of 32, by GPTQ, with the layers that matter most in 8 bits.",
        (Step(quantize=Quantize(weights=Scheme(type="int4"), eight_bit_share=0.25)),),
    ),
    "sparse": Preset(
        "Two of every four weights zeroed, and the rest corrected to make up for them.",
        (Step(prune=Prune()),),
    ),
    "sparse-magnitude": Preset(
        "The two smallest of every four weights zeroed, with no correction.",
        (Step(prune=Prune(method="magnitude")),),
    ),
    "sparse-finetuned": Preset(
        "2:4, fitted layer by layer and then tuned towards the float model. Takes minutes.",
        _PRUNED_AND_FINETUNED,
    ),
    "sparse-int8": Preset(
        "sparse-finetuned, then quantized; the zeros stay exact.",
        (*_PRUNED_AND_FINETUNED, Step(quantize=Quantize())),
    ),
    "sparse-fp16": Preset(
        "sparse-finetuned in half precision, which a GPU's sparse kernels take.",
        (*_PRUNED_AND_FINETUNED, _IN_FP16),
    ),
    "fp16": Preset("Half precision, with whatever would overflow kept in float32.", (_IN_FP16,)),
    "fp8": Preset(
        "8-bit floats (E4M3), calibrated. Timed on NVIDIA's Ada and later, and emulated elsewhere.",
        (_IN_FP8,),
    ),
    "fp8-fp16": Preset("fp8 with half precision between its layers.", (_IN_FP8, _IN_FP16)),
    "bf16": Preset(
        "bfloat16: the range of float32, with fewer digits.", (Step(cast=Cast(format="bf16")),)
    ),
    "bfp16": Preset(
        "Block floating point, as AMD's NPUs compute. Emulated, to show its accuracy.",
        (Step(cast=Cast(format="bfp16")),),
    ),
    "auto": Preset(
        "Searches for the fastest int8 recipe that keeps your accuracy, for up to five minutes.",
        (Step(auto=Auto()),),
    ),
}
