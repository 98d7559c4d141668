"""The real worker, with jobs that sleep, and pass small files through the cache and the store.

Some variants' names ask for more.

python -m tests.e2e.service.sleeper worker
"""

import hashlib
import os
import signal
import subprocess
import time

from quantbench.planning.dag import Concluded, Outcome
from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.evidence import Built, Measured


def content_of(model: bytes, variant: str) -> bytes:
    return model + _cached_part(variant)


def figure_of(content: bytes) -> str:
    """Stands for a measurement: any damage to what was read shows in it."""
    return hashlib.sha256(content).hexdigest()


def _cached_part(variant: str) -> bytes:
    return f"{variant}\n".encode() * 10_000


def _build(variant, request, workspace) -> Built:
    def write(folder):
        (folder / "part").write_bytes(_cached_part(variant))

    store, cache = workspace.store, workspace.cache
    part = cache.stored(cache.fill(figure_of(variant.encode()), write), "part")
    sources = (*request.model.manifest.files.values(), part.files["part"])
    (made := workspace.new_folder() / "made").write_bytes(
        b"".join(store.path(each).read_bytes() for each in sources)
    )
    return Built(draft=store.add_all("made", {"made": made}), steps=())


def _made(outcomes) -> dict[str, str]:
    """Each built variant's digest."""
    built = {key: x.output for key, x in outcomes.items() if isinstance(x.output, Built)}
    return {key.rpartition(":")[2]: each.draft.files["made"] for key, each in built.items()}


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
        read = {name: workspace.store.path(x).read_bytes() for name, x in _made(outcomes).items()}
        return Outcome(output=Measured(environment={x: figure_of(y) for x, y in read.items()}))
    if job.kind == "conclude":
        from tests.frontend.results import typical

        files = {f"variants/{name}": digest for name, digest in _made(outcomes).items()}
        return Outcome(output=Concluded(result=typical().model_copy(update={"files": files})))
    return Outcome(output=_build(job.subject, request, workspace))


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
