"""From evidence to a recommendation."""

import pytest

from quantbench.analysis.quality import paired_drop
from quantbench.errors import BadSpec
from quantbench.planning.dag import Job, plan, ready
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use
from quantbench.planning.validation import check_request
from quantbench.schema.assets import Manifest
from quantbench.schema.evidence import Measured, Observed
from quantbench.schema.samples import ChangeCount
from quantbench.schema.spec_reader import parse_spec
from quantbench_frontend.views.findings import finding_sections
from quantbench_frontend.views.table.ranking import ranking
from tests.backend.analysis.runs import MODEL, SAMPLES, dataset, result_of, score, seen, timed


@pytest.mark.parametrize(
    ("int8", "variant", "confirmed", "words"),
    [
        (seen(5, score=score(lost=2, gained=1)), "int8", True, "2.0× as fast"),
        (seen(5, score=score(lost=14, gained=6)), "int8", False, "more samples"),
        (seen(5, score=score(lost=18, gained=6)), "fp32", False, "more samples"),
        (seen(5, score=score(lost=60)), "fp32", True, "loses 6.0 percentage points"),
        (seen(9.9), "fp32", True, "no variant is faster"),
        (seen(20), "fp32", True, "no variant is faster"),
        (seen([7, 9, 11]), "fp32", False, "clearly faster"),
        (seen([4, 5, 11]), "fp32", False, "The speed of int8 is unsettled: time it again"),
        (seen([0.6, 1, 2], score=score(lost=14, gained=6)), "int8", False, "at least 2.2× as fast"),
        (Observed(status="failed", reason="It crashed."), "fp32", True, "no other variant"),
    ],
)
def test_the_recommendation_weighs_speed_and_accuracy(int8, variant, confirmed, words):
    best = result_of({"int8": int8}).recommendation

    assert (best.variant, best.confirmed) == (variant, confirmed)
    assert words in best.why


def test_a_faster_variant_that_loses_too_much_gives_way_to_the_next():
    result = result_of({"int4": seen(2, score=score(lost=300)), "int8": seen(5), "sparse": seen(8)})
    assert result.recommendation.variant == "int8"


def test_without_labels_agreement_decides_and_without_classes_sqnr():
    def chosen(**counts):
        return result_of(
            {"int8": seen(5, score=score(labelled=0, **counts))}
        ).recommendation.variant

    assert (chosen(lost=50), chosen(lost=150)) == ("int8", "fp32")
    assert (chosen(answers=0, noise=1e-3), chosen(answers=0, noise=0.1)) == ("int8", "fp32")


def test_outputs_that_are_not_finite_are_never_recommended():
    broken = score().model_copy(update={"broken": True})
    assert result_of({"int8": seen(1, score=broken)}).recommendation.variant == "fp32"


def test_random_inputs_confirm_nothing():
    result = result_of({"int8": seen(5)}, data=False)

    assert not result.recommendation.confirmed
    assert "mean nothing" in result.notes[0]


def test_a_target_that_is_not_there_is_skipped_with_its_reason_and_no_figures():
    absent = {"tensorrt": Measured(unavailable="No GPU.")}

    result = result_of({"int8": seen(5)}, measured=absent, runtimes=["tensorrt", "onnxruntime-cpu"])

    skipped = [each for each in result.variant("int8").measurements if each.target == "t1"]
    assert {(each.status, each.reason, each.latency_ms) for each in skipped} == {
        ("skipped", "No GPU.", None)
    }
    assert (result.variant("int8").status, result.recommendation.target) == ("ok", "t2")


def test_each_target_gets_its_own_form_and_the_fastest_is_named():
    other_file = Manifest(entry="model.onnx", files={"model.onnx": "1" * 64})
    gpu = Measured(form="two", variants={"fp32": seen(2), "int8": seen(1, file=other_file)})

    result = result_of(
        {"int8": seen(5)}, measured={"tensorrt": gpu}, runtimes=["onnxruntime-cpu", "tensorrt"]
    )

    files = [each.file for each in result.variant("int8").measurements]
    assert files == ["variants/int8.onnx", "variants/two/int8.onnx"]
    assert set(result.files) == {"variants/fp32.onnx", *files}
    assert "on tensorrt" in result.recommendation.why


def test_jobs_wait_for_builds_and_conclude_waits_for_added_ones():
    jobs = plan(parse_spec({"variants": ["int8"]}))
    added = Job(kind="measure", subject="tensorrt")

    def next_up(*ended):
        return [job.key for job in ready(jobs, ended)]

    assert next_up() == ["build:int8"]
    assert next_up("build:int8") == ["measure:onnxruntime-cpu"]
    assert next_up("build:int8", "measure:onnxruntime-cpu") == ["conclude:"]
    jobs.append(added)
    assert next_up("build:int8", "measure:onnxruntime-cpu") == [added.key]


@pytest.mark.parametrize(
    ("variant", "data", "calibration", "scored", "calibrated"),
    [
        ("int8", dataset(samples=90), dataset("other", 40), 90, 40),
        ("int8", dataset(samples=90), None, 60, 30),
        ("int8", dataset(samples=90), dataset(samples=90), 60, 30),
        ("int8", None, dataset(samples=9000), 8744, 256),
        ("int8-dynamic", dataset(samples=90), None, 90, 0),
    ],
)
def test_samples_that_calibrate_never_score(variant, data, calibration, scored, calibrated):
    spec = parse_spec({"variants": [variant]})
    use = data_use(RunRequest(spec=spec, model=MODEL, data=data, calibration=calibration))
    assert (use.scored, use.calibrated) == (scored, calibrated)


