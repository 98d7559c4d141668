"""A table gives the same samples however it was saved."""

import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyarrow import parquet

from quantbench.errors import BadData, BadSpec
from quantbench.files.tables import open_grid
from tests.workers.reading import Read, summary

MODEL = summary({"x": ("batch", 2)}, classes=("négatif", "positif"))
CLEAN = "width,height,label\n1.5,1200.25,positif\n-0.125,3,négatif\n"
VALUES = [[1.5, 1200.25], [-0.125, 3]]
RECORDS = [
    dict(zip(["width", "height", "label"], [*x, y], strict=True))
    for x, y in zip(VALUES, ["positif", "négatif"], strict=True)
]


def workbook():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Some notes"])
    sheet = book.create_sheet("samples")
    for row in (["Sizes, 2024"], [], list(RECORDS[0]), *(list(x.values()) for x in RECORDS)):
        sheet.append(row)
    book.save(saved)
    return saved.getvalue()


def as_parquet(records):
    saved = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(records), saved)
    return saved.getvalue()


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";")
    .replace(".", ",")
    .replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "stated separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "title": "Sizes of things,,\nBy us, for you, in spring\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "other case and spaces": CLEAN.upper().replace(",", " , "),
    "row numbers": ",width,height,label\n0,1.5,1200.25,1\n1,-0.125,3,0.0\n",
    "joined files": CLEAN.replace("-0.125", "width,height,label\n-0.125"),
    "one-word title": "Sentiment\n" + CLEAN,
    "pandas": ",0,1,label\n0,1.5,1200.25,1\n1,-0.125,3,-1\n",
    "remarks": CLEAN.replace("\n", ",checked\n"),
    "pasted from Markdown": "```jsonl\n" + "\n".join(map(json.dumps, RECORDS)) + "\n```\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json": json.dumps(RECORDS, indent=1),
    "parquet": as_parquet(RECORDS),
    "parquet with vectors": as_parquet(
        [{"x": x, "y": y} for x, y in zip(VALUES, [1, 0], strict=True)]
    ),
    "xlsx": workbook(),
}


