"""A real server, worker and webhook: eight steady runs, a quarter more work, and an upgrade.

python -m benchmarks.alerts_live FOLDER [OTHER_ONNXRUNTIME]

FOLDER keeps the home. OTHER_ONNXRUNTIME is one that `pip install --no-deps --target` has filled.
"""

import json
import sys
from pathlib import Path

import httpx

from benchmarks.harness.models import conv_chain
from benchmarks.harness.receivers import webhook_receiver
from benchmarks.harness.stacks import open_stack, wait_for


def chain(layers: int) -> bytes:
    return conv_chain(layers, channels=32, side=48).SerializeToString()


def main(folder: str, other_onnxruntime: str = "") -> None:
    def run() -> None:
        run_id = api.post("/schedules/1/trigger").json()["run_id"]
        # A run is in the history a moment before its confirming one has ended.
        wait_for(lambda: [x for x in listed("/schedules/1/history") if x["run_id"] == run_id], 600)
        wait_for(lambda: all(each["ended_at"] for each in listed("/runs")), 600)

    def listed(route: str) -> list[dict]:
        return api.get(route).json()["items"]

    Path(folder).mkdir()
    with open_stack("embedded", Path(folder), show_logs=False) as stack, webhook_receiver() as hook:
        worker, url = stack.start_worker(), stack.start_server("--workers=0").url
        api = httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False)
        api.post("/destinations", json={"address": hook.url}).raise_for_status()
        api.post("/models?name=chain", content=chain(8)).raise_for_status()
        spec = {"variants": ["int8"], "sweep": {"batch_sizes": [1]}, "timing": {"seconds": 3}}
        schedule = {"name": "nightly", "cron": "0 0 1 1 *", "model_name": "chain", "spec": spec}
        api.post("/schedules", json=schedule).raise_for_status()
        for _ in range(8):
            run()
        print(f"After 8 steady runs, and {len(listed('/runs')) - 8} to confirm:", listed("/alerts"))
        api.post("/models?name=chain", content=chain(10)).raise_for_status()
        run()
        print(json.loads(wait_for(lambda: hook.received)[0][1])["text"])
        if other_onnxruntime:
            worker.stop()
            stack.start_worker(PYTHONPATH=other_onnxruntime)
            run()
        print("Alerts:", [each["message"] for each in listed("/alerts")])
        print(
            "Marks:",
            {x["run_id"]: x["changes"] for x in listed("/schedules/1/history") if x["changes"]},
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
