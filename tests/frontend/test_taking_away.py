"""A result as CSV, and runs side by side."""

import csv
import io

import pytest
from playwright.sync_api import expect

from quantbench.evidence import Measured
from quantbench.jobs.graph import Concluded, Outcome
from quantbench_cli.service.startup import open_installation
from quantbench_frontend.between_runs import compare_runs
from quantbench_frontend.spreadsheet import as_csv
from tests.frontend.browsing import overflows_sideways
from tests.frontend.results import result, typical, variant
from tests.service.bench import Bench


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

    assert (same.cautions, [each.title for each in same.tables]) == ([], ["Latency", "Accuracy"])
    differences = rows_of(other, "What differs")
    assert {name: cells[1] for name, cells in differences.items()} == {
        "spec.seed": "7",
        "device": "other",
        "driver": "2",
    }
    assert ["different devices" in other.cautions[0], "different samples" in other.cautions[1]] == [
        True
    ] * 2


def test_a_run_is_one_click_from_its_comparison_with_the_one_before(page, own_stack, tmp_path):
    markup = "<img src=x onerror=alert(1)> %{y} 😀" * 3
    with open_installation(own_stack.settings) as installation:
        bench = Bench(installation, tmp_path)
        for commit in ("first", markup):
            run, made = bench.start_run(), typical().model_copy(update={"commit": commit})
            for title, output in [
                ("Measure on onnxruntime-cpu", Measured()),
                ("Conclude", Concluded(result=made)),
            ]:
                bench.leases.finish(bench.claim(run, title), Outcome(output=output))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{own_stack.start_server('--workers=0').url}/runs/2")
    page.get_by_role("link", name="Compare with run 1").click()

    expect(page.get_by_role("row", name="commit")).to_contain_text(markup)
    assert not overflows_sideways(page)
