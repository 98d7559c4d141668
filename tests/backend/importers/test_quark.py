"""Quark's configurations, in every way that they are written."""

import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from quantbench.errors import BadSpec
from quantbench.importers.quark.presets import _PRESETS
from quantbench.importers.quark.recipe import import_quark
from quantbench.schema.spec_reader import parse_spec

SETTINGS = {
    "calibrate_method": "PowerOfTwoMethod.NonOverflow",
    "activation_type": "QuantType.QUInt8",
    "execution_providers": ["ROCMExecutionProvider", "CPUExecutionProvider"],
    "include_fast_ft": True,
    "extra_options": {
        "ActivationSymmetric": True,
        "FastFinetune": {"NumIterations": 50, "OptimDevice": "cuda:1", "InferDevice": "cuda"},
    },
}
PYTHON = """
    from quark.onnx import *

    def main():
        rounds = 50
        tuning = dict(NumIterations=rounds, OptimDevice="cuda:1")
        mine = QuantizationConfig(
            calibrate_method=quark.onnx.PowerOfTwoMethod.NonOverflow,
            activation_type=QuantType.QUInt8,
            execution_providers=["ROCMExecutionProvider", "CPUExecutionProvider"],
            extra_options={"FastFinetune": {**tuning, "InferDevice": "cuda"}},
        )
        mine.include_fast_ft = True
        mine.extra_options["ActivationSymmetric"] = True
        ModelQuantizer(Config(global_quant_config=mine)).quantize_model(a, b, reader)
"""


def steps_of(content):
    return [step.config for step in parse_spec(import_quark(content).spec).variants[-1].steps]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(SETTINGS),
        json.dumps({"global_quant_config": SETTINGS}, indent="\t").encode("utf-8-sig"),
        yaml.safe_dump(SETTINGS),
        PYTHON,
        PYTHON.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["json", "wrapped", "yaml", "python", "windows"],
)
def test_every_form_gives_the_same_recipe(content):
    quantize, adaround = steps_of(content)
    assert (quantize.calibration, quantize.activation_type) == ("pow2-nonoverflow", "uint8")
    assert (quantize.device, adaround.device, adaround.training_device) == (
        "migraphx",
        "migraphx",
        "cuda:1",
    )
    assert (adaround.iterations, adaround.batch_size, adaround.learning_rate) == (50, 1, 0.1)
    assert (adaround.by, adaround.seed) == ("layer", 1705472343)
    assert import_quark(content).not_honoured == {}


def test_the_code_is_never_run_and_what_it_would_compute_is_listed(tmp_path):
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    imported = import_quark(f"{call}\nQuantizationConfig(include_sq={call}, per_channel=args.x)")
    assert list(tmp_path.iterdir()) == []
    why = "line 2 computes it, and the code is never run"
    assert imported.not_honoured == {"include_sq": why, "per_channel": why}


def test_every_key_that_is_not_honoured_is_listed_and_no_other():
    extra = {"AlignSlice": False, "FastFinetune": {"LRAdjust": [1, 2], "SelectiveUpdate": True}}
    settings = SETTINGS | {"quant_format": "QOperator", "per_channel": True, "extra_options": extra}
    settings |= {"include_auto_mp": True, "crypto_mode": False, "input_nodes": [], "typo": 1}
    assert import_quark(json.dumps(settings)).not_honoured.keys() == {
        *("quant_format", "per_channel", "include_auto_mp", "typo"),
        *("extra_options.AlignSlice", "extra_options.FastFinetune.LRAdjust"),
    }


def test_tuning_keys_without_the_switch_are_listed():
    imported = import_quark(json.dumps(SETTINGS | {"include_fast_ft": False}))
    assert (
        imported.not_honoured["extra_options.FastFinetune.NumIterations"]
        == "include_fast_ft is not set"
    )


@pytest.mark.parametrize("name", _PRESETS)
def test_every_preset_gives_a_valid_recipe(name):
    assert type(steps_of(f"{name}_ADAQUANT")[1]).__name__ == "AdaQuant"
    assert steps_of(name.lower()) == steps_of(f"c = QConfig.get_default_config('{name}')")


def test_presets_have_quarks_own_settings_and_can_be_amended():
    quantize, adaround = steps_of(
        "c = copy.deepcopy(get_default_config('A16W8_ADAROUND'))\n"
        "c.global_quant_config.extra_options['FastFinetune']['DataSize'] = 64"
    )
    assert (quantize.calibration, quantize.activation_type, quantize.symmetric) == (
        "minmax",
        "int16",
        True,
    )
    assert (adaround.iterations, adaround.batch_size, adaround.early_stop) == (1000, 2, True)
    assert adaround.data_size == 64
    assert steps_of("BFP16")[0].format == "bfp16"


def test_the_newer_interface():
    quantize, adaquant = steps_of(
        "QConfig(QLayerConfig(input_tensors=XInt8Spec(), weight=XInt8Spec()), "
        "exclude=['^/head/.*'], algo_config=[AdaQuantConfig(batch_size=4)])"
    )
    assert (quantize.calibration, quantize.equalize, quantize.exclude) == (
        "pow2-minmse",
        False,
        ("/head/*",),
    )
    assert (adaquant.iterations, adaquant.batch_size, adaquant.learning_rate) == (3000, 4, 1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("XINT9", "Did you mean 'XINT8'"),
        ("variants: [int8]", "None of its keys"),
        ("x = 1\nQuantizationConfig(a=1", "line 2"),
        ("calibrate_method: MinMaxx", "Did you mean 'MinMax'"),
        ("activation_type: QMX", "cannot build activation_type = QMX"),
        (
            "{include_fast_ft: true, extra_options: {FastFinetune: {BatchSize: 0}}}",
            "BatchSize cannot be 0",
        ),
        ("QuantizationConfig(a=" + "[" * 5000 + "]" * 5000 + ")", "cannot be read"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named(content, message):
    with pytest.raises(BadSpec, match=message):
        import_quark(content)


keys = st.sampled_from(
    [
        *SETTINGS,
        "FastFinetune",
        "BetaRange",
        "InferDevice",
        "nodes_to_exclude",
        "preset",
        "Percentile",
    ]
)
values = st.recursive(
    st.sampled_from([None, True, -1, 0.5, "", "XINT8_ADAROUND", "QBFP"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
)


@given(st.dictionaries(keys, values, min_size=1))
def test_any_values_give_a_valid_spec_or_a_plain_refusal(settings):
    for content in (json.dumps(settings), f"QuantizationConfig(**{settings!r})"):
        imported = None
        with suppress(BadSpec):
            imported = import_quark(content)
        assert imported is None or parse_spec(imported.spec).variants[-1].name == "quark"


def test_what_pasted_code_leaves_open_is_listed():
    imported = import_quark(
        "c = QConfig(QLayerConfig(activation=Int8Spec(), weight=XInt8Spec()),\n"
        "  algo_config=[SmoothQuantConfig(alpha=0.8)], exclude=['^a(b|c)', '^.*fc'])\n"
        "print(c.weight_type, c.other)\n"
        "if args.quick:\n  c.include_cle = True"
    )
    assert imported.not_honoured.keys() == {
        *("weight.scale_type", "SmoothQuantConfig.alpha"),
        *("nodes_to_exclude '^a(b|c)'", "the if at line 4"),
    }
    assert imported.spec["variants"][0]["steps"][0]["quantize"]["exclude"] == ["*fc*"]
