"""Where a fresh child starts, and the fork server too."""

import gc
import importlib
import socket
import sys
from contextlib import suppress

if __name__ == "__main__":
    gc.disable()  # until the imports are done, which it would only slow down
    from quantbench_workers.process import fork_server
    from quantbench_workers.process.responder import answer_calls

    if sys.argv[1] == "serve":
        for module in sys.argv[3:]:
            with suppress(Exception):  # the child that needs what is broken will say so
                importlib.import_module(module)
        fork_server.serve(socket.socket(fileno=int(sys.argv[2])), answer_calls)
    else:
        parent, *descriptors = map(int, sys.argv[1:])
        fork_server.die_with(parent)
        answer_calls(*descriptors)
