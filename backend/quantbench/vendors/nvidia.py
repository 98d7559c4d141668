"""What an NVIDIA GPU can do, by its compute capability."""

from pydantic import JsonValue

_INT8_INSTRUCTIONS = {(6, 1): "dp4a", (7, 2): "tensor cores"}
_NATIVE_FLOATS = {(7, 0): "fp16", (8, 0): "bf16"}
_SPARSE_TENSOR_CORES = (8, 0)


def abilities_of(capability: tuple[int, int]) -> dict[str, JsonValue]:
    """As keys of a target's environment."""
    return {
        "compute_capability": "{}.{}".format(*capability),
        "int8_instructions": [x for since, x in _INT8_INSTRUCTIONS.items() if capability >= since],
        "native_floats": [x for since, x in _NATIVE_FLOATS.items() if capability >= since],
        "sparse_kernels": capability >= _SPARSE_TENSOR_CORES,
    }
