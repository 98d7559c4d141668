"""Listing cards, pinning a process to them, and reading their gauges."""

import fcntl
import os
import sys
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import pynvml
import pytest
import torch

from quantbench.errors import BadInput, Unsupported
from quantbench.vendors.nvidia import abilities_of
from quantbench_cli.service import worker_pool
from quantbench_workers.compress import own_device
from quantbench_workers.devices import amd, discovery, nvidia
from quantbench_workers.devices.discovery import cards_of, every_card, gauges_of, own_cards, pin_to
from quantbench_workers.devices.energy import meter_for
from quantbench_workers.devices.lock import holding
from quantbench_workers.devices.monitor import CardMonitor
from quantbench_workers.kernel_tuning import slice as slices
from quantbench_workers.runtimes import accelerated
from quantbench_workers.runtimes.base import Available
from quantbench_workers.runtimes.registry import RUNTIMES, probe
from quantbench_workers.tasks.probe import _probe


@pytest.fixture
def nvml(monkeypatch, own_environment):
    """Each answer is held to the real function's signature."""

    def answer(**answers):
        for name, value in answers.items():
            kind = "side_effect" if isinstance(value, Exception) else "return_value"
            monkeypatch.setattr(pynvml, name, create_autospec(real[name], **{kind: value}))

    real = dict(vars(pynvml))
    answer(
        nvmlInit=None,
        nvmlDeviceGetCount=1,
        nvmlDeviceGetHandleByIndex=1,
        nvmlDeviceGetHandleByUUID=1,
        nvmlDeviceGetUUID="GPU-aaaa-1",
        nvmlDeviceGetName="Synthetic GPU",
        nvmlSystemGetDriverVersion="600.1",
        nvmlDeviceGetCudaComputeCapability=(7, 5),
        nvmlDeviceGetMemoryInfo=SimpleNamespace(total=1000, used=100),
        nvmlDeviceGetClockInfo=1500,
        nvmlDeviceGetCurrentClocksEventReasons=pynvml.nvmlClocksEventReasonGpuIdle,
        nvmlDeviceGetComputeRunningProcesses=[],
    )
    yield answer
    nvidia._start.cache_clear()


def test_a_watch_keeps_clocks_throttling_and_the_memory_that_a_variant_added(nvml, monkeypatch):
    monkeypatch.setattr("quantbench_workers.devices.monitor._SECONDS_BETWEEN_READINGS", 0)
    [card] = cards_of("cuda")
    watch = CardMonitor(card)
    watch.before_loading()
    watch.after_a_turn()
    assert (card.capability, watch.state(0).throttled) == ((7, 5), ())

    nvml(
        nvmlDeviceGetMemoryInfo=SimpleNamespace(used=350),
        nvmlDeviceGetClockInfo=900,
        nvmlDeviceGetCurrentClocksEventReasons=0x4 | 0x20 | 0x40,
        nvmlDeviceGetComputeRunningProcesses=pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED),
    )
    watch.after_warming_up()
    watch.after_a_turn()

    state = watch.state(gauges_of(card).processes)
    assert (state.lowest_clock_mhz, state.highest_clock_mhz, state.memory_bytes) == (900, 1500, 250)
    assert (state.throttled, state.other_processes) == (("power cap", "temperature"), None)


def test_nvml_gives_the_energy_of_all_of_a_targets_cards_if_they_count_it(nvml, two_gpus):
    nvml(nvmlDeviceGetTotalEnergyConsumption=5000)  # millijoules
    earlier = (meter := meter_for(two_gpus)).read()
    nvml(nvmlDeviceGetTotalEnergyConsumption=6500)
    assert meter.joules_between(earlier, meter.read()) == 3
    assert meter.joules_between(meter.read(), earlier) is None  # as if the driver was reloaded

    nvml(nvmlDeviceGetTotalEnergyConsumption=pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED))
    assert meter_for(two_gpus) is None


def test_a_card_takes_only_as_many_tuners_as_its_free_memory_holds(nvml, two_gpus, monkeypatch):
    monkeypatch.setattr(slices, "usable_cores", lambda: 64)
    monkeypatch.setattr(slices, "usable_memory_bytes", lambda: 10**12)
    nvml(nvmlDeviceGetMemoryInfo=SimpleNamespace(used=two_gpus[0].memory_bytes - 20 * 10**9))

    assert (slices._room_for_tuners([]), slices._room_for_tuners(two_gpus[:1])) == (64, 20)


