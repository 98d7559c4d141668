"""The form's fields against the spec that they stand for."""

from datetime import UTC, datetime
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.errors import BadSpec
from quantbench.protocol.resources import RuntimeReport, Worker
from quantbench.schema.options.presets import PRESETS
from quantbench.schema.spec_reader import as_typed, as_yaml, parse_spec, read_spec
from quantbench_frontend.run_form import FieldProblem, fields_of, offer_of, spec_of, variant_name
from quantbench_frontend.yaml_comments import commented, comments_in


def worker(*runtimes):
    now = datetime.now(UTC)
    reports = {"tensorrt": RuntimeReport(available=False)}
    reports |= {name: RuntimeReport(available=True, device="chip") for name in runtimes}
    times = {"started_at": now, "heartbeat_at": now, "run_id": None, "job_title": None}
    return Worker(id=1, name="a", device="cpu", runtimes=reports, online=True, **times)


words = st.text(" ,;:=ab1\né#", min_size=1, max_size=5)
sizes = st.lists(st.integers(1, 64), min_size=1, max_size=3)
recipe = st.just({"name": "mine", "steps": ["prune", {"quantize": {"exclude": ["a,b"]}}]})
specs = st.fixed_dictionaries(
    {},
    optional={
        "variants": st.lists(st.sampled_from(list(PRESETS)) | recipe, max_size=4),
        "runtimes": st.lists(
            st.sampled_from(["onnxruntime-cpu", "openvino-cpu", "tensorrt"]), min_size=1
        ),
        "sweep": st.fixed_dictionaries(
            {},
            optional={
                "batch_sizes": sizes,
                "threads": sizes,
                "axes": st.dictionaries(words.filter(lambda x: "," not in x), sizes, max_size=1),
                "options": st.just({"torch-cpu": {"mode": ["eager", "compile"]}}),
            },
        ),
        "max_drop": st.floats(0, 100),
        "classes": st.lists(words, max_size=3),
        "table": st.fixed_dictionaries({"label": words, "max_length": st.just(64)}),
        "pictures": st.just({"resize": 256, "mean": [0.5, 1e-7, 2], "interpolation": "nearest"}),
        "generation": st.just({}),
        "tune": st.just({"trials": 5}),
    },
).map(parse_spec)


@given(specs)
def test_no_setting_is_lost_on_the_way_through_the_fields_or_the_yaml(spec):
    again = spec_of(fields_of(spec, offer_of([worker("onnxruntime-cpu", "openvino-cpu")])))

    unordered = {"variants"}  # the ticked ones come first
    assert again.model_dump(exclude=unordered) == spec.model_dump(exclude=unordered)
    assert set(again.variants) == set(spec.variants)
    assert read_spec(as_yaml(as_typed(spec))) == spec


def test_only_what_a_worker_can_do_is_offered():
    plain, with_torch = (offer_of([worker(x)]) for x in ("openvino-cpu", "torch-cpu"))

    assert plain.runtimes == {"openvino-cpu": {"chip"}}
    assert set(PRESETS) - set(plain.variants) == {"int8-adaround", "int4-adaround"}
    assert with_torch.variants == offer_of([]).variants == PRESETS


@pytest.mark.parametrize(
    ("field", "text"),
    [("further", "seeds: 1"), ("further", r'classes: ["\ud800"]'), ("quark", "nonsense(")],
)
def test_a_mistake_in_a_whole_text_names_its_field(field, text):
    with pytest.raises(FieldProblem) as raised:
        spec_of({"runtimes": ["openvino-cpu"], field: text})

    assert raised.value.field == field


@pytest.mark.parametrize(
    ("path", "text", "value"),
    [
        ("pictures.mean", "[0.485, 0.456, 0.406]", (0.485, 0.456, 0.406)),
        ("pictures.std", "(1 / 2; .25, 1e-1,)", (0.5, 0.25, 0.1)),
        ("pictures.scale", "1/255.", 1 / 255),
        ("pictures.crop", "224x192", (224, 192)),
        ("pictures.resize", "224 × 192", (224, 192)),
        ("sweep.batch_sizes", "[1,8]", (1, 8)),
        ("max_drop", "2,5", 2.5),
        ("max_kl", "0,005", 0.005),
        ("min_agreement", "95 %", 95),
        ("classes", """['a, b', "it's"]""", ("a, b", "it's")),
        ("classes", "[PAD], [CLS]", ("[PAD]", "[CLS]")),
    ],
)
def test_values_are_read_as_people_write_them(path, text, value):
    assert attrgetter(path)(spec_of({"runtimes": ["openvino-cpu"], path: text})) == value


@pytest.mark.parametrize("text", ["1,000", "1/0", "none", "true", "2x4"])
def test_what_is_no_number_or_might_be_two_is_quoted_and_refused(text):
    with pytest.raises(BadSpec, match=f"cannot be '{text}'"):
        spec_of({"runtimes": ["openvino-cpu"], "max_latency_ms": text})


def test_comments_stay_with_their_keys_and_a_value_has_none():
    typed = "# why\nseed: 1 # lucky\nclasses: ['a # b'] # two\nmax_drop: 2 # gone\n"

    again = commented({"classes": ["a # b"], "seed": 2}, comments_in(typed, "# why"))

    assert again == "# gone\n# two\nclasses: ['a # b']\n# why\n# lucky\nseed: 2\n"


def test_a_variant_gets_a_name_that_is_free_and_can_name_a_file():
    wanted = ["int8", "FP32", "../<b>é", "", "mine"]
    names = [variant_name(each, ["Mine"]) for each in wanted]

    assert names == ["int8-2", "FP32-2", "b-é", "file", "mine-2"]