def read(folder, content, model=MODEL, **spec):
    (folder / "upload").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Read(folder / "upload", model, **spec)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(tmp_path, form):
    result = read(tmp_path, FORMS[form])
    assert (result.values.tolist(), result.labels) == (VALUES, [1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b;label\n1,250;2;0\n", "'1,250' at line 2 can be read in two ways.*table.decimal"),
        ("a,b,label\n1,2,0\n3,4 kg,1\n", "'b' is not all numbers: line 3 has '4 kg'"),
        ("a,b,c,label\n1,2,3,0\n", "takes 2 features, and it has 3"),
        ("a,b,label\n1,2,0\n1,5,2,0\n3,4,1\n", "Line 3 .* has 4 cells"),
        ('a,b,label\n1,"2,0\n3,4,1\n', "Line 2 .* not closed"),
        ("a,A,label\n1,2,0\n", "2 columns named 'a'"),
        ("a,b,label\n1,2,positif\n1,2,neutre\n", "'neutre' is none of the model's classes"),
        ("a,b,label\n", "no rows"),
        ('{"a": 1}\n{"a": \n', "Line 2 .* not JSON"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(BadData, match=message):
        read(tmp_path, content)


def test_settings_settle_the_columns_and_the_decimal_mark(tmp_path):
    table = {"features": "B, a", "label": "Truth", "decimal": "comma"}
    result = read(tmp_path, "a;b;c;truth\n1,250;2;x;1\n", table=table)
    assert (result.values.tolist(), result.labels) == ([[2, 1.25]], [1])


def test_a_model_with_one_output_takes_its_labels_as_quantities(tmp_path):
    result = read(
        tmp_path, "a,b,target\n1,2,0.5\n3,,1\n5,6,7\n", summary({"x": ("n", 2)}, ("n", 1))
    )
    assert (result.labels, result.plan.task_spec.metric) == ([0.5, 7], "rmse")


def test_a_metric_that_needs_labels_is_refused_without_them(tmp_path):
    with pytest.raises(BadSpec, match="f1 needs labels"):
        read(tmp_path, "a,b\n1,2\n", metric="f1")


@pytest.mark.parametrize(
    ("output", "name", "task"),
    [
        (("n", 10), "output", "classes"),
        (("n", 384), "sentence_embedding", "embedding"),
        (("n", "tokens", 384), "last_hidden_state", "values"),
        (("n", "tokens", 9), "logits", "classes"),
        (("n", 84, 8400), "output0", "values"),
        (("n", 3, 64, 64), "output", "values"),
        (("n", 21, 64, 64), "out", "classes"),
    ],
)
def test_the_task_is_inferred_from_the_first_output(tmp_path, output, name, task):
    model = summary({"x": ("n", 2)}, output, name)
    assert read(tmp_path, "a,b\n1,2\n", model).plan.task_spec.task == task


def test_tab_separated_text_may_hold_stray_quotes(tmp_path):
    texts = ['"so it begins', "plain , with a comma", 'and ends"', '" twice " over']
    (tmp_path / "t").write_text("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert [cells[0] for _, cells in open_grid(tmp_path / "t", "t").rows()] == texts


def test_russian_text_from_windows_is_not_taken_for_western(tmp_path):
    text = "Этот фильм оказался гораздо лучше, чем я ожидал"
    (tmp_path / "t").write_text(f"text;label\n{text};1\n", "cp1251")
    assert next(open_grid(tmp_path / "t", "t").rows())[1][0] == text


@given(
    st.lists(st.text('ab ,;"\né', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_that_a_csv_writer_saves_comes_back(tmp_path, texts, delimiter, encoding, quoting):
    with (tmp_path / "t").open("w", encoding=encoding, newline="") as file:
        rows = [["Text", "Label"], *([text, 1] for text in texts)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert [cells for _, cells in open_grid(tmp_path / "t", "t").rows()] == [
        [x, "1"] for x in texts
    ]


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=2),
    st.sampled_from(["{:,.2f}", "{:.4e}", "{!r}"]),
)
def test_numbers_come_back_with_either_decimal_mark_or_are_called_ambiguous(tmp_path, values, form):
    cells = [form.format(value) for value in values]
    wanted = np.float32([[float(cell.replace(",", "")) for cell in cells]])
    for marks in (".,", ",."):
        content = "a;b\n" + ";".join(cells).translate(str.maketrans(".,", marks))
        try:
            assert_allclose(read(tmp_path, content).values, wanted)
        except BadData as error:
            assert "two ways" in error.cause  # noqa: PT017


def test_a_cell_that_looks_like_a_column_name_makes_no_header(tmp_path):
    result = read(
        tmp_path, "a,b,churn\n1,2,Y\n3,4,N\n", summary({"x": ("n", 2)}), table={"label": "churn"}
    )
    assert (result.values.tolist(), result.labels) == ([[1, 2], [3, 4]], [1, 0])


def test_y_between_x_and_z_is_a_feature(tmp_path):
    assert read(tmp_path, "x,y,z\n1,2,3\n", summary({"in": ("n", 3)})).values.tolist() == [
        [1, 2, 3]
    ]


@pytest.mark.parametrize(
    ("ends_in", "task_spec"),
    [("Sigmoid", ("top1", 0.5)), ("Gemm", ("top1", 0)), ("", ("rmse", None))],
)
def test_one_output_with_labels_of_0_and_1_is_cut_where_its_last_operator_says(
    tmp_path, ends_in, task_spec
):
    model = summary({"x": ("n", 2)}, ("n", 1), ends_in=ends_in)
    found = read(tmp_path, "a,b,label\n1,2,0\n3,4,1\n", model).plan.task_spec
    assert (found.metric, found.outputs[0].threshold) == task_spec


def test_a_string_input_gets_the_cells_as_they_are(tmp_path):
    model = summary({"x": ("n", 2)}, dtype="str")
    assert read(tmp_path, "a,b\nred,01\n", model).values.tolist() == [["red", "01"]]
