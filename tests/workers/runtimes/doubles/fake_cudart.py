"""Stands in for cuda.bindings.runtime. Like a GPU, it does nothing until it is waited for."""

import ctypes
import time
from enum import Enum

cudaError_t = Enum("cudaError_t", "cudaSuccess cudaErrorMemoryAllocation cudaErrorUnknown")
cudaMemcpyKind = Enum("cudaMemcpyKind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost")
cudaStreamCaptureMode = Enum("cudaStreamCaptureMode", "cudaStreamCaptureModeThreadLocal")

_OK = cudaError_t.cudaSuccess
_held = {}  # all that has been made and not yet destroyed, by handle
_calls = []
_room = [2**31]


class _Stream:
    def __init__(self):
        self.pending, self.captured = [], None

    def enqueue(self, work):
        (self.pending if self.captured is None else self.captured).append(work)

    def drain(self):
        while self.pending:
            self.pending.pop(0)()


def _made(thing, handle=None):
    _held[handle or id(thing)] = thing
    return _OK, handle or id(thing)


def _destroyed(handle):
    del _held[handle]
    return (_OK,)


def cudaGetDeviceCount():
    return _OK, 1


def cudaRuntimeGetVersion():
    return _OK, 13010


def cudaGetLastError():
    return (_OK,)


def cudaMalloc(size):
    if size > _room[0]:
        return cudaError_t.cudaErrorMemoryAllocation, None
    memory = ctypes.create_string_buffer(size)
    return _made(memory, ctypes.addressof(memory))


def cudaFree(devPtr):
    assert not any(x.pending for x in _held.values() if isinstance(x, _Stream)), "still in use"
    return _destroyed(devPtr)


def cudaMallocHost(size):
    memory = (ctypes.c_ubyte * size)()
    return _made(memory, ctypes.addressof(memory))


def cudaFreeHost(ptr):
    return cudaFree(ptr)


def cudaMemcpyAsync(dst, src, count, kind, stream):
    on_device, on_host = (dst, src) if kind is cudaMemcpyKind.cudaMemcpyHostToDevice else (src, dst)
    assert count <= len(_held[on_device])
    _calls.append("copy" if on_host in _held else "slow copy from pageable memory")
    _held[stream].enqueue(lambda: ctypes.memmove(dst, src, count))
    return (_OK,)


def cudaStreamCreate():
    return _made(_Stream())


def cudaStreamSynchronize(stream):
    _held[stream].drain()
    return (_OK,)


def cudaStreamDestroy(stream):
    return _destroyed(stream)


def cudaEventCreate():
    return _made({})


def cudaEventRecord(event, stream):
    _calls.append("record")
    _held[event].update(stream=stream, at=None)
    _held[stream].enqueue(lambda: _held[event].update(at=time.perf_counter()))
    return (_OK,)


def cudaEventSynchronize(event):
    _calls.append("wait")
    return cudaStreamSynchronize(_held[event]["stream"])


def cudaEventElapsedTime(start, end):
    _calls.append("read")
    if _held[end]["at"] is None:
        return cudaError_t.cudaErrorUnknown, None
    return _OK, (_held[end]["at"] - _held[start]["at"]) * 1e3


def cudaEventDestroy(event):
    return _destroyed(event)


def cudaStreamBeginCapture(stream, mode):
    _held[stream].captured = []
    return (_OK,)


def cudaStreamEndCapture(stream):
    graph, _held[stream].captured = _held[stream].captured, None
    return _made(graph)


def cudaGraphInstantiate(graph, flags):
    return _made(list(_held[graph]))


def cudaGraphLaunch(graphExec, stream):
    _calls.append("launch")
    for work in _held[graphExec]:
        _held[stream].enqueue(work)
    return (_OK,)


def cudaGraphDestroy(graph):
    return _destroyed(graph)


def cudaGraphExecDestroy(graphExec):
    return _destroyed(graphExec)
