import pytest

from quantbench.analysis.gates import Gates
from quantbench_frontend.exports.summary import markdown_summary
from tests.frontend.results import CPU, changed, failed, result, typical, untimed, variant


def missed(gates, of):
    return [each.words for each in gates.check(of) if not each.passed]


def test_each_gate_goes_by_its_figure():
    assert missed(Gates(drop=0.5, speedup=2), typical()) == []
    assert missed(Gates(drop=0.4, speedup=2.1), typical()) == [
        "int8 on onnxruntime-cpu has a drop of 0.50; the most is 0.4.",
        "int8 on onnxruntime-cpu is 2.00× as fast as fp32; the least is 2.1.",
    ]
    assert "changes 5.00% of the predictions" in missed(Gates(drop=1), typical(labels=False))[0]


@pytest.mark.parametrize(
    "unchecked",
    [
        result(variant("fp32", 10)),
        result(variant("fp32", 10), failed("int8", "No.")),
        typical(labels=False, classes=False),
    ],
)
def test_what_cannot_be_checked_is_missed(unchecked):
    assert missed(Gates(drop=100), unchecked)


def test_a_slowdown_must_stand_out_of_the_noise_and_be_on_the_same_hardware():
    gates = Gates(slowdown_percent=10, baseline=typical())

    assert missed(gates, result(variant("fp32", 12), variant("int8", 5))) == []
    assert len(missed(gates, result(variant("fp32", 10), variant("int8", 8)))) == 2
    assert (
        "no timing of the same"
        in missed(gates, changed(typical(), targets=(changed(CPU, device="Other"),)))[0]
    )
    assert (
        "not timed everywhere"
        in missed(gates, result(variant("fp32", 10), failed("int8", "No.")))[0]
    )
    too_large = changed(variant("fp32", 10), measurements=(untimed("No memory.", batch_size=8),))
    assert "not timed everywhere" in missed(gates, result(too_large, variant("int8", 5)))[0]


def test_the_summary_keeps_a_users_text_as_text():
    run = changed(typical(), model_name="a|b\n# <i>[x](y)", labels={"by": "@all"})

    lines = markdown_summary(run, Gates(speedup=3).check(run)).splitlines()

    assert lines[:3] == [r"## quantbench: a\|b \# \<i\>\[x\](y)", "", r"by: \@all"]
    assert len({line.count("|") for line in lines if line.startswith("|")}) == 1
    assert lines[-1].startswith("- **Missed**: int8")