@pytest.mark.parametrize("runtime", ["onnxruntime-cuda", "tensorrt", "torch-cuda", "tvm-cuda"])
@pytest.mark.parametrize(
    ("driver", "capability", "remedy"),
    [
        ("570.86.15", (8, 0), "version 570.86.15, and CUDA 13 needs 580 or later. Upgrade"),
        ("580.65", (7, 0), "capability is 7.0, and CUDA 13 needs 7.5"),
        ("580.65", (7, 5), "Install it"),
    ],
)
def test_an_old_driver_or_card_is_not_told_to_install_what_is_installed(
    nvml, monkeypatch, runtime, driver, capability, remedy
):
    nvml(nvmlSystemGetDriverVersion=driver, nvmlDeviceGetCudaComputeCapability=capability)
    monkeypatch.setattr(accelerated, "find_spec", bool)
    monkeypatch.setattr(
        RUNTIMES[runtime], "start", Mock(side_effect=Unsupported("No.", "Install it."))
    )

    reason = probe(runtime).reason
    assert remedy in reason
    assert ("Install it" in reason) == (remedy == "Install it")


@pytest.mark.parametrize(("cuda", "runs"), [("12.6", True), ("13.0", False)])
def test_an_old_card_runs_a_build_for_cuda_12(nvml, monkeypatch, cuda, runs):
    nvml(nvmlSystemGetDriverVersion="550.54", nvmlDeviceGetCudaComputeCapability=(7, 0))
    monkeypatch.setattr(RUNTIMES["torch-cuda"], "start", lambda: {"torch": "2", "cuda": cuda})

    assert isinstance(probe("torch-cuda"), Available) == runs


@pytest.mark.parametrize(
    ("capability", "has_fp8"), [((8, 6), False), ((8, 9), True), ((12, 0), True)]
)
def test_cards_compute_in_fp8_from_ada_on(capability, has_fp8):
    assert ("fp8" in abilities_of(capability)["native_floats"]) == has_fp8


@pytest.mark.parametrize(
    ("visible", "seen"),
    [(None, "ab"), ("1", "b"), ("1,0", "ba"), ("GPU-bbbb-2", "b"), ("GPU-aa", "a"), ("7,1", "b")],
)
def test_only_the_visible_cards_are_listed(two_gpus, visible, seen):
    os.environ.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    assert "".join(card.uuid[4] for card in cards_of("cuda")) == seen


@pytest.mark.parametrize("visible", ["", "-1", "MIG-1234"])
def test_hidden_cards_are_explained(two_gpus, visible):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    with pytest.raises(Unsupported, match="CUDA_VISIBLE_DEVICES is"):
        cards_of("cuda")


@pytest.mark.parametrize("device", ["cuda:1", "CUDA:1", "GPU-bbbb-2"])
def test_a_process_is_pinned_by_uuid(two_gpus, device):
    assert own_cards() == []
    assert pin_to(device) == ("cuda:1", "cuda")
    assert (os.environ["CUDA_VISIBLE_DEVICES"], own_cards()) == ("GPU-bbbb-2", two_gpus[1:])


def test_a_worker_may_have_several_cards_but_none_that_is_absent(two_gpus):
    with pytest.raises(BadInput, match=r"no device 'cuda:2'.*cuda:0, cuda:1"):
        pin_to("cuda:0,cuda:2")
    assert pin_to("cuda:0, cuda:1") == ("cuda:0,cuda:1", "cuda")


def test_a_gaudi_is_pinned_by_its_module(gaudi, own_environment):
    assert pin_to("hpu:1") == ("hpu:1", "hpu")
    [card] = own_cards()
    assert (os.environ["HABANA_VISIBLE_MODULES"], card.uuid) == ("2", "uuid-b")
    assert card.memory_bytes == 96 * 2**30


