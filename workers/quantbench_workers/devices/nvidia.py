"""NVIDIA's GPUs. They are listed and watched through NVML, which opens no CUDA context."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml

from quantbench.errors import Unsupported
from quantbench_workers.devices.card import Card, Gauges, Vendor

# Of the reasons that NVML gives for a lower clock, those that are no choice of the user's.
_THROTTLES = {
    pynvml.nvmlClocksEventReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksEventReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "temperature",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "temperature",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power brake",
}


def _cards() -> list[Card]:
    try:
        _start()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [_card(handle) for handle in handles]
    except pynvml.NVMLError as error:
        raise Unsupported(
            f"There is no NVIDIA GPU here, or its driver does not answer ({error}).",
            "Install the driver; a container also needs --gpus.",
        ) from error


@cache
def _start() -> None:
    pynvml.nvmlInit()  # for the life of the process, since gauges are read between turns


def _card(handle: Any) -> Card:
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    capability = _if_supported(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    return Card(
        kind="cuda",
        uuid=uuid,
        pin=uuid,
        model=pynvml.nvmlDeviceGetName(handle),
        driver=_if_supported(pynvml.nvmlSystemGetDriverVersion),
        memory_bytes=memory.total if memory else None,
        capability=(capability[0], capability[1]) if capability else None,
    )


def open_context() -> None:
    """Have this process make the context that every runtime uses on its first card.

    A failure is left for the runtime to explain.
    """
    with suppress(OSError):
        driver, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        driver.cuInit(0)
        driver.cuDeviceGet(ctypes.byref(device), 0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)


def microjoules(card: Card) -> int | None:
    """What it has drawn since the driver was loaded. Cards before Volta do not count that."""
    if (handle := _handle(card)) is None:
        return None
    millijoules = _if_supported(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    return None if millijoules is None else int(millijoules) * 1000


def _handle(card: Card) -> Any:
    _if_supported(_start)
    return _if_supported(pynvml.nvmlDeviceGetHandleByUUID, card.uuid)


def _gauges(card: Card) -> Gauges:
    if (handle := _handle(card)) is None:
        return Gauges()
    reasons = (
        _if_supported(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
        or _if_supported(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)  # older drivers
        or 0
    )
    processes = _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Gauges(
        clock_mhz=_if_supported(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        throttled=tuple(dict.fromkeys(why for bit, why in _THROTTLES.items() if reasons & bit)),
        processes=None if processes is None else len(processes),
        memory_used_bytes=memory.used if memory else None,
    )


def _if_supported(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


NVIDIA = Vendor("CUDA_VISIBLE_DEVICES", _cards, _gauges)
