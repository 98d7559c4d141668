"""This release reads, and shows, a result with values and keys that only a later one has."""

import pytest

from quantbench import Result, Spec
from quantbench.analysis.gates import Gates
from quantbench_cli.terminal import print_result
from quantbench_frontend.exports.report import render_report
from quantbench_frontend.exports.spreadsheet import as_csv
from quantbench_frontend.exports.summary import markdown_summary
from quantbench_frontend.views.compare_runs import compare_runs
from quantbench_frontend.views.table.ranking import ranking
from tests.release.releases import RELEASES, unpack_home

CHOICES = ("metric", "workload", "kind", "task", "work", "weights", "precision", "phase")


def from_the_future(value):
    if isinstance(value, list):
        return list(map(from_the_future, value))
    if not isinstance(value, dict):
        return value
    is_record = not {*CHOICES, "status"}.isdisjoint(value)
    later = {key: "novel" if key in CHOICES else from_the_future(value[key]) for key in value}
    return later | ({"later": 1} if is_record else {})


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    return unpack_home(RELEASES[-1], tmp_path_factory.mktemp("home"))["answers"]


@pytest.mark.parametrize("run", [1, 5], ids=["variants", "tuned"])
def test_every_reader_takes_it(answers, run, capsys):
    stored = answers[f"/runs/{run}/result"]
    later = from_the_future(stored)
    later["model"]["pictures"] = {"preset": "novel", "blur": 2, "resize": [8]}

    result = Result.model_validate(later)

    assert (result.workload, result.model.kind) == ("novel", "novel")
    assert (result.model.pictures.preset, result.model.pictures.resize) == ("novel", (8,))
    print_result(result)
    checks = Gates(1, 1, 5, Result.model_validate(stored)).check(result)
    shown = (capsys.readouterr().out, markdown_summary(result, checks), render_report(result))
    for text in (*shown, as_csv(result), result._repr_html_()):
        assert "fp32" in text
    assert compare_runs({"then": Result.model_validate(stored), "later": result}).tables


def test_an_unknown_metric_is_shown_by_its_name_and_with_no_unit(answers):
    result = Result.model_validate(from_the_future(answers["/runs/1/result"]))

    table = ranking(result)

    assert table.headers[2:5] == ("Speed-up", "Novel", "Drop")
    assert [row.cells["Novel"].text for row in table.rows if row.variant == "fp32"] == ["100"]


def test_a_spec_still_refuses_what_this_release_cannot_do():
    with pytest.raises(ValueError, match="metric"):
        Spec(metric="novel")
