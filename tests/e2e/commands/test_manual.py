"""The manual does what it says."""

import re
import shlex
import shutil

import httpx
import pytest
import typer
import yaml

from benchmarks.harness.stacks import open_stack
from quantbench import Client, Result
from quantbench.analysis.findings.registry import KINDS
from quantbench.schema.spec_reader import read_spec
from quantbench_cli.main import app
from tests.backend.bundle.bundles import stored
from tests.e2e.commands.manual import (
    HASTY,
    PAGES,
    ROOT,
    USUAL_SERVER,
    blocks,
    follow,
    lines_of,
    script_of,
)
from tests.frontend.results import typical

DOCS = ROOT / "docs"
# What the terminal must say at the end of each. test_tune.py follows the guide to TVM.
ANSWERS = {
    "README.md": "no-sparse-kernels",
    "docs/reference.md": "onnxruntime-cpu",
    "docs/guides/int8.md": "(int8-not-executed)\n  int8 on onnxruntime-cpu (optimization: none)",
    "docs/guides/sparsity.md": "no-sparse-kernels",
    "docs/guides/quark.md": "output error after each step: quantize",
    "docs/guides/gaudi.md": "HPU graphs need lazy mode",
}
ELSEWHERE = {"docs/guides/tvm.md", "docs/guides/monitoring.md", "docs/api.md", "docs/service.md"}
ELSEWHERE |= {"docs/deploying.md"}


def named(page):
    return str(page.relative_to(ROOT))


def parse(line):
    """As the command line would, without running it. Gives the command."""
    command, words = typer.main.get_command(app), shlex.split(line, comments=True)[1:]
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context(command.name, words).args == []
    return command


def every_command(group):
    for each in group.commands.values():
        yield from every_command(each) if hasattr(each, "commands") else [each]


@pytest.fixture
def folder(workload, tmp_path):
    (folder := tmp_path / "demo").mkdir()
    shutil.copy(workload / "model.onnx", folder)
    shutil.copy(workload / "evaluation.npz", folder / "samples.npz")
    return folder


def test_every_page_with_commands_to_run_is_followed_by_a_test():
    assert {named(page) for page in PAGES if script_of(page)} == {*ANSWERS, *ELSEWHERE}


@pytest.mark.parametrize("page", ANSWERS)
def test_a_page_ends_in_its_answer(page, folder):
    assert ANSWERS[page] in follow(script_of(ROOT / page), folder).stdout


def test_the_page_on_deploying_writes_a_bundle(tmp_path):
    stored(tmp_path / "results", typical())

    done = follow(script_of(DOCS / "deploying.md"), tmp_path)

    assert "python bundle/predict.py" in done.stderr
    assert (tmp_path / "bundle/int8.onnx").read_bytes() == b"variants/int8.onnx"


def test_the_pages_about_a_server_work_on_a_new_one(folder, tmp_path, monkeypatch, capsys):
    with open_stack("embedded", tmp_path) as stack:
        url = stack.start(["serve", "--port=0"], {}, HASTY).wait_to_say(r"http://\S+(?= )")

        assert '"status":"succeeded"' in follow(script_of(DOCS / "api.md"), folder, url).stdout
        follow(script_of(DOCS / "guides/monitoring.md"), folder, url)
        assert httpx.get(f"{url}/api/v1/schedules/1", trust_env=False).json()["on_new_version"]
        with Client(url) as client:
            client.cancel(int(follow(script_of(DOCS / "service.md"), folder, url).stdout))

        monkeypatch.chdir(folder)
        [_, program], names = blocks(DOCS / "python.md", "python"), {}
        exec(program.replace(USUAL_SERVER, url), names)

    assert isinstance(names["result"], Result)
    assert (folder / "model.int8.onnx").stat().st_size == names["result"].variant("int8").size_bytes
    assert "Build int8: succeeded" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_its_commands_parse_its_specs_are_valid_and_its_links_lead_somewhere(page):
    commands, specs = lines_of(page), blocks(page, "yaml")
    for workflow in [each for each in specs if each.startswith("- name:")]:
        specs.remove(workflow)
        commands += [step["run"] for step in yaml.safe_load(workflow)]
    for command in filter(None, (re.search(r"\bquantbench [^&>]*", line) for line in commands)):
        parse(command[0])
    for spec in specs:
        read_spec(spec)
    for script in re.findall(r"benchmarks[/.](\w+)", "\n".join(commands)):
        assert list((ROOT / "benchmarks").glob(f"{script}.*"))

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings}


def test_each_command_has_an_example_of_itself_in_its_help():
    for command in every_command(typer.main.get_command(app)):
        assert parse(command.epilog.removeprefix("Example: ")).epilog == command.epilog


def test_each_finding_is_in_the_manual():
    listed = set(re.findall(r"^\| `([\w-]+)`", (DOCS / "findings.md").read_text(), re.MULTILINE))

    assert listed == KINDS.keys()
