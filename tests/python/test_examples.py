"""The examples, as a script with no guard and in a real kernel."""

import json
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from quantbench import Result
from quantbench.storage.hashes import digest_of
from tests.builders import QUICK_TIMING, run_model
from tests.e2e.commands.manual import ROOT, blocks

NOTEBOOK = ROOT / "examples/torch_module.ipynb"
BEFORE = f"""
import contextlib, logging, os, signal, sys, threading, time
import psutil
from quantbench.schema.spec import Spec, Timing

Spec.model_fields["timing"].default = Timing(**{QUICK_TIMING})
Spec.model_rebuild(force=True)

def state():
    handlers = [signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGALRM)]
    logs = logging.root.level, list(logging.root.handlers)
    return dict(os.environ), handlers, logs, torch.get_num_threads(), sys.stdout, sys.stderr

before, me = state(), psutil.Process()
"""
# As the stop button does, once a job has started a process of its own.
INTERRUPTED = """
def interrupt():
    while len(family := me.children(recursive=True)) < 4:
        time.sleep(0.05)
    started.extend(family)
    os.kill(me.pid, signal.SIGINT)

def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE

started = []
threading.Thread(target=interrupt, daemon=True).start()
quantbench.run(model, loader, variants="fp32", spec={"timing": {"seconds": 60, "precision": 0}})
"""
AFTERWARDS = """
from concurrent.futures import ThreadPoolExecutor

assert started and not me.children() and not any(map(is_alive, started))
assert not os.listdir(os.environ["QUANTBENCH_HOME"] + "/scratch")
data = next(iter(loader))
with ThreadPoolExecutor() as pool:
    pool.submit(exec, PAGE, globals()).result()
assert state() == before and model.training and not me.children()
"""


def test_the_script_goes_by_its_own_metric_and_saves_the_timed_file(workload, tmp_path):
    files = ROOT / "examples/own_metric.py", workload / "model.onnx", workload / "evaluation.npz"

    done = subprocess.run([sys.executable, *files], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    result = Result.load(tmp_path / "results")
    assert {each.quality[0].metric for each in result.variants} == {"custom:rare_recall"}
    assert result.recommendation.why in done.stdout
    assert "(0 of 80)" in done.stderr
    assert digest_of(tmp_path / "recommended.onnx") == result.files[result.recommended.file]


def test_the_notebook_is_stored_without_outputs_and_takes_five_lines():
    cells = {each.id: each for each in nbformat.read(NOTEBOOK, 4).cells}

    assert not any(each.get("outputs") or each.get("execution_count") for each in cells.values())
    assert len(cells["run"].source.splitlines()) <= 5


@pytest.mark.usefixtures("_without_our_variables")
def test_the_notebook_shows_its_result_and_goes_on_after_an_interrupt(tmp_path):
    notebook, new = nbformat.read(NOTEBOOK, 4), nbformat.v4.new_code_cell
    page = blocks(ROOT / "docs/python.md", "python")[0].replace(
        'out="results"', 'out="results", metric=lambda given, label: (given == label).mean() / 2'
    )
    notebook.cells.insert(2, new(BEFORE))
    notebook.cells += [
        new("assert not os.listdir() and result.path().is_file()"),
        interrupted := new(INTERRUPTED, metadata={"tags": ["raises-exception"]}),
        new(AFTERWARDS.replace("PAGE", repr(page))),
    ]

    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = next(each for each in notebook.cells if each.id == "run").outputs
    shown = [each.data for each in outputs if "data" in each]
    html = "".join(each.get("text/html", "") for each in shown)
    assert all(each in html for each in ("Build int8", "━", "<small>recommended</small>"))
    assert "<b>Accuracy against latency</b>" in html
    assert [x.name for x in outputs if "The report is" in x.get("text", "")] == ["stdout"]
    figures = [x["application/vnd.plotly.v1+json"] for x in shown if "text/html" not in x]
    assert {"fp32", "int8", "sparse"} <= {each.get("name") for each in figures[0]["data"]}
    assert len(json.dumps(outputs)) < 200_000
    assert interrupted.outputs[-1].ename == "KeyboardInterrupt"
    fp32 = Result.load(tmp_path / "results").variant("fp32").quality[0]
    assert fp32.metrics["custom:metric"] == pytest.approx(fp32.metrics["top1"] / 2)
    assert run_model(tmp_path / "model.int8.onnx", {"input": np.ones((3, 64), "f")})[0].shape == (
        3,
        10,
    )


@pytest.fixture
def _without_our_variables(monkeypatch):
    """Which this process has set, by importing the workers."""
    for name in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "OPENBLAS_THREAD_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)
