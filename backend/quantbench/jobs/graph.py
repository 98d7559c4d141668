"""A run planned into jobs: build each variant, measure each target, conclude.

`quantbench run` walks this graph in one process; the service keeps it in the database.
"""

from collections.abc import Collection, Iterable
from typing import Annotated, Literal

from pydantic import Field

from quantbench.evidence import Built, Measured
from quantbench.record import Record
from quantbench.result import Result
from quantbench.spec import Spec, Variant
from quantbench.targets import device_kinds


class Job(Record):
    kind: Literal["build", "measure", "conclude"]
    subject: str = ""  # the variant to build, or the label of the target to measure on
    after: tuple[str, ...] = ()  # keys of jobs that must have ended, however they ended
    # What a worker must offer to get it. A build that no worker is known for goes to any.
    need: str | None = None

    @property
    def key(self) -> str:
        """Names the job within its run."""
        return f"{self.kind}:{self.subject}"

    @property
    def title(self) -> str:
        verb = {"build": "Build", "measure": "Measure on", "conclude": "Conclude"}[self.kind]
        return f"{verb} {self.subject}".strip()


class Progress(Record):
    stage: str
    done: int = 0
    total: int | None = None
    seconds_left: float | None = None
    losses: tuple[float, ...] = ()  # of the training that is under way, oldest first


class Concluded(Record):
    kind: Literal["concluded"] = "concluded"
    result: Result


class Outcome(Record):
    """How a job ended: with an output, or with the reason why there is none."""

    output: Annotated[Built | Measured | Concluded, Field(discriminator="kind")] | None = None
    failure: str | None = None
    crashed: bool = False  # its own process died, which another try may not
    adds: tuple[Job, ...] = ()  # further jobs for the same run


def plan(spec: Spec, *, with_builds: bool = True) -> list[Job]:
    accelerator = next((each for each in spec.runtimes if device_kinds(each) != ("cpu",)), None)
    builds = [
        Job(kind="build", subject=variant.name, need=_need_to_build(variant) or accelerator)
        for variant in spec.variants
        if variant.steps and with_builds
    ]
    built = tuple(job.key for job in builds)
    measures = [
        Job(kind="measure", subject=target.label, after=built, need=target.need)
        for target in spec.targets
    ]
    return [*builds, *measures, Job(kind="conclude")]


def _need_to_build(variant: Variant) -> str | None:
    """A runtime on the device that the recipe insists on, which proves that its libraries work."""
    for config in (step.config for step in variant.steps):
        trained_on = getattr(config, "training_device", "").partition(":")[0]
        if trained_on in ("cuda", "hpu"):
            return f"torch-{trained_on}"
    devices = (step.config.device for step in variant.steps)
    return next((f"onnxruntime-{each}" for each in devices if each in ("cuda", "migraphx")), None)


def ready(jobs: Iterable[Job], ended: Collection[str]) -> list[Job]:
    """Pick the unended jobs that may start. Conclude waits for all others, added ones too."""
    remaining = [job for job in jobs if job.key not in ended]
    work = [job for job in remaining if job.kind != "conclude"]
    return [job for job in work or remaining if all(key in ended for key in job.after)]
