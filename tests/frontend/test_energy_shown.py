"""Energy is shown wherever a result is, and only if it has any."""

import csv
import io

import pytest

from quantbench.schema.result import Energy
from quantbench_cli.terminal import print_result
from quantbench_frontend.exports.report import render_report
from quantbench_frontend.exports.spreadsheet import as_csv
from quantbench_frontend.exports.summary import markdown_summary
from tests.frontend.results import changed, result, variant, within

ENERGY = Energy(joules=within(0.0421, 0.002, 0.003), watts=70, source="nvml")
WITHOUT = result(variant("fp32", 10), variant("int8", 5))
_INT8 = WITHOUT.variants[1]
_METERED = tuple(changed(each, energy=ENERGY) for each in _INT8.measurements)
WITH = result(WITHOUT.variants[0], changed(_INT8, measurements=_METERED))


@pytest.mark.parametrize("where", ["terminal", "report", "summary"])
def test_it_has_a_column_with_its_interval(where, capsys):
    def shown(run):
        if where == "terminal":
            print_result(run)
            return capsys.readouterr().out
        return render_report(run) if where == "report" else markdown_summary(run, [])

    text = shown(WITH)
    assert [x for x in ("mJ/sample", "42.1", "40.1–45.1") if x not in text] == []
    assert "mJ/" not in shown(WITHOUT)


def test_an_interval_that_says_nothing_is_given_in_words():
    wide = changed(ENERGY, joules=within(0.0421, 0.04, 0.5))
    timed = tuple(changed(each, energy=wide) for each in _INT8.measurements)
    run = result(WITHOUT.variants[0], changed(_INT8, measurements=timed))

    assert "very noisy" in markdown_summary(run, [])


def test_the_csv_gives_joules_and_leaves_a_gap_where_there_are_none():
    rows = list(csv.DictReader(io.StringIO(as_csv(WITH))))

    assert [(x["joules"], x["watts"]) for x in rows[::2]] == [("", ""), ("0.0421", "70.0")]
    assert "joules" not in as_csv(WITHOUT)
