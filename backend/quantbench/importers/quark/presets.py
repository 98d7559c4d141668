"""The named configurations of AMD Quark 0.13, less the options that only shape its graphs."""

from quantbench.errors import BadSpec, suggest
from quantbench.importers.quark.values import Settings

# name: calibrator, type of activations, type of weights, whether activations are symmetric
_PRESETS = {
    "XINT8": ("MinMSE", "QUInt8", "QInt8", True),
    "VINT8": ("MinMSE", "QInt8", "QInt8", True),
    "A8W8": ("MinMax", "QInt8", "QInt8", True),
    "A16W8": ("MinMax", "QInt16", "QInt8", True),
    "S8S8_AAWS": ("Percentile", "QInt8", "QInt8", False),
    "U8S8_AAWS": ("Percentile", "QUInt8", "QInt8", False),
    "U8U8_AAWA": ("Percentile", "QUInt8", "QUInt8", False),
    "S16S8_ASWS": ("Percentile", "QInt16", "QInt8", True),
    "U16S8_AAWS": ("Percentile", "QUInt16", "QInt8", False),
    "INT8_CNN_DEFAULT": ("MinMax", "QUInt8", "QInt8", False),
    "INT8_CNN_ACCURATE": ("Percentile", "QUInt8", "QInt8", False),
    "INT8_TRANSFORMER_DEFAULT": ("MinMax", "QUInt8", "QInt8", False),
    "INT8_TRANSFORMER_ACCURATE": ("Percentile", "QUInt8", "QInt8", False),
    "UINT8_DYNAMIC_QUANT": ("MinMax", "QUInt8", "QUInt8", False),
    "FP16": ("MinMax", "QFloat16", "QFloat16", False),
    "BF16": ("MinMax", "QBFloat16", "QBFloat16", False),
    "BFP16": ("MinMax", "QBFP", "QBFP", False),
}
_LEARNING_RATES = {"adaround": 0.1, "adaquant": 1e-5}


def is_preset(name: str) -> bool:
    return name.removesuffix("_ADAROUND").removesuffix("_ADAQUANT") in _PRESETS


def preset(name: str) -> Settings:
    base, _, algorithm = name.upper().rpartition("_")
    if algorithm.lower() not in _LEARNING_RATES:
        base, algorithm = name.upper(), "adaround" if algorithm == "ACCURATE" else ""
    if base not in _PRESETS:
        raise BadSpec(
            f"'{name:.60}' is no preset of Quark's that quantbench can build.",
            suggest(name, _PRESETS, most=len(_PRESETS))
            + " Each may end in _ADAROUND or _ADAQUANT.",
        )
    method, activations, weights, symmetric = _PRESETS[base]
    extra: Settings = {"ActivationSymmetric": True} if symmetric else {}
    if base == "S8S8_AAWS" or base.endswith("ACCURATE"):
        extra["Percentile"] = 99.9999
    if base in ("VINT8", "BF16"):
        extra["QuantizeAllOpTypes"] = True
    if base == "INT8_TRANSFORMER_DEFAULT":
        extra["CalibMovingAverage"] = True
    if algorithm := algorithm.lower():
        extra["FastFinetune"] = {
            "OptimAlgorithm": algorithm,
            "LearningRate": _LEARNING_RATES[algorithm],
            "DataSize": 1000,
            "BatchSize": 2,
            "NumIterations": 1000,
            "EarlyStop": True,
        }
    return {
        "calibrate_method": method,
        "activation_type": activations,
        "weight_type": weights,
        "enable_npu_cnn": base == "XINT8",
        "enable_npu_transformer": "TRANSFORMER" in base,
        "use_dynamic_quant": "DYNAMIC" in base,
        "include_fast_ft": bool(algorithm),
        "extra_options": extra,
    }
