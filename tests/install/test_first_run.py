"""`make run` in a fresh copy, on the newest Python that the light install resolves for."""

import itertools
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from benchmarks.harness.stacks import Program, wait_for
from tests.install.index import PYTHONS, ROOT, resolve_extras, users_environment
from tests.support import missing

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def newest_python():
    newest = PYTHONS[-1]
    with suppress(LookupError):
        for minor in itertools.count(int(newest.partition(".")[2]) + 1):
            resolve_extras(f"3.{minor}", "example", "-cconstraints.txt", "--only-binary=:all:")
            newest = f"3.{minor}"
    return newest


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    if not shutil.which("micromamba"):
        missing("micromamba")
    prefix = tmp_path_factory.mktemp("python") / "prefix"
    command = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge"]
    subprocess.run([*command, f"python={newest_python()}"], check=True)
    return prefix / "bin/python"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def server(clone, python):
    environment = users_environment() | {"QUANTBENCH_HOME": str(clone / "home")}
    command = ["make", "run", f"PYTHON={python}", "ARGS=--port=0"]
    with (clone / "log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=clone, env=environment, stdout=log, stderr=log, process_group=0
        )
    try:
        server = Program(process, clone / "log")
        server.url = server.wait_to_say(r"http://127\.0\.0\.1:\d+", seconds=600)
        yield server
    finally:
        started = psutil.Process(process.pid).children() if process.poll() is None else []
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()
        psutil.wait_procs(started, timeout=30)


def test_the_examples_comparison_appears(server):
    server.wait_to_say("The example is at")
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as browser:
        wait_for(lambda: browser.get("/api/v1/runs/1/result").is_success, seconds=240)
        result, page = browser.get("/api/v1/runs/1/result").json(), browser.get("/runs/1").text

    statuses = {variant["name"]: variant["status"] for variant in result["variants"]}
    assert statuses == {"fp32": "ok", "int8": "ok", "sparse": "ok"}
    assert result["variants"][0]["quality"][0]["value"] > 95
    assert all(name in page for name in statuses)


def test_it_installs_at_most_1200_megabytes(server, clone):
    files = (each for each in (clone / ".venv").rglob("*") if each.is_file())

    assert sum(each.stat().st_size for each in files) <= 1200e6


@pytest.mark.parametrize(
    ("flags", "extra"),
    [(["--runtimes=tvm-cpu"], "tvm"), (["--variants=int8-adaround"], "finetune")],
)
def test_work_that_needs_an_extra_says_how_to_add_it(server, clone, workload, flags, extra):
    out = clone / extra
    command = [clone / ".venv/bin/quantbench", "run", workload / "model.onnx", "--variants=fp32"]
    command += [*flags, "--data", workload / "evaluation.npz", "--out", out]

    done = subprocess.run(command, capture_output=True, text=True)

    said = " ".join((done.stdout + done.stderr).split())
    assert f"make install EXTRAS={extra}" in said
    assert f"pip install 'quantbench[{extra}]'" in said
