"""The one table that ranks the variants, and the terminal and the Markdown that show it."""

import pytest

from quantbench.schema.result import Check, Finding, Target
from quantbench.schema.samples import Change, ChangeCount
from quantbench_cli.terminal import print_result
from quantbench_frontend.exports.report import render_report
from quantbench_frontend.exports.summary import markdown_summary
from quantbench_frontend.views.table.cost import hours_for_a_million
from quantbench_frontend.views.table.ranking import ranking
from tests.frontend.results import (
    CPU,
    NO_GPU,
    changed,
    failed,
    on_two_runtimes,
    recommend,
    result,
    timed,
    typical,
    untimed,
    variant,
    within,
)


def lines_of(run, name):
    row = next(row for row in ranking(run).rows if row.variant == name)
    return {header: cell.lines() for header, cell in row.cells.items()}


def scored(own, **figures):
    return changed(own, quality=(changed(own.quality[0], **figures),))


@pytest.fixture(params=["terminal", "report", "summary"])
def shown(request, capsys):
    def in_the_terminal(run):
        print_result(run)
        return capsys.readouterr().out

    return {
        "terminal": in_the_terminal,
        "report": render_report,
        "summary": lambda run: markdown_summary(run, []),
    }[request.param]


def test_a_row_gives_each_figure_above_its_interval():
    run = on_two_runtimes()

    assert ranking(run).setups == [
        "onnxruntime-cpu and openvino-cpu on Test CPU, batch size 1, 2 threads",
        "Timed shape: 1×4 (input)",
    ]
    assert lines_of(run, "int8") == {
        "Latency": ["5.00 ms", "4.50–6.00"],
        "Speed-up": ["2.00× faster", "1.80–2.40"],
        "Top-1": ["79.5%"],
        "Drop": ["0.5", "−0.5 to 2.5"],
        "Changed": ["3 of 500", "predictions"],
        "Size": ["5.00 MB"],
        "Memory": ["64.0 MB"],
        "Load time": ["1.20 s"],
        "Cost/1M calls": ["5.00"],  # 200 calls a second, at 3.60 an hour
    }
    assert "Changed" not in lines_of(run, "fp32")


def test_the_fastest_comes_last_if_it_is_rejected():
    rows = ranking(on_two_runtimes()).rows

    assert [(row.variant, row.where, row.standing) for row in rows] == [
        ("int8", "onnxruntime-cpu", "recommended"),
        ("int8", "openvino-cpu", "likely passes"),
        ("fp32", "onnxruntime-cpu", "baseline"),
        ("fp32", "openvino-cpu", "baseline"),
        ("sparse-magnitude", "onnxruntime-cpu", "rejected"),
        ("sparse-magnitude", "openvino-cpu", "rejected"),
    ]


def test_random_inputs_neither_pass_nor_reject():
    run = on_two_runtimes()
    rows = ranking(changed(run, data=changed(run.data, random=True))).rows

    assert {row.standing for row in rows} == {"recommended", "baseline", "not judged"}
    assert {"Top-1", "Drop", "Changed"}.isdisjoint(x for row in rows for x in row.cells)


def test_a_rejection_that_no_column_shows_is_explained():
    checks = (
        Check(output="class", measure="top1", value=within(0, 0, 0)),
        Check(output="boxes", measure="sqnr", value=within(6, 0, 0)),
    )
    run = result(scored(variant("int8", 5), checks=checks), variant("fp32", 10))

    assert ranking(run).remarks == [
        "int8 rejected: It differs from fp32's outputs in 'boxes' by 50% (SQNR 6 dB), "
        "which misses your limit of 10% (20 dB)."
    ]


def test_outputs_with_nothing_to_count_give_their_error_before_its_decibels():
    run = typical(labels=False, classes=False)

    assert ranking(run).headers == ("Latency", "Speed-up", "Output error", "Size")
    assert lines_of(run, "int8")["Output error"] == ["5.6%", "25.0 dB"]


def test_an_earlier_releases_result_gives_a_count_only_where_it_is_exact():
    by_token = variant("int8", 5)
    by_sample = scored(by_token, changed=(Change(sample=0, label=1, before=1, after=2),))
    share, count = (lines_of(result(variant("fp32", 10), x), "int8") for x in (by_token, by_sample))

    assert (share["Agreement"], "Changed" in share) == (["95.0%", "93.0–96.0"], False)
    assert count["Changed"] == ["25 of 500", "predictions"]


@pytest.mark.parametrize(
    ("noun", "words"), [("box", "boxes"), ("entity", "entities"), ("top token", "top tokens")]
)
def test_a_count_names_what_it_counts(noun, words):
    assert ChangeCount(changed=3, total=1200, noun=noun).in_words == f"3 of 1,200 {words}"
    assert ChangeCount(changed=0, total=1, noun=noun).in_words == f"0 of 1 {noun}"


