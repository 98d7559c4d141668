"""What a second run does to the folder of the first."""

import hashlib

import pytest

from quantbench.schema.result import Finding
from quantbench_cli.local.out_folder import write_out
from quantbench_cli.local.remedies import remedy_files
from tests.frontend.results import typical


def run_into(out, variants, remedies=(), inputs=()):
    """`variants` has each file's text, by its name. Gives the texts in variants/ and remedies/."""
    findings = tuple(
        Finding(code="accuracy-loss", target="t1", message="", remedy="", spec={"seed": each})
        for each in remedies
    )
    files = {f"variants/{name}": text for name, text in variants.items()}
    digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    variant = typical().variants[0].model_copy(update={"findings": findings})
    result = typical().model_copy(update={"files": digests, "variants": (variant,)})
    files |= {"result.json": result.model_dump_json(), "report.html": str(variants)}
    write_out(out, {out / x: y for x, y in files.items()} | remedy_files(result, out), inputs)
    return {x.name: x.read_text() for x in out.glob("*/**/*") if x.is_file()}


def test_nothing_of_the_earlier_run_stays(tmp_path, capsys):
    run_into(tmp_path, {"fp32.onnx": "a", "int8.onnx": "b", "t2/int8.onnx": "c"}, remedies=[1, 2])

    assert run_into(tmp_path, {"fp32.onnx": "d"}) == {"fp32.onnx": "d"}
    assert {x.name for x in tmp_path.rglob("*")} == {
        "variants",
        "fp32.onnx",
        "result.json",
        "report.html",
    }
    assert capsys.readouterr().err == ""


def test_what_the_user_added_changed_or_gave_as_input_stays(tmp_path, capsys):
    run_into(tmp_path, dict.fromkeys(["fp32.onnx", "edited.onnx", "read.onnx"], "old"), [1, 2])
    own = ["variants/fp32.onnx", "variants/edited.onnx", "variants/own.onnx"]
    for name in [*own, "remedies/1-accuracy-loss.yaml"]:
        (tmp_path / name).write_text("mine")

    after = run_into(tmp_path, {"fp32.onnx": "new"}, inputs=[tmp_path / "variants/read.onnx"])

    mine = ["fp32.onnx.~1~", "edited.onnx", "own.onnx", "1-accuracy-loss.yaml"]
    assert after == {"fp32.onnx": "new", "read.onnx": "old", **dict.fromkeys(mine, "mine")}
    assert "edited.onnx is not of this run" in capsys.readouterr().err


def test_a_file_that_the_user_brought_from_there_outlasts_the_runs_that_list_it(tmp_path):
    (own := tmp_path / "variants/theirs.onnx").parent.mkdir()
    own.write_text("mine")
    for _ in range(2):
        run_into(tmp_path, {"fp32.onnx": "a", "theirs.onnx": "mine"}, inputs=[own])

    assert run_into(tmp_path, {}) == {"theirs.onnx": "mine"}
    assert {x.name for x in tmp_path.iterdir()} == {"variants", "result.json", "report.html"}


def test_another_programs_result_is_set_aside(tmp_path):
    (tmp_path / "result.json").write_text('{"loss": 0.1}')

    run_into(tmp_path, {})

    assert (tmp_path / "result.json.~1~").read_text() == '{"loss": 0.1}'


def test_a_failure_to_write_leaves_the_earlier_run_whole(tmp_path):
    run_into(tmp_path, {"int8.onnx": "old"})

    with pytest.raises(FileNotFoundError):
        write_out(tmp_path, {tmp_path / "result.json": "{}", tmp_path / "new": tmp_path / "absent"})

    assert (tmp_path / "variants/int8.onnx").read_text() == "old"