@pytest.mark.parametrize(("lost", "gained"), [(14, 6), (10, 5), (20, 6)])
def test_the_samples_that_it_asks_for_are_about_enough(lost, gained):
    best = result_of({"int8": seen(5, score=score(lost, gained))}).recommendation

    def is_settled(samples):
        drop = paired_drop(lost * samples / SAMPLES, gained * samples / SAMPLES, samples)
        return not drop.low <= 1 < drop.high

    assert f"about {best.more_samples:,} more samples" in best.why
    assert is_settled(SAMPLES + best.more_samples)
    assert not is_settled(SAMPLES + best.more_samples / 2)


def test_an_estimate_on_the_limit_asks_for_no_samples():
    best = result_of({"int8": seen(5, score=score(lost=16, gained=6))}).recommendation
    assert (best.more_samples, best.confirmed, "too near" in best.why) == (None, False, True)


@pytest.mark.parametrize(
    ("limit", "best"), [(100, ("int8", 16)), (25, ("int8", 8)), (6, ("int8", 1)), (1, None)]
)
def test_the_best_throughput_keeps_the_latency_limit_and_the_accuracy(limit, best):
    def swept(*times, **more):
        return seen(1, series=list(map(timed, times, (1, 8, 16))), **more)

    observed = {
        "fp32": swept(10, 40, 60),
        "int8": swept(5, 20, 30),
        "int4": swept(0.5, 2, 3, score=score(lost=300)),
    }

    result = result_of(observed, max_latency_ms=limit)

    most = result.best_throughput
    assert (most and (most.variant, most.batch_size)) == best
    assert any("within 1 ms" in note for note in result.notes) == (best is None)


@pytest.mark.parametrize(("axis", "words"), [("batch", "batch_sizes"), ("length", "no such")])
def test_a_sweep_of_an_axis_that_the_model_lacks_is_refused(axis, words):
    with pytest.raises(BadSpec, match=words):
        check_request(RunRequest(spec=parse_spec({"sweep": {"axes": {axis: [4]}}}), model=MODEL))


def test_staying_with_fp32_is_unconfirmed_while_an_accurate_variant_may_be_faster():
    best = result_of(
        {"int4": seen(5, score=score(lost=300)), "int8": seen([7, 9, 11])}
    ).recommendation
    assert (best.variant, best.confirmed) == ("fp32", False)


def test_a_faster_variant_that_may_yet_pass_is_mentioned_beside_the_safe_one():
    best = result_of({"int4": seen(2, score=score(20, 6)), "int8": seen(5)}).recommendation

    assert (best.variant, best.confirmed) == ("int8", True)
    assert f"may yet meet it; bring about {best.more_samples:,}" in best.why


def test_a_rejected_variants_speedup_is_given_with_its_own_runtime():
    other = Measured(variants={"fp32": seen(8), "int8": seen(9)})
    runtimes = ["onnxruntime-cpu", "openvino-cpu"]

    best = result_of(
        {"int8": seen(5, score=score(lost=90))}, measured={"openvino-cpu": other}, runtimes=runtimes
    ).recommendation

    assert (best.variant, best.target) == ("fp32", "t2")
    assert "2.0× as fast on onnxruntime-cpu" in best.why


def test_a_run_in_which_nothing_could_be_timed_has_failed():
    too_long = timed(1).model_copy(update={"status": "failed", "reason": "Too long.", "loads": ()})
    assert result_of({"fp32": seen(1, series=[too_long])}).failure == "Too long."


def test_a_speedup_over_an_untuned_fp32_is_set_beside_that_over_the_fastest():
    def why(fp32_ms):
        tvm = {"tvm-cpu": Measured(variants={"fp32": seen(fp32_ms), "int8": seen(4)})}
        runtimes = ["onnxruntime-cpu", "tvm-cpu"]
        return result_of({"int8": seen(5)}, measured=tvm, runtimes=runtimes).recommendation.why

    assert why(4000).endswith(
        "on onnxruntime-cpu at batch size 1, which is the fastest, it is 2.5× as fast."
    )
    assert "Against" not in why(12)


def test_an_interval_too_wide_to_mean_anything_is_shown_in_words():
    rows = ranking(result_of({"int8": seen([0.2, 0.3, 60])})).rows
    [int8] = [row.cells for row in rows if row.variant == "int8"]
    assert int8["Speed-up"].lines() == ["too noisy"]
    assert int8["Latency"].lines()[1] == "very noisy"


def test_the_recommended_variant_is_not_among_those_that_are_not_faster():
    result = result_of({"int8": seen(9), "sparse": seen(11)})
    cause = result.variant("sparse").findings[0]
    variants = [each.model_copy(update={"findings": (cause,)}) for each in result.variants[1:]]
    result = result.model_copy(update={"variants": variants})

    assert result.recommendation.variant == "int8"
    slow, asides = (section.causes[0] for section in finding_sections(result))
    assert (slow.variants, asides.variants) == (["sparse"], ["int8"])
    assert asides.messages[0].text == "The same as for sparse, above."


def test_the_recommendation_counts_the_changed_predictions_before_it_gives_the_drop():
    def why(lost):
        count = ChangeCount(changed=lost + 1, total=1000, noun="prediction")
        scored = score(lost=lost).model_copy(update={"change_count": count})
        return result_of({"int8": seen(5, score=scored)}).recommendation.why

    assert "It changes 3 of 1,000 predictions and loses 0.2 percentage points of top-1" in why(2)
    assert "but changes 61 of 1,000 predictions and loses 6.0 percentage points of top-1" in why(60)
