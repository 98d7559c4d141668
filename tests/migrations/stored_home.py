"""Store a small home with what its server said of it, for every later release to open.

python -m tests.migrations.stored_home tests/migrations/homes/REVISION.tar.xz
"""

import hashlib
import json
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np

from benchmarks.harness.stacks import open_stack, wait_for
from tests.builders import images, write_workload
from tests.e2e.service.calls import upload

USER, PASSWORD = "ada", "a stored password"


def answer(api: httpx.Client, path: str) -> object:
    response = api.get(path).raise_for_status()
    is_json = response.headers["content-type"] == "application/json"
    return response.json() if is_json else hashlib.sha256(response.content).hexdigest()


def _fill(api: httpx.Client, workload: Path) -> list[str]:
    """Give the paths that tell of it all."""
    model, data = workload / "model.onnx", workload / "few.npz"
    np.savez(data, image=images(12, seed=1), labels=np.arange(12) % 2)
    upload(api, "/models", model, name="réseau")
    ids = {
        "model_id": upload(api, "/models", model, name="réseau")["id"],
        "data_id": upload(api, "/datasets", data)["id"],
    }
    spec = {"timing": {"seconds": 0.2, "loads": 1}, "sweep": {"batch_sizes": [1]}}
    api.post("/runs", json=ids | {"spec": spec}).raise_for_status()
    wait_for(lambda: api.get("/runs/1").json()["status"] == "succeeded")
    api.post("/runs", json=ids).raise_for_status()
    api.post("/runs/2/cancel").raise_for_status()
    files = [f"/runs/1/{each['file']}" for each in api.get("/runs/1/result").json()["variants"]]
    return ["/models", "/datasets", "/runs", "/runs/1", "/runs/2", "/runs/1/result", *files]


def as_nobodys(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(to: str) -> None:
    with tempfile.TemporaryDirectory() as name, open_stack("embedded", Path(name)) as stack:
        home, workload = stack.settings.home, Path(name, "workload")
        server = stack.start_server()
        with httpx.Client(base_url=f"{server.url}/api/v1", timeout=60, trust_env=False) as api:
            answers = {path: answer(api, path) for path in _fill(api, write_workload(workload))}
        server.stop()
        stack.command("user", "add", USER, "--admin", typed=PASSWORD)
        (home / "answers.json").write_text(json.dumps(answers))
        with closing(sqlite3.connect(home / "quantbench.db")) as database:
            database.execute("VACUUM")
        with tarfile.open(to, "w:xz") as archive:
            for part in ("answers.json", "quantbench.db", "store"):
                archive.add(home / part, part, filter=as_nobodys)


if __name__ == "__main__":
    main(*sys.argv[1:])
