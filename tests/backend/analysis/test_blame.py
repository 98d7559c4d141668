"""Layers are blamed only for the error that they were seen to cause."""

import pytest

from quantbench.schema.result import LayerError, StepReport
from tests.backend.analysis.runs import result_of, score, seen


def message(step, alone):
    errors = [LayerError(layer=name, so_far_db=None, alone_db=db) for name, db in alone.items()]
    report = StepReport(step=step, changed=list(alone), errors=errors)
    observed = {"fp16": seen(5, score=score(lost=60, noise=0.1))}  # 10 dB
    findings = result_of(observed, steps={"fp16": [report]}).variant("fp16").findings
    return next(each.message for each in findings if each.code == "accuracy-loss")


@pytest.mark.parametrize(("worst_db", "is_blamed"), [(11, True), (60, False)])
def test_a_cast_layer_is_not_blamed_for_an_error_far_above_its_own(worst_db, is_blamed):
    said = message("cast", {"a": 70, "b": worst_db})
    assert ("comes from b" in said, "between the layers" in said) == (is_blamed, not is_blamed)


def test_a_share_says_when_it_leaves_out_layers_that_were_not_tried_alone():
    assert "100% of the error that was traced" in message("quantize", {"a": None, "b": 15})
