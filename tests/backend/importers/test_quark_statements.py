"""Whatever statement sets it, a setting of Quark's is honoured or listed."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.errors import BadSpec
from quantbench.importers.quark.recipe import import_quark
from tests.backend.importers.test_quark import steps_of

OLDER = "c = QuantizationConfig()\n"
NEWER = "spec = Int8Spec()\nc = QConfig(QLayerConfig(input_tensors=spec, weight=Int8Spec()))\n"
LAYER = "QLayerConfig(input_tensors=Int8Spec(), weight=Int8Spec())"
POWERS = "Int8Spec(scale_type=ScaleType.PowerOf2, calibration_method=CalibMethod.MinMax)"

FOLLOWED = [
    (NEWER + "spec.set_symmetric(False)", "symmetric", False),
    (NEWER + "spec.set_calibration_method(CalibMethod.Entropy)", "calibration", "entropy"),
    (NEWER + "spec.set_data_type(Int16)", "activation_type", "int16"),
    (
        NEWER + "c.global_config.weight.set_quant_granularity(QuantGranularity.Channel)",
        "weight_scales",
        "channel",
    ),
    (NEWER + "c.global_config.input_tensors.symmetric = False", "symmetric", False),
    (NEWER + "c.algo_config = [CLEConfig()]", "equalize", True),
    (
        NEWER + "c.algo_config += [AdaRoundConfig()]\nc.algo_config[0].batch_size = 4",
        "batch_size",
        4,
    ),
    (NEWER + "c.exclude.append('fc')", "exclude", ("fc",)),
    (f"QConfig({LAYER}, Percentile=99.9)", "percentile", 99.9),
    (f"QConfig({LAYER}, None, None, ['fc'])", "exclude", ("fc",)),
    (f"QConfig(QLayerConfig({POWERS}, weight={POWERS}))", "calibration", "pow2-nonoverflow"),
    ("QuantizationConfig(quant_format=VitisQuantFormat.BFPFixNeuron)", "format", "bfp16"),
    ("ModelQuantizer(A16W8_QCONFIG)", "activation_type", "int16"),
    ("ModelQuantizer(quark.onnx.XINT8_ADAQUANT_QCONFIG)", "iterations", 3000),
    ("from quark.onnx import A8W8_CONFIG as c\nc.per_channel = True", "weight_scales", "channel"),
    ("bfp16_qconfig", "format", "bfp16"),
    (OLDER + "c.nodes_to_exclude.append('fc')", "exclude", ("fc",)),
    (
        OLDER + "c.nodes_to_exclude += ['a']\nc.nodes_to_exclude.extend(['b'])",
        "exclude",
        ("a", "b"),
    ),
    (OLDER + "c.extra_options |= {'Percentile': 99}", "percentile", 99),
    (OLDER + "c.extra_options.update({'WeightsOnly': 0}, Percentile=99)", "percentile", 99),
    (OLDER + "c.extra_options = dict({'Percentile': 99}, WeightsOnly=0)", "percentile", 99),
    (OLDER + "key = 'Percentile'\nc.extra_options[key] = 99", "percentile", 99),
    (OLDER + "c.include_sq, c.reduce_range = False, True", "weight_bits", 7),
    (OLDER + "setattr(c, 'reduce_range', True)", "weight_bits", 7),
    (OLDER + "c = dataclasses.replace(c, reduce_range=True)", "weight_bits", 7),
    (OLDER + "def narrow(x, on=True):\n x.reduce_range = on\nnarrow(c)", "weight_bits", 7),
    ("def f(**more):\n return QuantizationConfig(**more)\nf(reduce_range=True)", "weight_bits", 7),
    (
        OLDER + "ModelQuantizer(Config(c)).quantize_model(a, b, d, algorithms=[AdaQuantConfig()])",
        "iterations",
        3000,
    ),
    (
        "class Job:\n def __init__(self):\n"
        "  self.c = QuantizationConfig()\n  self.c.reduce_range = True",
        "weight_bits",
        7,
    ),
]


@pytest.mark.parametrize(("code", "setting", "value"), FOLLOWED, ids=range(len(FOLLOWED)))
def test_a_statement_is_followed(code, setting, value):
    assert getattr(steps_of(code)[-1], setting) == value
    assert import_quark(code).not_honoured == {}


LISTED = [
    ("c.nodes_to_exclude.insert(0, 'fc')", "line 2, c.nodes_to_exclude.insert(0, 'fc')"),
    ("c.nodes_to_exclude += found()", "line 2, c.nodes_to_exclude += found()"),
    ("c.input_nodes.append('x')", "line 2, c.input_nodes.append('x')"),
    ("c.extra_options[key] = 1", "line 2, c.extra_options[key] = 1"),
    ("c.extra_options.update(load())", "line 2, c.extra_options.update(load())"),
    ("c.extra_options['Percentile'] += 1", "extra_options.Percentile"),
    ("del c.extra_options['Percentile']", "line 2, del c.extra_options['Percentile']"),
    ("c.__dict__.update(per_channel=True)", "line 2, c.__dict__.update(per_channel=True)"),
    ("amend([c])", "line 2, amend([c])"),
    ("amend(c)\nc = copy.deepcopy(c)", "line 2, amend(c)"),
    ("[setattr(c, x, True) for x in xs]", "line 2, [setattr(c, x, True) for x in xs]"),
    ("x and setattr(c, 'include_sq', True)", "line 2, x and setattr(c, 'include_sq', True)"),
    ("for each in [c]:\n each.per_channel = True", "line 3, each.per_channel = True"),
    ("for x in xs:\n c.include_sq = True", "the for at line 2"),
    ("if x:\n c.nodes_to_exclude.append('fc')", "the if at line 2"),
    ("on = False\nif x:\n on = True\nc.include_sq = on", "the if at line 3"),
    ("try:\n f()\nexcept E:\n c.include_sq = True", "the try at line 2"),
    ("match x:\n case 1:\n  c.include_sq = True", "the match at line 2"),
    ("def never():\n c.include_sq = True", "the function at line 2"),
    ("def f():\n if x:\n  return\n c.include_sq = True\nf()", "the if at line 3"),
    ("on = False\ndef f():\n global on\n on = True\nf()\nc.include_sq = on", "include_sq"),
    ("c.nodes_to_exclude = Settings.SKIPPED", "nodes_to_exclude"),
    ("d = QuantizationConfig(per_channel=True)\nModelQuantizer(c)", "the configuration at line 2"),
    ("quantize_static(a, b, per_channel=True)", "line 2, quantize_static(a, b, per_channel=True)"),
    (
        "c.execution_providers = [('CUDAExecutionProvider', {'device_id': 1})]",
        "execution_providers' options",
    ),
]


@pytest.mark.parametrize(("code", "key"), LISTED, ids=range(len(LISTED)))
def test_a_statement_that_is_not_followed_is_listed(code, key):
    assert list(import_quark(OLDER + code).not_honoured) == [key]


@pytest.mark.parametrize(
    ("code", "key"),
    [
        ("spec.set_scale_type(ScaleType.Int16)", "input_tensors.scale_type"),
        ("spec.set_calibration_method(args.method)", "input_tensors.calibration_method"),
        ("spec.quant_granularity = QuantGranularity.Channel", "input_tensors.quant_granularity"),
        ("c.global_config.weight.symmetric = False", "extra_options.WeightSymmetric"),
        ("c.extra_options['ActivationSymmetric'] = False", "extra_options.ActivationSymmetric"),
        ("c.algo_config = [AdaRoundConfig(), AdaQuantConfig()]", "algorithm 2"),
        ("c.algo_config = chosen()", "algorithm 1"),
        ("c.layer_type_config = {None: ['Gemm']}", "layer_type_config"),
    ],
)
def test_what_a_qconfig_has_and_quantbench_lacks_is_listed(code, key):
    assert list(import_quark(NEWER + code).not_honoured) == [key]


def test_the_code_around_a_configuration_is_not_listed():
    script = """
        import os
        from quark.onnx import Config, ModelQuantizer, get_default_config

        class Reader:
            def __init__(self, folder):
                self.files, self.at = [], 0
                for name in os.listdir(folder):
                    if name.endswith(".jpg"):
                        self.files.append(name)

            def get_next(self):
                self.at += 1
                return {"input": load(self.files[self.at])} if self.at < 9 else None

        def main(args):
            os.environ["OMP_NUM_THREADS"] = "1"
            config = Config(global_quant_config=get_default_config("XINT8"))
            print(f"Using {config}")
            ModelQuantizer(config).quantize_model(args.model, args.out, Reader(args.folder))

        if __name__ == "__main__":
            main(parse_args())
    """
    assert import_quark(script) == import_quark("XINT8")


def test_a_saved_qconfig_gives_what_its_code_does():
    tensor = {"symmetric": True, "scale_type": "ScaleType.Float32", "data_type": "Int8"}
    tensor |= {"calibration_method": "CalibMethod.Percentile"}
    tensor |= {"quant_granularity": "QuantGranularity.Tensor"}
    saved = {
        "global_config": {
            "input_tensors": tensor | {"symmetric": False, "data_type": "UInt8"},
            "weight": tensor | {"quant_granularity": "QuantGranularity.Channel"},
        },
        "specific_layer_config": [],
        "layer_type_config": [],
        "exclude": ["fc"],
        "algo_config": [{"name": "adaround", "num_iterations": 7}],
        "use_external_data_format": False,
        "extra_options": {"Percentile": 99.9},
    }
    written = import_quark(
        "weight = Int8Spec(quant_granularity=QuantGranularity.Channel)\n"
        "QConfig(QLayerConfig(UInt8Spec(), weight=weight),"
        "exclude=['fc'], algo_config=[AdaRoundConfig(num_iterations=7)], Percentile=99.9)"
    )

    assert import_quark(json.dumps(saved)) == import_quark(f"QConfig.from_dict({saved})") == written
    assert written.spec["variants"][0]["steps"][0]["quantize"]["activation_type"] == "uint8"
    assert written.not_honoured == {}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (OLDER + "c.quant_format = VitisQuantFormat.MXFixNeuron", "quant_format = MXFixNeuron"),
        ("ModelQuantizer(MX9_CONFIG)", "names no preset"),
        (OLDER + "a = [1]\n" + "a += a\n" * 60, "does too much"),
        (OLDER + "a = [1]\n" + "a = [deepcopy(a), deepcopy(a)]\n" * 60, "does too much"),
        (OLDER + "".join(f"def f{n}(): f{n + 1}(); f{n + 1}()\n" for n in range(40)), "too much"),
    ],
    ids=range(5),
)
def test_what_cannot_be_followed_at_all_is_refused(code, message):
    with pytest.raises(BadSpec, match=message):
        import_quark(code)


@given(st.lists(st.sampled_from([each[0] for each in (*FOLLOWED, *LISTED)]), max_size=6))
def test_any_mix_of_statements_is_imported_or_plainly_refused(statements):
    imported = None
    with suppress(BadSpec):
        imported = import_quark(OLDER + "\n".join(statements))
    assert imported is None or imported.spec["variants"]
