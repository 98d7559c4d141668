"""On a GPU, the comparison that counts is the one with fp16."""

import pytest

from quantbench.analysis.conclude import conclude
from quantbench.planning.dag import Outcome
from quantbench.planning.request import RunRequest
from quantbench.schema.evidence import Built, Measured
from quantbench.schema.result import StepReport
from quantbench.schema.spec_reader import parse_spec
from quantbench_frontend.exports.report import render_report
from tests.backend.analysis.runs import FILE, MODEL, dataset, result_of, score, seen


def on_a_gpu(**observed):
    variants = {"fp32": seen(10, score=score(noise=0))}
    variants |= {name.replace("_", "-"): each for name, each in observed.items()}
    gpu = Measured(device="GPU", variants=variants)
    return result_of(variants, measured={"tensorrt": gpu}, runtimes=["tensorrt"])


def names(**spec):
    request = RunRequest(spec=parse_spec(spec), model=MODEL).with_defaults()
    return [variant.name for variant in request.spec.variants]


def test_a_gpu_adds_its_variants_only_where_none_are_named():
    usual = ["fp32", "int8", "sparse"]
    assert names(runtimes=["tensorrt"]) == [*usual, "fp16", "int8-fp16", "sparse-fp16"]
    assert names(runtimes=["tensorrt"], variants=usual) == usual
    assert names() == names(runtimes=["torch-hpu"]) == usual


def test_each_speedup_is_given_over_fp16_too():
    result = on_a_gpu(fp16=seen(4), int8=seen(5), int8_fp16=seen(2))

    over = {x.name: x.measurements[0].speedup_over_fp16 for x in result.variants}
    assert (over["fp32"], over["fp16"]) == (None, None)
    assert (over["int8"].value, over["int8-fp16"].value) == pytest.approx((0.8, 2))
    assert "Use int8-fp16: it is 5.0× as fast as fp32" in result.recommendation.why
    assert "2.00× as fast as fp16" in result.recommendation.why
    assert "Over fp16" in render_report(result)
    assert [row["speedup_over_fp16"] for row in result.rows()] == [None, None, 0.8, 2]
    [finding] = result.variant("int8").findings
    assert finding.code == "float32-between-layers"
    assert [x.name for x in parse_spec(finding.spec).variants[-1].steps] == ["quantize", "cast"]


def test_what_only_ties_with_fp16_is_not_recommended_over_it():
    tied = seen([3.7, 3.9, 4.2])
    assert on_a_gpu(fp16=seen(4), int8_fp16=tied).recommendation.variant == "fp16"
    ruined = seen(4, score=score(lost=300))
    assert on_a_gpu(fp16=ruined, int8_fp16=tied).recommendation.variant == "int8-fp16"


def test_each_target_gets_the_notes_of_its_own_form():
    def built(note):
        return Built(draft=FILE, steps=[StepReport(step="quantize", notes=[note])])

    spec = parse_spec({"variants": ["int8"], "runtimes": ["onnxruntime-cpu", "tensorrt"]})
    both = built("Of the processor.").model_copy(
        update={"elsewhere": {"tensorrt": built("GPU's.")}}
    )
    measured = Outcome(output=Measured(variants={"fp32": seen(10), "int8": seen(5)}))
    outcomes = {f"measure:{runtime}": measured for runtime in spec.runtimes}

    result = conclude(
        RunRequest(spec=spec, model=MODEL, data=dataset()),
        outcomes | {"build:int8": Outcome(output=both)},
    )

    int8 = result.variant("int8")
    assert [int8.steps_on(x)[0].notes for x in ("t1", "t2")] == [
        ("Of the processor.",),
        ("GPU's.",),
    ]
    assert "For tensorrt" in render_report(result)
