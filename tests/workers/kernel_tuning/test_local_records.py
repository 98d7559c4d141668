"""The file in which tuning with no server keeps its trials."""

import pytest

from quantbench.schema.assets import Manifest
from quantbench.schema.kernel_tuning import ExtractedTasks, KernelTask, KernelTrial
from quantbench_cli.local.kernel_tuning import LocalTuning
from tests.damage import flipped

TASK = KernelTask(key="conv", name="conv", flops=1, untuned_ms=9, some_outputs=(), calls={"a": 1})
SURVEY = ExtractedTasks(
    machine="any", threads=1, subjects={"a": 1}, tasks=(TASK,), kernels=Manifest(entry="", files={})
)
TRIALS = tuple(
    KernelTrial(task="conv", key=key, sketch="s", decisions=((4, 8),), ms=2.5, trace="[[16]]")
    for key in "ab"
)


def read(home):
    return LocalTuning("tvm-cpu", None, SURVEY, home).history().earlier


@pytest.fixture
def file(tmp_path):
    LocalTuning("tvm-cpu", None, SURVEY, tmp_path)._store(TRIALS)
    [file] = tmp_path.glob("tuning/*")
    return file


def test_a_changed_byte_costs_its_trial_and_no_other(file, tmp_path):
    whole = file.read_bytes()
    assert read(tmp_path) == TRIALS

    for at in range(whole.rindex(b"\n") + 1, len(whole)):
        file.write_bytes(flipped(whole, at))
        assert read(tmp_path) == TRIALS[:1]


def test_lines_without_a_checksum_are_read_unless_their_trace_is_broken(file, tmp_path):
    broken = TRIALS[0].model_copy(update={"trace": "[[16]"})
    file.write_text("".join(f"\n{each.model_dump_json()}" for each in (broken, TRIALS[1])))

    assert read(tmp_path) == TRIALS[1:]
