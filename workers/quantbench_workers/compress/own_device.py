"""What `auto` means in a step: the device that the worker is pinned to, if its library works."""

from functools import cache

from quantbench.schema.options.steps import Device
from quantbench.schema.options.targets import device_kinds
from quantbench_workers.devices.discovery import own_cards
from quantbench_workers.runtimes.registry import Available, probe


def inference_device(asked: Device) -> Device:
    if asked != "auto":
        return asked
    devices: tuple[Device, ...] = ("cuda", "migraphx")
    return next((each for each in devices if _works(f"onnxruntime-{each}")), "cpu")


def training_device(asked: str) -> str:
    if asked != "auto":
        # A worker with one card knows it as the first, whatever its number on the host.
        return asked.partition(":")[0] if len(own_cards()) == 1 else asked
    return "cuda" if _works("torch-cuda") else "hpu" if _works("torch-hpu") else "cpu"


@cache
def _works(runtime: str) -> bool:
    is_ours = any(card.kind in device_kinds(runtime) for card in own_cards())
    return is_ours and isinstance(probe(runtime), Available)
