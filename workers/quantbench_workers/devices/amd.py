"""AMD's GPUs, through the amdsmi library that comes with ROCm."""

import math
from contextlib import redirect_stdout, suppress
from functools import cache
from typing import Any

from quantbench.errors import Unsupported
from quantbench_workers.devices.card import Card, Gauges, Vendor

_MEBIBYTE = 2**20
_THROTTLES = {
    "active_ppt_pwr": "power cap",
    "active_prochot_thrm": "temperature",
    "active_socket_thrm": "temperature",
    "active_hbm_thrm": "temperature",
    "active_vr_thrm": "temperature",
}


@cache
def _started() -> Any:
    with redirect_stdout(None):  # without ROCm it prints, which would spoil --json
        import amdsmi

    amdsmi.amdsmi_init()
    return amdsmi


def _cards() -> list[Card]:
    try:
        smi = _started()
        handles = sorted(smi.amdsmi_get_processor_handles(), key=_place_in_rocm)
        return [_card(smi, handle) for handle in handles]
    except Exception as error:  # without ROCm, even importing it raises KeyError
        raise Unsupported(
            f"There is no AMD GPU here, or amdsmi cannot reach it ({error}).",
            "Install ROCm, and the bindings that come with it: pip install /opt/rocm/share/amd_smi",
        ) from error


def _place_in_rocm(handle: Any) -> float:
    """Numbers in the variables that hide cards go by this order, which is not always amdsmi's."""
    place = _started().amdsmi_get_gpu_enumeration_info(handle)["hip_id"]
    return place if isinstance(place, int) else math.inf


def _card(smi: Any, handle: Any) -> Card:
    return Card(
        kind="rocm",
        uuid=smi.amdsmi_get_gpu_device_uuid(handle),
        pin=smi.amdsmi_get_gpu_enumeration_info(handle)["hip_uuid"],  # ROCm knows it by another
        model=smi.amdsmi_get_gpu_asic_info(handle)["market_name"],
        driver=smi.amdsmi_get_gpu_driver_info(handle)["driver_version"],
        memory_bytes=smi.amdsmi_get_gpu_vram_usage(handle)["vram_total"] * _MEBIBYTE,
    )


def _gauges(card: Card) -> Gauges:
    smi, gauges = _started(), Gauges()
    handles = smi.amdsmi_get_processor_handles()
    handle = next(each for each in handles if smi.amdsmi_get_gpu_device_uuid(each) == card.uuid)
    # Cards differ in what they refuse to tell, and in what they give as "N/A".
    with suppress(smi.AmdSmiException):
        clock = smi.amdsmi_get_clock_info(handle, smi.AmdSmiClkType.GFX)["clk"]
        gauges = gauges._replace(clock_mhz=clock if isinstance(clock, int) else None)
    with suppress(smi.AmdSmiException):
        status = smi.amdsmi_get_violation_status(handle)
        reasons = (why for key, why in _THROTTLES.items() if status.get(key) in (True, 1))
        gauges = gauges._replace(throttled=tuple(dict.fromkeys(reasons)))
    with suppress(smi.AmdSmiException):
        gauges = gauges._replace(processes=len(smi.amdsmi_get_gpu_process_list(handle)))
    with suppress(smi.AmdSmiException):
        used = smi.amdsmi_get_gpu_vram_usage(handle)["vram_used"]
        gauges = gauges._replace(memory_used_bytes=used * _MEBIBYTE)
    return gauges


AMD = Vendor(
    "ROCR_VISIBLE_DEVICES", _cards, _gauges, ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
)
