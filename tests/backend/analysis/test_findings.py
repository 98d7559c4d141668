"""The findings that rest on the machine's state or on accuracy, from made-up evidence."""

import pytest

from quantbench.schema.evidence import Measured, Retrial
from quantbench.schema.result import Kernel, LayerError, LayerTime, Noise, Profile, StepReport
from quantbench.schema.spec_reader import parse_spec
from tests.backend.analysis.runs import result_of, score, seen, timed


def findings(result, variant="int8"):
    return {each.code: each for each in result.variant(variant).findings}


def profile(batch_size=1, **ms_by_layer):
    layers = [
        LayerTime(
            layer=name,
            weights="float",
            kernels=[
                Kernel(
                    operator="Conv", node=name, work="float", precision="fp32", device="cpu", ms=ms
                )
            ],
        )
        for name, ms in ms_by_layer.items()
    ]
    return Profile(layers=layers, batch_size=batch_size, threads=1, concurrency=1)


def test_a_variant_that_is_not_faster_always_gets_a_finding_with_the_layers_that_got_slower():
    baseline = seen(10, profiles=[profile(a=1, b=1)])

    result = result_of({"fp32": baseline, "int8": seen(20, profiles=[profile(a=1, b=3)])})

    [(code, finding)] = findings(result).items()
    assert (code, finding.explains_ms) == ("no-known-cause", 10)
    assert finding.evidence["layers"] == [{"layer": "b", "fp32_ms": 5, "ms": 15}]
    assert list(findings(result_of({"int8": seen(10)}))) == ["no-known-cause"]
    assert findings(result_of({"int8": seen(5)})) == findings(result, "fp32") == {}


def test_a_size_at_which_the_gain_is_lost_is_explained_too():
    observed = {
        "fp32": seen(10, series=[timed(10), timed(80, batch_size=8)]),
        "int8": seen(5, series=[timed(5), timed(90, batch_size=8)]),
    }
    assert "batch size 8" in findings(result_of(observed))["no-known-cause"].message


@pytest.mark.parametrize(
    ("noise", "ms", "is_noisy"),
    [
        (Noise(other_cores=0.9, waiting=0.3), 5, True),
        (Noise(stolen=0.2), 5, True),
        (Noise(other_cores=3), [4, 5, 6], True),
        (Noise(other_cores=3), 5, False),  # a large machine, whose other work does no harm
        (Noise(other_cores=0.03, waiting=0.3), [4, 5, 6], False),
    ],
)
def test_a_noisy_machine_needs_a_cause_and_an_effect(noise, ms, is_noisy):
    result = result_of({"int8": seen(5, series=[timed(ms, noise=noise)])})
    assert ("noisy-machine" in findings(result)) == is_noisy


@pytest.mark.parametrize(("cores", "is_restricted"), [(2, True), (4, False)])
def test_more_threads_than_cores(cores, is_restricted):
    observed = {name: seen(5, series=[timed(5, threads=4)]) for name in ("fp32", "int8")}
    facts = {"usable_cores": cores, "cores_limited_by": "the container's CPU quota"}

    result = result_of(
        observed, measured={"onnxruntime-cpu": Measured(variants=observed, environment=facts)}
    )

    assert ("restricted-cores" in findings(result)) == is_restricted


@pytest.mark.parametrize(("lost", "is_found"), [(60, True), (2, False)])
def test_the_remedy_for_lost_accuracy_is_a_spec_that_excludes_the_worst_layers(lost, is_found):
    alone = {"a": 40, "b": 10, "c": 12, "d": 30}
    errors = [LayerError(layer=name, so_far_db=None, alone_db=db) for name, db in alone.items()]
    report = StepReport(step="quantize", changed=list(alone), errors=errors)

    result = result_of(
        {"int8": seen(5, score=score(lost=lost))}, steps={"int8": [report]}, max_drop=2
    )

    assert ("accuracy-loss" in findings(result)) == is_found
    if is_found:
        spec = parse_spec(findings(result)["accuracy-loss"].spec)
        assert [each.name for each in spec.variants] == ["fp32", "int8", "int8-amended"]
        assert (spec.variants[-1].steps[0].quantize.exclude, spec.max_drop) == (("b", "c"), 2)


@pytest.mark.parametrize(("noise_without", "is_found"), [(1e-4, True), (1e-3, False)])
def test_saturation_is_named_only_if_exact_sums_do_better(noise_without, is_found):
    retrial = Retrial(options={"exact": "1"}, score=score(noise=noise_without))
    result = result_of({"int8": seen(5, without_saturation=retrial)})
    assert ("int8-saturation" in findings(result)) == is_found


@pytest.mark.parametrize("peaks", [{"squares": 3e6}, {}])
def test_fp16_overflow_names_the_tensor(peaks):
    result = result_of(
        {"fp16": seen(5)}, steps={"fp16": [StepReport(step="cast", overflowing=peaks)]}
    )
    messages = [each.message for each in findings(result, "fp16").values()]
    assert ["squares reaches 3e+06" in each for each in messages] == [True] * len(peaks)


def test_a_profile_too_short_to_count_is_left_out():
    nothing = [profile(a=0)]
    result = result_of({"fp32": seen(1, profiles=nothing), "int8": seen(1, profiles=nothing)})
    assert (result.variant("int8").profiles, list(findings(result))) == ((), ["no-known-cause"])
