"""What `auto` means in a step: the device that the worker is pinned to, if its library works."""

from functools import cache

from quantbench.steps import Device
from quantbench.targets import device_kinds
from quantbench_workers.devices import own_cards
from quantbench_workers.runtimes import Available, probe


def inference_device(asked: Device) -> Device:
    if asked != "auto":
        return asked
    return (
        "cuda"
        if _works("onnxruntime-cuda")
        else "migraphx"
        if _works("onnxruntime-migraphx")
        else "cpu"
    )


def training_device(asked: str) -> str:
    if asked != "auto":
        return asked
    return "cuda" if _works("torch-cuda") else "hpu" if _works("torch-hpu") else "cpu"


@cache
def _works(runtime: str) -> bool:
    is_ours = any(card.kind in device_kinds(runtime) for card in own_cards())
    return is_ours and isinstance(probe(runtime), Available)
