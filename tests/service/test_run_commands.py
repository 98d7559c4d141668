"""list, show, compare, download and cancel, on a home that an earlier release stored."""

import hashlib
import json
import shlex

import httpx
import pytest
import typer

from quantbench_cli.main import EXAMPLES, app
from tests.service.test_stored_homes import HOMES, unpack


@pytest.mark.parametrize("line", EXAMPLES.values())
def test_each_example_in_the_help_is_a_command_that_parses(line):
    name, *arguments = shlex.split(line)
    command = typer.main.get_command(app).commands[name]

    assert command.make_context(name, arguments).args == []
    assert line in command.epilog


def test_a_run_is_found_read_compared_fetched_and_cancelled(embedded, tmp_path):
    stored = unpack(HOMES[0], embedded)["/runs/1/result"]
    url = embedded.start_server("--workers=0").url

    def command(*arguments, status=0):
        done = embedded.command(*arguments, "--url", url)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    with httpx.Client(base_url=url, trust_env=False) as web:
        web.post("/api/v1/runs", json={"model_id": 2}).raise_for_status()
        assert web.get("/runs/1/result.csv").text.startswith("\ufeffmodel,variant,")
        assert web.get("/runs/1/result.md").text.startswith("## quantbench: réseau")
        assert "2 to 8 different runs" in web.get("/compare?run=1&run=1").text
    command("cancel", 3)
    listed = command("list", "--status=cancelled", "--model=réseau").splitlines()
    assert [line.split("\t")[:2] for line in listed] == [["3", "cancelled"], ["2", "cancelled"]]
    assert json.loads(command("list", "--model=other", "--json")) == []

    shown = json.loads(command("show", 1, "--json"))
    assert shown["recommendation"]["why"] == stored["recommendation"]["why"]
    (tmp_path / "result.json").write_text(json.dumps(shown | {"commit": "abc1234"}))
    assert "abc1234" in command("compare", 1, tmp_path)

    command("download", 1, "--variant=INT8", "--out", tmp_path / "got")
    digest = hashlib.sha256((tmp_path / "got" / "int8.onnx").read_bytes()).hexdigest()
    assert digest == stored["files"]["variants/int8.onnx"]
    assert "int8" in command("download", 1, "--variant=int9", status=2)
