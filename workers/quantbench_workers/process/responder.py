"""The child's end of `child.Child`: answer calls until the parent goes away."""

import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from quantbench.errors import OutOfMemory, QuantbenchError
from quantbench.storage.disks import full_disk, note_use
from quantbench_workers.process import progress
from quantbench_workers.process.child import Reply, adapter_for


class _Server:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._hosted: object = None

    def serve(self) -> None:
        imports, folders = pickle.loads(self._connection.recv_bytes())
        note_use(*folders)
        for module in imports:
            importlib.import_module(module)
        gc.freeze()  # so that collecting neither walks the libraries nor copies shared pages
        gc.enable()
        with progress.listening(lambda update: self._send(Reply(progress=update))):
            while True:
                request = self._connection.recv_bytes()
                try:
                    reply = self._answer(request)
                except Exception as error:
                    reply = _describe(full_disk(error) or error)
                self._send(reply)

    def _answer(self, request: bytes) -> Reply:
        mode, work = pickle.loads(request)
        if mode == "host":
            self._hosted = work()
            return Reply()
        subject = [self._hosted] if mode == "hosted" else []
        value = work.func(*subject, *work.args, **work.keywords)
        return Reply(value=adapter_for(work.func).dump_python(value, mode="json"))

    def _send(self, reply: Reply) -> None:
        self._connection.send_bytes(reply.model_dump_json().encode())


def _describe(error: Exception) -> Reply:
    if isinstance(error, QuantbenchError):
        trace = "\n".join(getattr(error, "__notes__", [])) or None
        return Reply(error=(error.code, error.cause, error.remedy), trace=trace)
    if isinstance(error, MemoryError):
        return _describe(OutOfMemory("Memory ran out.", "Free some, or use smaller batch sizes."))
    if isinstance(error, OSError):
        cause, remedy = f"{error}.", "Check the disk's free space and the folder's permissions."
    else:
        cause = f"Unexpected {type(error).__name__}: {error!s:.500}."
        remedy = "This is a fault in quantbench; please report it."
    return Reply(error=(QuantbenchError.code, cause, remedy), trace=traceback.format_exc())


def answer_calls(connection: int, lifeline: int, output: int) -> None:
    def wait_for_closed_pipe() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    for descriptor in (connection, lifeline, output):
        os.set_inheritable(descriptor, False)  # or a grandchild would hide this one's death
    threading.Thread(target=wait_for_closed_pipe, daemon=True).start()
    _Server(Connection(connection)).serve()
