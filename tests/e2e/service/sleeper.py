"""The real worker, with jobs that only sleep and write a file. Some variants' names ask for more.

python -m tests.e2e.service.sleeper worker
"""

import os
import signal
import subprocess
import time

from quantbench.planning.dag import Concluded, Outcome
from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.evidence import Built, Measured


def content_of(model_digest: str, variant: str) -> bytes:
    return f"{model_digest} {variant}\n".encode() * 1000


def perform(job, request, outcomes, workspace, history=None) -> Outcome:
    match job.subject:
        case "crash":
            print("about to crash", flush=True)
            os.kill(os.getpid(), signal.SIGSEGV)
        case "hog":
            _held = b"x" * 400_000_000
            time.sleep(600)
        case "forever":
            subprocess.run(["sleep", "600"], start_new_session=True, check=False)
        case "nosy":
            print(dict(os.environ), flush=True)
    time.sleep(float(os.environ.get("SLEEPER_SECONDS", 0)))
    if job.kind == "measure":
        return Outcome(output=Measured())
    if job.kind == "conclude":
        from tests.frontend.results import typical

        return Outcome(output=Concluded(result=typical()))
    (model,) = request.model.manifest.files.values()
    (made := workspace.new_folder() / "made").write_bytes(content_of(model, job.subject))
    return Outcome(output=Built(draft=workspace.store.add_all("made", {"made": made}), steps=()))


def main() -> None:
    from quantbench_cli.main import main as quantbench
    from quantbench_workers import jobs
    from quantbench_workers.jobs import execute
    from quantbench_workers.process import fork_server
    from quantbench_workers.tasks import attempt, presence
    from tests.e2e.service import sleeper  # under the name by which a child imports it

    def without_a_child(job, request, outcomes, workspace, on_tick, _on_output, history):
        ends = time.monotonic() + float(os.environ["SLEEPER_ITSELF"])
        while (left := ends - time.monotonic()) > 0:
            on_tick()
            time.sleep(min(left, 0.2))
        return sleeper.perform(job, request, outcomes, workspace)

    presence.probe_runtimes = lambda _: {"onnxruntime-cpu": RuntimeReport(available=True)}
    jobs.warm_up = lambda: fork_server.start(preload=sleeper.__name__)  # they need no more
    execute._perform = sleeper.perform
    if "SLEEPER_ITSELF" in os.environ:
        attempt.execute = without_a_child
    quantbench()


if __name__ == "__main__":
    main()
