"""Child processes, the device lock and the cache."""

import re
import shutil
import subprocess
import sys
import threading
from importlib.resources import files

import psutil
import pytest

from benchmarks.harness.stacks import is_alive, wait_for
from quantbench.errors import BadData, Crashed
from quantbench_workers.cache import cache_key
from quantbench_workers.devices.lock import device_lock
from quantbench_workers.process import environment, fork_server, progress
from quantbench_workers.process.child import Child
from tests.workers import doubles


@pytest.fixture(params=["fresh", "forked"])
def start_method(request, monkeypatch):
    monkeypatch.setenv("QUANTBENCH_TOKEN", "secret")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr(fork_server, "_server", None)
    # pytest changes it between this and the test, which would rule out a fork.
    monkeypatch.setattr(
        environment, "_SECRET", re.compile(f"PYTEST_|{environment._SECRET.pattern}")
    )
    if request.param == "forked":
        fork_server.start(preload="tests.workers.doubles")
    with Child() as child:
        assert child.call(doubles.is_forked) == (request.param == "forked")


only_forked = pytest.mark.parametrize("start_method", ["forked"], indirect=True)


@only_forked
def test_a_timed_child_and_one_with_variables_of_its_own_are_not_forked(start_method):
    with Child(fresh=True) as timed, Child(env={"CUDA_VISIBLE_DEVICES": "1"}) as pinned:
        assert [each.call(doubles.is_forked) for each in (timed, pinned)] == [False, False]


@only_forked
def test_a_blocks_own_server_forks_the_untimed_children_that_have_its_variables(start_method):
    def server_of(**how):
        with Child(**how) as child:
            return child.call(doubles.is_forked) and psutil.Process(child._process.pid).parent()

    env, usual = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}, server_of()
    with fork_server.running("no_such_module", doubles.__name__, env=env):
        own = server_of(env=env)
        assert own not in (False, usual)
        assert (server_of(), server_of(env=env, fresh=True)) == (usual, False)
    assert (is_alive(own), server_of(env=env)) == (False, False)


@only_forked
def test_a_fork_keeps_nothing_of_its_parents_work_or_an_earlier_childs(start_method):
    with Child() as first:
        assert first.call(doubles.count_calls) == 1
        assert first.call(doubles.count_calls_in_a_child) == (1, True)
    with Child() as second:
        assert second.call(doubles.count_calls) == 1


@only_forked
def test_children_still_start_once_the_fork_server_is_dead(start_method):
    with Child() as child:
        child.wait_until_ready()
        server = psutil.Process(child._process.pid).parent()
        server.kill()
        with pytest.raises(Crashed):
            child.call(doubles.sleep)
    with Child() as child:
        assert child.call(doubles.add, 2, 3) == 5


def test_the_fork_server_loads_no_runtime():
    asked = "import sys, quantbench_workers.jobs.preload; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", asked], text=True).split())
    assert loaded & {"onnx", "onnxruntime", "openvino", "torch", "tvm", "tensorrt"} == {"onnx"}


def test_a_call_brings_back_its_value_its_progress_and_its_error(start_method):
    heard = []
    with Child() as child, progress.listening(heard.append):
        assert child.call(doubles.add, 2, 3) == 5
        with pytest.raises(BadData, match=r"No good\. Try again\."):
            child.call(doubles.refuse)
        with pytest.raises(Crashed, match="SIGSEGV"):
            child.call(doubles.crash)
    assert [(each.stage, each.done, each.total) for each in heard] == [("Adding", 1, 2)]


def test_a_child_has_no_secrets_and_sends_no_telemetry(start_method):
    with Child() as child:
        assert child.call(doubles.variable, "QUANTBENCH_TOKEN") is None
        assert child.call(doubles.variable, "ORT_DISABLE_TELEMETRY") == "1"


def test_abandoning_a_call_ends_the_grandchildren_too(start_method):
    family = []

    def give_up():
        if family:
            raise TimeoutError

    with Child(on_tick=give_up) as child:
        grandchild = psutil.Process(child.call(doubles.start_grandchild))
        family += [grandchild, grandchild.parent()]
        with pytest.raises(TimeoutError):
            child.call(doubles.sleep)
    wait_for(lambda: not any(map(is_alive, family)), seconds=10)


def test_builds_share_the_device_and_a_waiting_measurement_goes_before_new_ones(tmp_path):
    events = []

    def work(name, exclusive):
        waiting = progress.listening(lambda _: events.append(f"{name} waits"))
        with waiting, device_lock(tmp_path, exclusive=exclusive):
            events.append(f"{name} runs")

    with device_lock(tmp_path, exclusive=False):
        work("build", exclusive=False)
        threads = [
            threading.Thread(target=work, args=each) for each in [("timing", True), ("late", False)]
        ]
        for thread, name in zip(threads, ["timing", "late"], strict=True):
            thread.start()
            wait_for(lambda name=name: f"{name} waits" in events, seconds=10)
    for thread in threads:
        thread.join()

    assert [each for each in events if "runs" in each] == ["build runs", "timing runs", "late runs"]


@pytest.mark.parametrize("package", ["quantbench", "quantbench_workers"])
def test_the_cache_key_changes_with_the_source_of_either_package(package, tmp_path):
    copy = shutil.copytree(str(files(package)), tmp_path / package)

    def key():
        asked = "from quantbench_workers.cache import cache_key; print(cache_key())"
        return subprocess.check_output([sys.executable, "-c", asked], cwd=tmp_path, text=True)

    assert key().strip() == cache_key()
    with max(copy.rglob("*.py")).open("a") as source:
        source.write("# changed")
    assert key().strip() != cache_key()
