"""What people expect of any command line."""

import os
import pty
import re
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from benchmarks.harness.stacks import QUANTBENCH, is_alive, wait_for
from tests.frontend.results import typical
from tests.support import quantbench

COLOUR = re.compile(r"\x1b\[(\d+;)*[39][0-7]m")


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    env = {name: x for name, x in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    said = b""
    with subprocess.Popen([*QUANTBENCH, *arguments], stdout=theirs, env=env | variables):
        os.close(theirs)
        with suppress(OSError):  # how a terminal says that the other side is done
            while chunk := os.read(ours, 4096):
                said += chunk
    os.close(ours)
    return said.decode()


@pytest.mark.parametrize("last", ["result.json", "--help"])
def test_colour_is_for_terminals_that_want_it(last, tmp_path, monkeypatch):
    (tmp_path / "result.json").write_text(typical().model_dump_json())
    monkeypatch.chdir(tmp_path)
    for forcing in ("GITHUB_ACTIONS", "FORCE_COLOR"):
        monkeypatch.delenv(forcing, raising=False)

    assert COLOUR.search(on_a_terminal("show", last))
    assert not COLOUR.search(on_a_terminal("show", last, NO_COLOR="1"))
    assert "\x1b" not in quantbench("show", last).stdout


def test_bash_completes_a_command():
    typed = {"COMP_WORDS": "quantbench comp", "COMP_CWORD": "1"}
    env = os.environ | typed | {"_QUANTBENCH_COMPLETE": "complete_bash"}
    program = Path(sysconfig.get_path("scripts"), "quantbench")

    assert sorted(subprocess.check_output(program, env=env).split()) == [b"compare", b"compress"]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "quantbench_cli", "run", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert not re.findall(r"\| +(numpy|pydantic|httpx|sqlalchemy|plotly)$", imports, re.MULTILINE)


def test_ctrl_c_ends_every_process_and_leaves_no_half_result(workload, tmp_path):
    command = [*QUANTBENCH, "run", workload / "model.onnx", "--variants=fp32", "--out", tmp_path]
    # A shell's background job ignores the signal, and so would all that it starts.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed
    ) as running:
        next(line for line in running.stderr if "Timing" in line)
        family = running.children(recursive=True)
        os.killpg(running.pid, signal.SIGINT)
        rest = running.stderr.read()

    assert (running.returncode, "Traceback" in rest, list(tmp_path.iterdir())) == (130, False, [])
    assert family
    wait_for(lambda: not any(map(is_alive, family)), 10)
