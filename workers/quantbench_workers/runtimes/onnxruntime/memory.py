"""Tensors in a device's memory."""

from typing import Any, NamedTuple

from quantbench_workers.arrays import Array


class Memory(NamedTuple):
    """A device, in onnxruntime's words."""

    device_type: str
    vendor_id: int = -1

    def holding(self, array: Array) -> Any:
        import onnxruntime

        array = array.copy(order="C")  # on a CPU it would be shared, and later overwritten
        return onnxruntime.OrtValue.ortvalue_from_numpy(array, self.device_type, 0, self.vendor_id)
