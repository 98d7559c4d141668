"""A result as CSV, and runs side by side."""

import csv
import io

import pytest

from quantbench_frontend.between_runs import compare_runs
from quantbench_frontend.spreadsheet import as_csv
from tests.frontend.results import changed, result, timed, typical, variant


def rows_of(compared, title):
    [table] = [each for each in compared.tables if each.title == title]
    return {row[0].text: [cell.text for cell in row[1:]] for row in table.rows}


@pytest.mark.parametrize("name", ["=1+1", " @SUM(A1)", "-2", 'plain, "quoted"\n😀'])
def test_csv_has_every_measurement_and_keeps_names_as_text(name):
    run = result(variant("fp32", 10), variant("int8", 5, drop=-0.5))
    lines = list(csv.DictReader(io.StringIO(as_csv(run.model_copy(update={"model_name": name})))))

    timed = [each for x in run.variants for each in x.measurements]
    assert [float(line["p50_ms"]) for line in lines] == [each.latency_ms.p50 for each in timed]
    assert {line["model"] for line in lines} == {name if name[0] == "p" else f"'{name}"}
    assert lines[-1]["drop"] == "-0.5"  # a number is no formula


def test_a_comparison_lists_only_what_differs_and_says_what_cannot_be_compared():
    first = typical()
    [target] = first.targets
    moved = target.model_copy(
        update={"device": "other", "environment": target.environment | {"driver": "2"}}
    )
    changes = {"targets": (moved,), "data": first.data.model_copy(update={"name": "others"})}
    second = first.model_copy(update=changes | {"spec": first.spec | {"seed": 7}})

    same, other = (compare_runs({"a": first, "b": each}) for each in (first, second))

    assert (same.cautions, [each.title for each in same.tables]) == ([], ["Accuracy", "Latency"])
    differences = rows_of(other, "What differs")
    assert {name: cells[1] for name, cells in differences.items()} == {
        "spec.seed": "7",
        "device": "other",
        "driver": "2",
    }
    assert ["different devices" in other.cautions[0], "different samples" in other.cautions[1]] == [
        True
    ] * 2


def test_other_threads_are_noted_and_leave_the_runs_comparable():
    fp32 = changed(variant("fp32", 10), measurements=(timed("fp32", 20, threads=1),))
    compared = compare_runs({"a": typical(), "b": result(fp32)})

    assert (compared.comparable, ["threads" in x for x in compared.cautions]) == (True, [True])


def test_a_result_is_a_short_line_and_a_table_of_text_in_a_notebook():
    run = changed(typical(), model_name="<b>")

    assert repr(run) == f"<Result of '<b>': {run.recommendation.why}>"
    assert "<b>&lt;b&gt;</b>" in run._repr_html_()
    assert (
        "<td>int8</td><td>onnxruntime-cpu</td><td>8</td><td>ok</td><td>40</td>" in run._repr_html_()
    )