@pytest.fixture
def amdsmi(monkeypatch, own_environment):
    """Three cards, which it lists in another order than ROCm's: that is a, b, c."""
    smi = SimpleNamespace(
        AmdSmiException=LookupError,
        AmdSmiClkType=SimpleNamespace(GFX=0),
        amdsmi_get_processor_handles=lambda: ["c", "a", "b"],
        amdsmi_get_gpu_device_uuid=lambda x: f"1234-{x}",
        amdsmi_get_gpu_enumeration_info=lambda x: {
            "hip_id": "abc".index(x),
            "hip_uuid": f"GPU-{x}",
        },
        amdsmi_get_gpu_asic_info=lambda _: {"market_name": "Synthetic"},
        amdsmi_get_gpu_driver_info=lambda _: {"driver_version": "6.1"},
        amdsmi_get_gpu_vram_usage=lambda _: {"vram_total": 8, "vram_used": 2},
        amdsmi_get_clock_info=lambda *_: {"clk": "N/A"},
        amdsmi_get_violation_status=lambda _: {"active_ppt_pwr": True, "active_hbm_thrm": "N/A"},
        amdsmi_get_gpu_process_list=lambda _: [][0],
    )
    monkeypatch.setattr(amd, "_started", lambda: smi)


@pytest.mark.parametrize(
    ("variables", "seen"),
    [
        ({}, "abc"),
        ({"ROCR": "2"}, "c"),
        ({"HIP": "1"}, "b"),
        ({"CUDA": "2,0"}, "ca"),
        ({"ROCR": "1,2", "HIP": "1"}, "c"),
        ({"HIP": "0,1", "CUDA": "2"}, "ab"),
    ],
)
def test_amd_cards_are_counted_and_hidden_as_rocm_does(amdsmi, monkeypatch, variables, seen):
    os.environ.update({f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()})
    assert "".join(card.uuid[-1] for card in cards_of("rocm")) == seen

    pin_to(f"rocm:{len(seen) - 1}")

    monkeypatch.setattr(torch.version, "hip", "7.2")
    assert torch.cuda._parse_visible_devices() == [0]  # as ROCm's build of torch reads them
    assert [card.uuid[-1] for card in own_cards()] == [seen[-1]]


def test_an_amd_card_is_pinned_by_the_name_that_rocm_knows(amdsmi):
    assert pin_to("1234-a") == ("rocm:0", "rocm")
    assert os.environ["ROCR_VISIBLE_DEVICES"] == "GPU-a"
    assert gauges_of(*own_cards()) == discovery.Gauges(None, ("power cap",), None, 2 * 2**20)
    assert "requirements/migraphx.txt" in probe("onnxruntime-migraphx").reason


def test_a_crew_has_one_worker_on_each_card(two_gpus, monkeypatch, tmp_path):
    started = []
    monkeypatch.setattr(worker_pool, "_keep_one_worker", lambda device, *_: started.append(device))
    for size in (0, 1):
        with worker_pool.worker_pool(size, tmp_path):
            pass
    assert sorted(started) == sorted(["cpu", *(card.uuid for card in every_card().values())])
    assert len(started) >= 3


def test_a_worker_offers_only_its_own_devices_runtimes(tensorrt):
    assert _probe("tensorrt", "cuda").available
    assert _probe("tensorrt", "cpu").reason == "It needs a worker with --device cuda:0."
    assert _probe("torch-cpu", "cuda").reason == "It needs a worker with --device cpu."


def test_steps_use_the_workers_device_if_its_library_works(two_gpus, monkeypatch):
    monkeypatch.setattr(own_device, "_works", own_device._works.__wrapped__)
    monkeypatch.setattr(RUNTIMES["torch-cuda"], "start", lambda: {"torch": "2"})
    monkeypatch.setitem(sys.modules, "onnxruntime", onnxruntime_without_cuda())
    assert own_device.training_device("auto") == "cpu"

    pin_to("cuda:0")
    assert [own_device.training_device(each) for each in ("auto", "cuda:1", "cpu")] == [
        "cuda",
        "cuda",
        "cpu",
    ]
    assert own_device.inference_device("auto") == "cpu"


def onnxruntime_without_cuda():
    return SimpleNamespace(__spec__=object(), get_available_providers=list)


def test_timing_on_a_card_holds_that_card_and_leaves_the_host_and_other_cards(tmp_path):
    with holding(tmp_path, ["a"], to_time=True), holding(tmp_path, ["b"], to_time=True):
        locks = {x.stem: is_free(x) for x in tmp_path.glob("*.lock")}
    assert locks == {"quantbench-cpu": True, "quantbench-a": False, "quantbench-b": False}


def is_free(path):
    """For work that shares it."""
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
