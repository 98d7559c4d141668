"""A run planned into jobs: build each variant, tune if asked, measure each target, conclude.

`quantbench run` walks this graph in one process; the service keeps it in the database.
"""

from collections.abc import Collection, Iterable
from typing import Annotated, Literal, get_args

from pydantic import Field

from quantbench.record import Record
from quantbench.schema.evidence import Built, Measured
from quantbench.schema.kernel_tuning import Activity, Assignment, ExtractedTasks
from quantbench.schema.options.targets import device_kinds, need_of_machine
from quantbench.schema.result import Result
from quantbench.schema.spec import Spec, Variant

Kind = Literal["build", "survey", "tune", "measure", "conclude"]
KINDS = get_args(Kind)  # in the order in which they run


class Job(Record):
    kind: Kind
    subject: str = ""  # the variant to build, the runtime to tune, or the label of a target
    after: tuple[str, ...] = ()  # keys of jobs that must have ended, however they ended
    # What a worker must offer to get it. A build that no worker is known for goes to any.
    need: str | None = None
    number: int = 0  # of a slice of tuning, like `assignment`, which it gets as it starts
    assignment: Assignment | None = None

    @property
    def key(self) -> str:
        """Names the job within its run."""
        return f"{self.kind}:{self.subject}" + (f":{self.number}" if self.number else "")

    @property
    def title(self) -> str:
        return {
            "build": f"Build {self.subject}",
            "survey": f"Find the tasks for {self.subject}",
            "tune": f"Tune {self.subject}, slice {self.number}",
            "measure": f"Measure on {self.subject}",
            "conclude": "Conclude",
        }[self.kind]

    @property
    def tuned_runtime(self) -> str | None:
        """That whose tuning it does, or whose records it uses."""
        if self.kind == "tune":
            return self.subject
        surveys = (key.removeprefix("survey:") for key in self.after if key.startswith("survey:"))
        return next(surveys, None)

    def waits_for(self, other: "Job") -> bool:
        """Slices are added as tuning goes on, so `after` cannot list them."""
        if self.kind == "measure" and other.kind in ("survey", "tune"):
            return True  # any target, since measuring would hold the host while the budget runs
        return other.kind != "conclude" if self.kind == "conclude" else other.key in self.after


class Concluded(Record):
    kind: Literal["concluded"] = "concluded"
    result: Result


_Output = Annotated[
    Built | ExtractedTasks | Activity | Measured | Concluded, Field(discriminator="kind")
]


class Outcome(Record):
    """How a job ended: with an output, or with the reason why there is none."""

    output: _Output | None = None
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
    surveys = {
        target.runtime: Job(kind="survey", subject=target.runtime, after=built, need=target.need)
        for target in spec.targets
        if target.is_tuned
    }
    measures = [
        Job(
            kind="measure",
            subject=target.label,
            after=(*built, surveys[target.runtime].key) if target.is_tuned else built,
            need=target.need,
        )
        for target in spec.targets
    ]
    return [*builds, *surveys.values(), *measures, Job(kind="conclude")]


def tuning_slice(runtime: str, survey: ExtractedTasks, number: int) -> Job:
    return Job(
        kind="tune",
        subject=runtime,
        after=(Job(kind="survey", subject=runtime).key,),
        need=need_of_machine(runtime, survey.machine),
        number=number,
    )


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
    return [
        job
        for job in remaining
        if all(key in ended for key in job.after) and not any(map(job.waits_for, remaining))
    ]
