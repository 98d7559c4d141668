"""The form's fields against the spec that they stand for."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.protocol.resources import RuntimeReport, Worker
from quantbench.schema.options.presets import PRESETS
from quantbench.schema.spec_reader import as_typed, as_yaml, parse_spec, read_spec
from quantbench_frontend.run_form import FieldProblem, fields_of, offer_of, spec_of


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
