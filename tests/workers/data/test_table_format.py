"""What is guessed of a table's form is said, and the spec can override it."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.errors import BadData, BadSpec
from quantbench.files.tables import open_grid
from quantbench.planning.request import RunRequest
from quantbench.planning.validation import check_request
from quantbench.schema.assets import Dataset, DataSummary, Manifest, Model
from quantbench.schema.options.preprocessing import TableFormat
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import parse_spec, read_spec
from quantbench_frontend.run_form import fields_of, offer_of, spec_of
from tests.workers.data.test_tables import CLEAN, FORMS, MODEL, VALUES, read
from tests.workers.reading import summary

FOUR = summary({"x": ("batch", 4)})


def cells_of(folder, content, **asked):
    (folder / "t").write_text(content)
    return [cells for _, cells in open_grid(folder / "t", "t", TableFormat(**asked)).rows()]


@pytest.mark.parametrize(
    ("content", "table"),
    [
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        (CLEAN.replace(",", "\x01"), {"delimiter": "\x01"}),
        (CLEAN.replace(",", "   "), {"delimiter": "space"}),
        (CLEAN.replace(",", "\t"), {"delimiter": "\\t"}),
        (CLEAN.encode("mac_roman"), {"encoding": "MacRoman"}),
        (CLEAN.encode("cp037"), {"encoding": "cp037"}),
        (CLEAN.encode("utf-8-sig"), {"encoding": "UTF8"}),
        (FORMS["json lines"].encode("utf-8-sig"), {"encoding": "utf-8", "header": 3}),
        ("text,label,target\n1,2,3\n" + CLEAN, {"header": 3}),
        (FORMS["xlsx"], {"header": 3, "delimiter": ";"}),
        (CLEAN.partition("\n")[2], {"header": "none", "label": "column 3"}),
        ("sep=,\n" + CLEAN.partition("\n")[2], {"header": False, "label": "column 3"}),
        (CLEAN.replace("width,height,label", "400,410,420"), {"header": 1, "label": 420}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_the_spec_overrides_each_guess(tmp_path, content, table):
    result = read(tmp_path, content, table=table)
    assert (result.values.tolist(), result.labels) == (VALUES, [1, 0])
    assert "table." not in result.notes


@given(
    st.lists(
        st.lists(st.text('ab1,;:"é', min_size=1), min_size=2, max_size=2), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t|: "),
    st.sampled_from(["utf-8", "utf-16-be", "cp850", "mac_roman"]),
)
def test_with_all_three_set_any_rows_come_back(tmp_path, rows, delimiter, encoding):
    with (tmp_path / "t").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    asked = TableFormat(delimiter=delimiter, encoding=encoding, header="none")
    assert [cells for _, cells in open_grid(tmp_path / "t", "t", asked).rows()] == rows


def test_with_no_delimiter_each_line_is_one_cell(tmp_path):
    assert cells_of(tmp_path, "a, b\nc, d\n", delimiter="none", header="none") == [
        ["a, b"],
        ["c, d"],
    ]


@pytest.mark.parametrize(
    ("content", "table", "message"),
    [
        (CLEAN.replace(",", ":"), {}, "table.delimiter"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "not utf-8 text.*table.encoding"),
        (CLEAN + "\n", {"encoding": "utf-32"}, "table.encoding"),
        (CLEAN.replace("positif", "positif\0"), {}, "Line 2 .* control character"),
        (CLEAN, {"header": 9}, "no header at line 9"),
        ("a,b,label\n1,2,0\n\uff13\uff14,5,1\n", {}, "line 3 has '\uff13\uff14'"),
        ("a,b,label\n1,2,0\n²,5,1\n", {}, "line 3 has '²'"),
        ("a,b,label\n1,5,2,0\n3,5,4,1\n", {}, "Line 2 .* 4 cells, but there are 3 columns"),
        ("// exported\n" + FORMS["json lines"], {}, "Line 1 .* not JSON"),
        ("# exported\n" + FORMS["json"], {}, "Line 1 .* not JSON"),
        ("Exported today\n" + FORMS["json lines"], {}, "Line 1 .* not JSON"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_error_names_the_line_or_the_override(tmp_path, content, table, message):
    with pytest.raises(BadData, match=message):
        read(tmp_path, content, table=table)


@pytest.mark.parametrize(
    ("form", "override"), [("windows", "table.encoding"), ("title", "table.header")]
)
def test_a_note_on_a_guess_names_the_override(tmp_path, form, override):
    assert override in read(tmp_path, FORMS[form]).notes


def test_a_first_row_that_counts_is_a_header_with_a_note_unless_the_spec_says_not(tmp_path):
    content = "0,1,2,3\n9,8,7,6\n"
    guessed, told = (read(tmp_path, content, FOUR, table=x) for x in ({}, {"header": "none"}))
    assert guessed.values.tolist() == [[9, 8, 7, 6]]
    assert "set table.header to none" in guessed.notes
    assert told.values.tolist() == [[0, 1, 2, 3], [9, 8, 7, 6]]
    assert len(read(tmp_path, "p,q,r,s\n" + content, FOUR).rows) == 2


@pytest.mark.parametrize("delimiter", ", \t")
@pytest.mark.parametrize("names", [("1", "2"), ("Mazda RX4", "Fiat 128")])
@pytest.mark.parametrize("label", ["label", "kind"])
def test_rs_header_lacks_a_name_for_the_row_names(tmp_path, delimiter, names, label):
    rows = [["width", "height", label], [names[0], *VALUES[0], 1], [names[1], *VALUES[1], 0]]
    content = "".join(delimiter.join(map(json.dumps, row)) + "\n" for row in rows)
    result = read(tmp_path, content, table={"label": label})
    assert (result.values.tolist(), result.labels) == (VALUES, [1, 0])
    assert "one cell short" in result.notes


def test_a_nameless_last_column_does_not_shift_the_others(tmp_path):
    result = read(tmp_path, "a,b,label,\n1,5,0,checked\n2,6,1,unsure\n")
    assert (result.values.tolist(), result.labels) == ([[1, 5], [2, 6]], [0, 1])


@pytest.mark.parametrize(
    ("content", "table", "labels"),
    [
        ("x,y,w,h\n1,2,3,4\n", {}, [None]),
        ("x,y,p,q\n1,2,3,4\n", {}, [None]),
        ("id,x,y,p,q,category\n9,1,2,3,4,1\n", {}, [1]),
        ("x,p,q,r,y\n1,2,3,4,1\n", {}, [1]),
        ("q,x,p,r,s\n2,1,3,4,5\n", {"features": "x, q, p, r"}, [None]),
    ],
)
def test_a_column_named_like_a_wide_input_is_one_of_its_features(tmp_path, content, table, labels):
    result = read(tmp_path, content, FOUR, table=table)
    assert (result.values.tolist(), result.labels) == ([[1, 2, 3, 4]], labels)


def test_backticks_within_a_cell_stay_and_those_around_the_table_go(tmp_path):
    text = "try:\n```sh\nls\n```\nthen go"
    assert cells_of(tmp_path, f'```csv\ntext,label\n"{text}",1\n```\n') == [[text, "1"]]


def test_half_an_emoji_is_replaced_in_cells_and_in_names(tmp_path):
    content = '{"a\\udc00": "cut \\ud83d", "b": "whole \\ud83d\\ude00"}\n'
    result = read(tmp_path, content, summary({"x": ("n", 2)}, dtype="str"))
    assert result.values.tolist() == [["cut \ufffd", "whole \U0001f600"]]
    assert "a\ufffd" in result.summary.model_dump_json()


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("classes: [no, yes]", r"classes\[0\] must be text.*in quotes"),
        ("classes: [a, null]", r"classes\[1\] must be text.*in quotes"),
        ("table: {label: 2024-01-02}", "table.label must be text.*in quotes"),
        ("table:\n  delimiter: |\n", "one character in quotes"),
        ("table: {delimiter: '::'}", "cannot separate cells"),
        ("table: {encoding: ansi}", "'ansi' is no encoding"),
        ("table: {encoding: zip}", "'zip' is no encoding"),
        ("table: {header: 0}", "counted from 1, or none"),
    ],
)
def test_a_wrong_setting_is_explained(typed, message):
    with pytest.raises(BadSpec, match=message):
        read_spec(typed)


def test_numbers_with_leading_zeros_are_not_octal():
    spec = read_spec("classes: [007, 010]\nseed: 010\ntable: {header: 2.0}")
    assert (spec.classes, spec.seed, spec.table.header) == (("007", "010"), 10, 2)


def test_settings_that_are_unset_are_not_sent_to_a_server_that_may_not_know_them():
    older = {"text", "features", "label", "decimal", "max_length"}
    assert Spec().model_dump(mode="json")["table"].keys() == older
    assert read_spec("table: {header: None}").model_dump()["table"].keys() == older | {"header"}


@pytest.mark.parametrize("table", [{"delimiter": "\t", "header": 2}, {"header": "none"}])
def test_the_form_keeps_them(table):
    spec = parse_spec({"table": table | {"encoding": "latin1"}})
    fields = fields_of(spec, offer_of([]))
    assert (spec_of(fields), fields["further"]) == (spec, "")


def request_for(data, **table):
    nothing = Manifest(entry="", files={})
    return RunRequest(
        spec=parse_spec({"table": table, "variants": ["fp32"]}),
        model=Model(name="net", manifest=nothing, summary=MODEL),
        data=Dataset(name="sizes", manifest=nothing, summary=data),
    )


def test_a_spec_may_repeat_how_a_table_was_read_but_not_contradict_it(tmp_path):
    data = read(tmp_path, FORMS["byte-order mark"]).summary
    check_request(request_for(data, delimiter="comma", encoding="utf8", header=1))
    with pytest.raises(BadData, match=r"with the header 1.*POST /datasets\?header=none"):
        check_request(request_for(data, header="none"))


def test_a_table_with_no_record_of_its_reading_runs_unless_the_spec_sets_that(tmp_path):
    stored = read(tmp_path, CLEAN).summary.model_dump(exclude={"table_reading", "label_arrays"})
    check_request(request_for(DataSummary.model_validate(stored)))
    with pytest.raises(BadData, match=r"no record of its delimiter.*Upload it again"):
        check_request(request_for(DataSummary.model_validate(stored), delimiter=","))
