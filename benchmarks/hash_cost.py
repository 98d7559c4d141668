"""The time that a run spends hashing files, in all its processes, as a share of the whole run.

python -m benchmarks.hash_cost [LAYERS]

It builds int8 of a chain of convolutions: locally, again from the cache, and on an embedded server
with a download. Hashing to name a file counts, as does hashing to check one.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.common import print_table, quantbench
from benchmarks.harness.models import conv_chain
from benchmarks.harness.stacks import open_stack
from quantbench import Client
from quantbench.storage.hashes import digest_of

SAMPLES, CHANNELS, SIDE = 300, 512, 7  # a layer has 9.4 MB, so five weigh as much as ResNet-18

# Python runs it at the start of every process.
_SITECUSTOMIZE = """
import hashlib, os, time

def timed(file, name, file_digest=hashlib.file_digest):
    started = time.perf_counter()
    digest = file_digest(file, name)
    with open({log!r}, "a") as log:
        log.write(f"{{os.fstat(file.fileno()).st_size}} {{time.perf_counter() - started}}\\n")
    return digest

hashlib.file_digest = timed
"""


def measured(name: str, work: Callable[[], object], log: Path) -> list[str]:
    log.write_text("")
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    size, hashing = np.loadtxt(log, ndmin=2).sum(axis=0)
    return [
        name,
        f"{seconds:.1f}",
        f"{size / 1e6:.0f}",
        f"{hashing:.2f}",
        f"{hashing / seconds:.1%}",
    ]


def main(folder: Path, layers: str = "5") -> None:
    model, data, log = folder / "model.onnx", folder / "data.npz", folder / "hashed.txt"
    onnx.save(conv_chain(int(layers), CHANNELS, SIDE), model)
    shape = SAMPLES, CHANNELS, SIDE, SIDE
    np.savez(data, image=np.random.default_rng(0).random(shape, np.float32))
    print(*(f"{x.name}: {x.stat().st_size / 1e6:.0f} MB." for x in (model, data)), end="\n\n")
    (site := folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(log=str(log)))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.getenv("PYTHONPATH")]))

    spec, flags = {"variants": ["int8"]}, ("--data", data, "--out", folder / "out")
    local = partial(quantbench, "run", model, *flags, spec=spec, home=folder / "home")
    rows = [measured(name, local, log) for name in ("`run`", "`run` again, from the cache")]
    with (
        open_stack("embedded", folder, show_logs=False) as stack,
        Client(stack.start_server().url) as client,
    ):
        model_id, data_id = client.upload_model(model), client.upload_dataset(data)

        def served() -> None:
            client.wait(run := client.start_run(model_id, data_id=data_id, spec=spec))
            client.download(run, "variants/int8.onnx", saved := folder / "int8.onnx")
            started = time.perf_counter()
            digest_of(saved)  # the client did as much, in pieces, as the file arrived
            with log.open("a") as lines:
                print(saved.stat().st_size, time.perf_counter() - started, file=lines)

        rows.append(measured("On a server, with a download", served, log))
    print_table(["Run", "Time (s)", "Hashed (MB)", "Hashing (s)", "Share"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
