"""A result as CSV, and runs side by side."""

import csv
import io
from unittest.mock import Mock

import pytest

from quantbench.schema.assets import Origin
from quantbench.schema.spec_reader import parse_spec, read_spec
from quantbench_frontend.exports.reproduce import command
from quantbench_frontend.exports.spreadsheet import as_csv
from quantbench_frontend.views.compare_runs import compare_runs
from tests.frontend.results import CPU, changed, on_two_runtimes, result, timed, typical, variant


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


def test_csv_says_what_is_rejected_what_changed_and_what_it_costs():
    lines = list(csv.DictReader(io.StringIO(as_csv(on_two_runtimes()))))
    fastest, second, best = sorted(lines, key=lambda line: float(line["p50_ms"]))[:3]

    assert [x["standing"] for x in (fastest, second, best)] == [*["rejected"] * 2, "recommended"]
    assert (best["changed"], best["changed_of"], best["load_ms"]) == ("3", "500", "1200")
    assert float(best["cost_per_million"]) == pytest.approx(5)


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
        "data": "others",
        "spec.seed": "7",
        "device": "other",
        "driver": "2",
    }
    assert ["different devices" in other.cautions[0], "different samples" in other.cautions[1]] == [
        True
    ] * 2


@pytest.mark.parametrize(("name", "fingerprint", "same"), [("d", "2", False), ("copy", "1", True)])
def test_samples_are_told_apart_by_their_content_and_not_their_name(name, fingerprint, same):
    first = changed(typical(), data=changed(typical().data, fingerprint="1"))
    second = changed(first, data=changed(first.data, name=name, fingerprint=fingerprint))

    assert compare_runs({"a": first, "b": second}).comparable == same


def test_runs_that_share_no_target_still_show_how_their_machines_differ():
    gpu = changed(CPU, runtime="tensorrt", device="Test GPU")
    compared = compare_runs({"a": typical(), "b": changed(typical(), targets=(gpu,))})

    assert rows_of(compared, "What differs") == {"device": ["Test CPU", "Test GPU"]}


def test_the_command_names_each_file_apart_and_pins_the_hubs_revision():
    def model(filename, origin=None):
        return Mock(filename=filename, summary=Mock(origin=origin))

    hub = model("org/net/onnx/q.onnx@main", Origin(repository="org/net", revision="abc"))
    service = Mock(uploads=Mock(model={1: model("model.onnx"), 2: model("model.onnx"), 3: hub}.get))
    spec = parse_spec({"variants": [{"name": "a", "model_id": 2}, {"name": "b", "model_id": 3}]})
    text = command(service, Mock(id=7, model_id=1, data_id=None, calibration_id=None), spec)

    _, *written, _, line = text.splitlines()
    files = [each.file for each in read_spec("\n".join(written)).variants]
    assert files == [None, "a/model.onnx", "hf:org/net/onnx/q.onnx@abc"]
    assert line == "quantbench run model.onnx --config run-7.yaml --out run-7"


@pytest.mark.parametrize(("calibration_id", "path"), [(2, "calibration/x.npz"), (1, "x.npz")])
def test_two_uploads_get_two_paths_and_one_upload_one(calibration_id, path):
    model = Mock(filename="m.onnx", summary=Mock(origin=None))
    service = Mock(uploads=Mock(model=lambda _: model, dataset=lambda _: Mock(filename="x.npz")))
    run = Mock(id=7, model_id=1, data_id=1, calibration_id=calibration_id)

    assert f" --data x.npz --calibration {path} " in command(service, run, parse_spec({}))


def test_a_comparison_marks_what_is_rejected():
    compared = compare_runs({"a": on_two_runtimes(), "b": typical()})

    for table in compared.tables[-2:]:
        marked = {row[0].text for row in table.rows if row[1].interval.endswith("rejected")}
        assert marked == {"sparse-magnitude"}


def test_other_threads_are_noted_and_leave_the_runs_comparable():
    fp32 = changed(variant("fp32", 10), measurements=(timed("fp32", 20, threads=1),))
    compared = compare_runs({"a": typical(), "b": result(fp32)})

    assert (compared.comparable, ["threads" in x for x in compared.cautions]) == (True, [True])


def test_a_result_is_a_short_line_and_a_table_of_text_in_a_notebook():
    run = changed(typical(), model_name="<b>")

    assert repr(run) == f"<Result of '<b>': {run.recommendation.why}>"
    assert "<b>&lt;b&gt;</b>" in run._repr_html_()
    assert "int8<br><small>recommended</small>" in run._repr_html_()
    assert run.recommendation.why in str(run)


def test_a_notebook_puts_warnings_before_the_table_and_routine_notes_after_it():
    notes = ("Images are cropped to 8×8.", "The labels were not used.")
    before, after = changed(typical(), notes=notes)._repr_html_().split("<table")

    assert [each in before for each in notes] == [False, True]
    assert [each in after for each in notes] == [True, False]
