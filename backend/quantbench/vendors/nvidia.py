"""What an NVIDIA GPU can do, by its compute capability."""

from pydantic import JsonValue

_INT8_INSTRUCTIONS = {(6, 1): "dp4a", (7, 2): "tensor cores"}
FP8_TENSOR_CORES = (8, 9)
_NATIVE_FLOATS = {(7, 0): "fp16", (8, 0): "bf16", FP8_TENSOR_CORES: "fp8"}
_SPARSE_TENSOR_CORES = (8, 0)
_CUDA_13_DRIVER, _CUDA_13_CAPABILITY = 580, (7, 5)  # the least of each
_USE_CUDA_12 = "install the runtime's build for CUDA 12"


def abilities_of(capability: tuple[int, int]) -> dict[str, JsonValue]:
    """As keys of a target's environment."""
    return {
        "compute_capability": "{}.{}".format(*capability),
        "int8_instructions": [x for since, x in _INT8_INSTRUCTIONS.items() if capability >= since],
        "native_floats": [x for since, x in _NATIVE_FLOATS.items() if capability >= since],
        "sparse_kernels": capability >= _SPARSE_TENSOR_CORES,
    }


def too_old_for_cuda_13(capability: tuple[int, int]) -> str | None:
    """In words, with what to do. The extras install that version."""
    if capability >= _CUDA_13_CAPABILITY:
        return None
    return (
        "The GPU's compute capability is {}.{}, and CUDA 13 needs {}.{} or more. "
        "Use a newer GPU, or {}.".format(*capability, *_CUDA_13_CAPABILITY, _USE_CUDA_12)
    )


def driver_too_old_for_cuda_13(version: str | None) -> str | None:
    major = (version or "").partition(".")[0]
    if not major.isdecimal() or int(major) >= _CUDA_13_DRIVER:
        return None
    return (
        f"NVIDIA's driver is version {version}, and CUDA 13 needs {_CUDA_13_DRIVER} or later. "
        f"Upgrade the driver, or {_USE_CUDA_12}."
    )
