"""The few calls of CUDA's runtime that TensorRT needs around it."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart

from quantbench.errors import OutOfMemory, Unsupported
from quantbench_workers.arrays import Array


def version() -> str:
    _checked(cudart.cudaGetDeviceCount())
    major, minor = divmod(_checked(cudart.cudaRuntimeGetVersion()), 1000)
    return f"{major}.{minor // 10}"


class Stream:
    """Whatever it allocates is freed by `closing`, after the device has finished with it."""

    def __init__(self, closing: ExitStack) -> None:
        self._held = closing.enter_context(ExitStack())
        self._stream = self._hold(cudart.cudaStreamCreate(), cudart.cudaStreamDestroy)
        closing.callback(cudart.cudaStreamSynchronize, self._stream)
        self._start = self._hold(cudart.cudaEventCreate(), cudart.cudaEventDestroy)
        self._end = self._hold(cudart.cudaEventCreate(), cudart.cudaEventDestroy)

    @property
    def handle(self) -> int:
        return int(self._stream)

    def allocate(self, size: int) -> int:
        return int(self._hold(cudart.cudaMalloc(size), cudart.cudaFree))

    def allocate_pinned(self, size: int) -> Array:
        """Bytes in the host's memory that the device can copy directly, as trtexec's are."""
        address = int(self._hold(cudart.cudaMallocHost(size), cudart.cudaFreeHost))
        return np.frombuffer(memoryview((ctypes.c_byte * size).from_address(address)), np.uint8)

    def upload(self, address: int, array: Array) -> None:
        kind = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        _checked(
            cudart.cudaMemcpyAsync(address, array.ctypes.data, array.nbytes, kind, self._stream)
        )

    def download(self, array: Array, address: int) -> None:
        kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        _checked(
            cudart.cudaMemcpyAsync(array.ctypes.data, address, array.nbytes, kind, self._stream)
        )

    def synchronize(self) -> None:
        _checked(cudart.cudaStreamSynchronize(self._stream))

    def milliseconds_for(self, enqueue: Callable[[], object]) -> float:
        """By the device's own clock. The host's would time only the launch."""
        _checked(cudart.cudaEventRecord(self._start, self._stream))
        enqueue()
        _checked(cudart.cudaEventRecord(self._end, self._stream))
        _checked(cudart.cudaEventSynchronize(self._end))
        return float(_checked(cudart.cudaEventElapsedTime(self._start, self._end)))

    def captured(self, enqueue: Callable[[], bool]) -> Callable[[], None] | None:
        """What launches `enqueue`'s work as one graph, or None if it cannot be captured."""
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _checked(cudart.cudaStreamBeginCapture(self._stream, mode))
        try:
            was_enqueued = enqueue()
        finally:
            ended = cudart.cudaStreamEndCapture(self._stream)  # or the stream stays unusable
        if ended[0] != cudart.cudaError_t.cudaSuccess:
            cudart.cudaGetLastError()  # which clears it
            return None
        graph = self._hold(ended, cudart.cudaGraphDestroy)
        if not was_enqueued:
            return None
        ready = self._hold(cudart.cudaGraphInstantiate(graph, 0), cudart.cudaGraphExecDestroy)
        return lambda: _checked(cudart.cudaGraphLaunch(ready, self._stream))

    def _hold(self, result: tuple[Any, ...], release: Callable[[Any], object]) -> Any:
        resource = _checked(result)
        self._held.callback(release, resource)
        return resource


def _checked(result: tuple[Any, ...]) -> Any:
    """Each call gives its status, and then any value."""
    status, *values = result
    if status == cudart.cudaError_t.cudaErrorMemoryAllocation:
        raise OutOfMemory("The GPU's memory ran out.", "Use smaller sizes, or fewer variants.")
    if status != cudart.cudaError_t.cudaSuccess:
        raise Unsupported(f"CUDA failed with {status.name}.", "Check the driver's version.")
    return values[0] if values else None