def test_a_call_costs_its_whole_batch_and_a_token_only_itself():
    batch = timed("fp32", 3.6, batch_size=8)

    assert hours_for_a_million(batch) == pytest.approx(8)
    assert hours_for_a_million(changed(batch, phase="decode")) == pytest.approx(1)


def test_one_callers_cost_follows_the_latency_and_that_of_several_the_throughput():
    stalled = changed(timed("fp32", 3.6), throughput=1000 / 36)

    assert hours_for_a_million(stalled) == pytest.approx(1)
    assert hours_for_a_million(changed(stalled, concurrency=4)) == pytest.approx(10)


def test_it_goes_by_the_recommended_point_or_else_the_first():
    at_eight = changed(typical(), recommendation=recommend("int8", batch_size=8))
    at_first = changed(typical(), recommendation=None)

    assert lines_of(at_eight, "int8")["Latency"][0] == "40.0 ms"
    assert lines_of(at_first, "int8")["Latency"][0] == "5.00 ms"


def test_a_machine_with_more_cores_is_shown_at_its_own_thread_count():
    large = Target(id="t2", runtime="openvino-cpu", device="Large CPU")
    on_both = (timed("fp32", 10), timed("fp32", 1, threads=64, target=large))
    fp32 = changed(variant("fp32", 10), measurements=on_both)

    table = ranking(result(fp32, targets=(CPU, large)))

    assert table.setups[1] == "openvino-cpu on Large CPU, batch size 1, 64 threads"
    assert [(row.cells["Latency"].text, row.standing) for row in table.rows] == [
        ("10.0 ms", "recommended"),
        ("1.00 ms", "baseline"),
    ]


def test_all_that_was_not_timed_is_named_with_its_reason(shown):
    fixed = changed(variant("fixed", 5), measurements=(untimed("Its batch size is 8."),))
    crashed = (failed(name, "It crashed.") for name in ("int8", "int4"))
    run = result(fixed, *crashed, variant("fp32", 10), targets=(CPU, NO_GPU))

    assert ranking(run).missing == [
        ("fixed", "skipped", "Its batch size is 8."),
        ("int8, int4", "failed", "It crashed."),
        ("tensorrt", "skipped", "No worker has a GPU."),
    ]
    assert lines_of(run, "fixed")["Top-1"] == ["80.0%"]
    text = shown(run)
    assert [x for each in ranking(run).missing for x in each if x not in text] == []


def test_a_run_whose_baseline_failed_says_that_it_recommends_nothing(shown):
    text = shown(result(failed("fp32", "It crashed.")))

    assert ("No recommendation" in text, "It crashed." in text) == (True, True)


def test_every_reader_says_the_same(shown):
    run = changed(on_two_runtimes(), note="For the March release", judged="By its top class.")
    table, text = ranking(run), shown(run)

    figures = [x.text for row in table.rows for x in row.cells.values()]
    expected = [*table.setups, *table.headers, *figures, "likely passes", "rejected", run.note]
    expected += [run.judged, "95% intervals", "percentage points lost"]
    assert [each for each in expected if each not in text] == []


def test_no_finding_is_said_twice(shown):
    def finding(target, message):
        return Finding(code="overhead-bound", target=target, message=message, remedy="Batch them.")

    run = on_two_runtimes()
    found = (finding("t1", "Too small."), finding("t2", "Too small."), finding("t2", "Tiny."))
    text = shown(changed(run, variants=[changed(x, findings=found) for x in run.variants]))

    assert [text.count(each) for each in ("Too small.", "Tiny.", "Batch them.")] == [1, 1, 1]


def test_findings_that_differ_only_in_their_runtime_are_said_once(shown):
    run = on_two_runtimes()
    found = tuple(
        Finding(code="no-sparse-kernels", target=x.id, message=f"{x.runtime} has none.", remedy="")
        for x in run.targets
    )
    text = shown(changed(run, variants=[changed(x, findings=found) for x in run.variants]))

    assert (text.count("has none."), text.count("The runtime has none.")) == (1, 1)


def test_a_terminal_of_80_columns_breaks_no_figure_and_no_word(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "unknown")
    run = changed(on_two_runtimes(), notes=("calibration " * 20,))

    print_result(run)

    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert sum(line.count("calibration") for line in lines) == 20
    first = next(line for line in lines if line.startswith("sparse-magnitude"))
    assert " ".join(first.split()) == "sparse-magnitude 2.00 ms 5.00× faster 3.0% 77.0 400 of 500"
