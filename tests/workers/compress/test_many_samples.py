"""Training takes as many samples as it can, and tells when it had too few."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use
from quantbench.schema.result import Fit, StepReport
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.compress import affordable, time_budget
from quantbench_workers.compress.steps.finetune import session
from quantbench_workers.compress.steps.prune import in_sequence
from quantbench_workers.process import progress
from quantbench_workers.runtimes.torch.devices import Cuda, Device
from tests.backend.analysis.runs import MODEL, dataset, result_of, score, seen
from tests.builders import Net
from tests.workers.harness import compress

pytestmark = pytest.mark.usefixtures("one_thread")

ADMM = {"prune": {"method": "admm"}}
MAGNITUDE = {"prune": {"method": "magnitude"}}


def two_layers(width=16):
    net = Net()
    hidden = net.relu(net.linear(net.input("x", "batch", width), width, width, "first"))
    return net.model(net.linear(hidden, width, 16, "second"))


def rows(count, width=16):
    return {"x": np.random.default_rng(0).normal(size=(count, width)).astype(np.float32)}


@pytest.mark.parametrize(
    ("preset", "calibrated"), [("int8", 256), ("sparse-finetuned", 3000), ("int4-adaround", 3000)]
)
def test_a_third_of_one_data_set_trains_however_large_it_is(preset, calibrated):
    spec = parse_spec({"variants": [preset]})
    use = data_use(RunRequest(spec=spec, model=MODEL, data=dataset(samples=9000)))
    assert (use.calibrated, use.scored) == (calibrated, 9000 - calibrated)


@pytest.fixture
def patches_fitted(monkeypatch):
    """By admm, for each layer."""
    counts, by_admm = [], in_sequence.by_admm

    def counting(rows, area, drift, *more, **settings):
        counts.append(drift.moments.count)
        return by_admm(rows, area, drift, *more, **settings)

    monkeypatch.setattr(in_sequence, "by_admm", counting)
    return counts


def test_admm_fits_every_sample(monkeypatch, patches_fitted):
    monkeypatch.setattr(in_sequence, "_EFFORT", in_sequence.Effort(4608, 24, fewest_patches=500))
    compress(two_layers(), rows(2200), [ADMM])
    assert patches_fitted == [2200, 2200]


def test_each_block_is_trained_on_every_sample():
    recipe = [MAGNITUDE, {"adaquant": {"batch_size": 1}}]
    report = compress(two_layers(), rows(240), recipe).report

    assert {part.iterations for part in report.parts} == {216}
    assert (report.fit.learned_from, report.fit.unused, report.fit.set_aside) == (216, 0, 24)


@pytest.fixture
def small_disk(monkeypatch):
    """Half of it holds 50 samples of 64 bytes, eight times over."""
    disk = SimpleNamespace(free=2 * 50 * 8 * 64)
    monkeypatch.setattr(affordable, "ALWAYS_TAKEN", 20)
    monkeypatch.setattr(affordable.shutil, "disk_usage", lambda _: disk)
    return disk


def test_no_more_are_taken_than_the_disk_holds_even_on_resuming(
    small_disk, patches_fitted, monkeypatch, tmp_path
):
    def die(update):
        if update.stage == "Pruning second":
            raise KeyboardInterrupt

    monkeypatch.setattr(time_budget, "_SECONDS_BETWEEN_REPORTS", 0)
    with progress.listening(die), pytest.raises(KeyboardInterrupt):
        compress(two_layers(), rows(100), [ADMM], cache=tmp_path)
    small_disk.free = 2**40
    report = compress(two_layers(), rows(100), [ADMM], cache=tmp_path).report

    assert patches_fitted == [50, 50]
    assert report.notes == (
        "It took 50 of 100 samples. For more, free disk space in the data directory.",
    )


def test_a_large_disk_does_not_lead_a_job_past_its_scratch_space(small_disk, monkeypatch):
    monkeypatch.setenv("QUANTBENCH_JOB_SCRATCH_GB", str((small_disk.free + 1) / 1e9))
    small_disk.free = 2**40

    (note,) = compress(two_layers(), rows(100), [ADMM]).report.notes

    assert note == "It took 50 of 100 samples. For more, raise QUANTBENCH_JOB_SCRATCH_GB."


def test_no_more_are_read_than_there_is_time_for(small_disk):
    report = compress(two_layers(), rows(100), [MAGNITUDE, {"distill": {"seconds": 1e-6}}]).report

    assert report.notes[-1] == "It took 20 of 90 samples. For more, raise its seconds."
    assert (report.fit.learned_from, report.fit.unused) == (20, 70)


def test_few_samples_are_fitted_far_better_than_others_and_many_are_not():
    recipe = [ADMM, {"distill": {"iterations": 60, "batch_size": 32, "learning_rate": 3e-3}}]
    few, many = (compress(two_layers(64), rows(n, 64), recipe).report.fit for n in (40, 1000))

    assert few.learned_db > few.set_aside_db + 3
    assert many.learned_db < many.set_aside_db + 3
    assert many.set_aside_db > few.set_aside_db


@pytest.mark.parametrize(
    ("lost", "noise", "fit", "remedy"),
    [
        (60, 0.01, {}, "they need no labels"),
        (60, 0.01, {"unused": 500}, "500 of yours went unused"),
        (0, 0.01, {}, None),  # it keeps the limit
        (60, 0.01, {"learned_db": 21}, None),  # it fits its own samples no better
        (60, 0.1, {}, None),  # a later step loses far more
    ],
)
def test_the_finding_gives_both_figures_where_more_samples_would_help(lost, noise, fit, remedy):
    usual = {
        "learned_from": 225,
        "unused": 0,
        "set_aside": 25,
        "learned_db": 26,
        "set_aside_db": 20,
    }
    steps = {"sparse-int8": [StepReport(step="distill", fit=Fit(**usual | fit))]}
    result = result_of({"sparse-int8": seen(5, score=score(lost=lost, noise=noise))}, steps=steps)

    found = [x for x in result.variant("sparse-int8").findings if x.code == "short-of-samples"]

    assert len(found) == bool(remedy)
    for finding in found:
        assert "is 5%, against 10% on 25" in finding.message
        assert remedy in finding.remedy


def test_a_gpu_trains_without_tf32(monkeypatch):
    def as_on_a_gpu(name, options):
        Cuda(options)
        return Device(options)

    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(session, "open_device", as_on_a_gpu)

    compress(two_layers(), rows(20), [MAGNITUDE, {"distill": {"iterations": 1}}])

    assert not torch.backends.cudnn.allow_tf32
