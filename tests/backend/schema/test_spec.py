"""Specs, as people type them."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.errors import BadSpec
from quantbench.schema.options.presets import PRESETS
from quantbench.schema.spec_reader import decode_spec, parse_spec, read_spec, spec_schema

EXAMPLE = """
variants:
  - int8
  - name: mine
    steps:
      - prune: {method: sparsegpt}
      - quantize: {calibration: mse, exclude: [fc]}
  - name: théirs
    file: resnet18.int8.onnx
runtimes: [onnxruntime-cpu]
sweep: {batch_sizes: [1, 8], threads: [2], concurrency: [1]}
max_drop: 1.0
min_agreement: 90
"""


def names(spec):
    return [variant.name for variant in spec.variants]


def test_the_defaults():
    spec = parse_spec(None)
    assert (names(spec), spec.runtimes) == (["fp32", "int8", "sparse"], ("onnxruntime-cpu",))


def test_fp32_always_comes_first_and_once():
    assert names(parse_spec({"variants": ["int8", "FP32", "int8"]})) == ["fp32", "int8"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_reads_alike_however_it_was_saved(encoding, line_end):
    spec = parse_spec(decode_spec(EXAMPLE.replace("\n", line_end).encode(encoding)))

    assert names(spec) == ["fp32", "int8", "mine", "théirs"]
    assert spec.variant("mine").steps[1].quantize.exclude == ("fc",)


def test_json_may_be_indented_with_tabs():
    assert decode_spec(json.dumps({"max_drop": 2}, indent="\t")) == {"max_drop": 2}


def test_a_stored_spec_reads_back_the_same():
    spec = parse_spec(
        {"variants": [*PRESETS, {"name": "bare", "steps": ["prune", {"cast": None}]}]}
    )
    assert parse_spec(json.loads(spec.model_dump_json())) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variants: [int9]", "Did you mean 'int8'"),
        ("varients: [int8]", "Did you mean 'variants'"),
        ("sweep: {batch_size: [1]}", "Did you mean 'batch_sizes'"),
        ("runtimes: [onnxruntime]", "Did you mean 'onnxruntime-cpu'"),
        ("variants: [{name: a, steps: [{quantise: {}}]}]", "Did you mean 'quantize'"),
        ("variants: [{name: a, steps: [{prune: {metod: x}}]}]", "Did you mean 'method'"),
        ("variants: [{name: a, steps: [{quantize: {calibration: msa}}]}]", "Did you mean 'mse'"),
        ("variants: [{name: a, steps: [adaround]}]", "Put quantize before it"),
        ("variants: [{name: a, steps: [distill, quantize]}]", "no loss to win back"),
        (
            "seed: 1\n\nSweep:\n  threads: [1]\n  Batch_Sizes:\n   - 1\n   - x",
            "Line 7: .*whole number",
        ),
        ('{\n\t"seed": 1,\n\t"sweeps": 2}', "Line 3: .*no key 'sweeps'"),
        ('{"seed": 1,\n"seed": 2}', "line 2: 'seed' is given twice"),
        ("seed: 1\nSEED: 2", "'seed' is given twice"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "values",
        ),
        ("variants: [{name: a, steps: [{prune: {}, cast: {}}]}]", "one step"),
        ("variants: [{name: a, steps: [quantize, auto]}]", "Keep one"),
        ("variants: [{name: ../a, steps: [prune]}]", "cannot name a file"),
        ("variants: [{name: fp32, steps: [prune]}]", "another name"),
        ("variants: [{name: a, steps: [prune], file: b}]", "exactly one"),
        ("variants: [int8, {name: INT8, file: b}]", "own name"),
        ("pictures: {std: [1, 0, 1]}", "pictures.std is wrong: it cannot be 0"),
        ("sweep: {batch_sizes: [0]}", r"batch_sizes\[0\] cannot be 0"),
        ("sweep: {batch_sizes: [two]}", "whole number"),
        ("sweep: {batch_sizes: []}", "is empty"),
        (f"sweep: {{batch_sizes: {list(range(1, 200))}}}", "limit is 128"),
        ("max_drop: .nan", "max_drop"),
        ("max_drop: 1\nmax_drop: 2", "line 2: 'max_drop' is given twice"),
        ("sweep:\n\tthreads: [1]", "line 2.*spaces, not tabs"),
        ("- int8", "holds no settings"),
        ("!!python/object/apply:os.getcwd []", "cannot be read"),
        ("[" * 5000, "20 levels deep"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_with_the_nearest_right_value(text, message):
    with pytest.raises(BadSpec, match=message):
        read_spec(text)


KEYS = st.sampled_from(
    ["variants", "name", "steps", "quantize", "weight_bits", "sweep", "threads", "x"]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, ANY_JSON, max_size=2))
def test_anything_gives_a_spec_or_a_bad_spec(written):
    try:
        spec = parse_spec(written)
    except BadSpec as error:
        assert error.cause.startswith("The spec")  # noqa: PT017
    else:
        assert names(spec)[0] == "fp32"


def test_an_accent_is_the_same_however_it_was_typed():
    spec = parse_spec({"variants": [{"name": "cafe\u0301", "steps": ["quantize"]}]})
    assert spec.variants[-1].name == "caf\u00e9"


def test_a_spec_may_be_typed_in_any_case_and_with_commas_for_lists():
    typed = """
    Variants: [INT8, {Name: Mine, STEPS: [Prune, {Quantize: {Calibration: MSE, exclude: fc}}]}]
    runtimes: OnnxRuntime-CPU
    sweep: {batch-sizes: "1,8", Threads: 2, axes: {Sequence: "8, 16"}}
    """
    clean = """
    variants: [int8, {name: Mine, steps: [prune, {quantize: {exclude: [fc]}}]}]
    sweep: {batch_sizes: [1, 8], threads: [2], axes: {Sequence: [8, 16]}}
    """
    assert read_spec(typed) == read_spec(clean)


def test_the_schema_takes_a_right_spec_and_refuses_a_wrong_one():
    validator = jsonschema.Draft202012Validator(spec_schema())
    validator.validate(decode_spec(EXAMPLE))
    validator.validate(parse_spec({"variants": list(PRESETS)}).model_dump(mode="json"))
    assert not validator.is_valid({"variants": ["int9"]})
