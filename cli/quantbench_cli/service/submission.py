"""Send a run's files to a server, and follow the run there."""

from pathlib import Path

from quantbench.client.client import Client
from quantbench.protocol.progress import Progress
from quantbench.protocol.resources import ENDED, Run
from quantbench.schema.options.tags import Tags
from quantbench.schema.spec import Spec, Variant
from quantbench_cli.job_bars import JobBars


def send_run(
    client: Client, spec: Spec, model: Path, data: Path | None, calibration: Path | None, tags: Tags
) -> int:
    """Upload everything that the run needs, start it, and give its id."""
    model_id = client.upload_model(model)
    return client.start_run(
        model_id,
        data_id=client.upload_dataset(data, table=spec.table) if data else None,
        calibration_id=client.upload_dataset(calibration, table=spec.table)
        if calibration
        else None,
        spec=with_files_uploaded(client, spec),
        commit=tags.commit,
        labels=tags.labels,
    )


def follow_run(client: Client, run_id: int) -> Run:
    """Show a progress bar for each job until the run ends."""
    finished: set[int] = set()
    with JobBars() as bars:
        for run in client.watch(run_id):
            if any(job.kind == "tune" and job.status == "running" for job in run.jobs):
                for status in run.tuning:
                    bars.show_tuning(status)
            for job in run.jobs:
                if job.kind == "tune" and job.status != "failed":
                    continue  # there are many, and all of them together are shown above
                if job.status in ("queued", "running"):
                    awaited = job.waits_for or "a worker"
                    stage = f"waiting for {awaited}" if job.status == "queued" else "starting"
                    bars.update(job.title, job.progress or Progress(stage=stage))
                elif job.status in ENDED and job.id not in finished:
                    finished.add(job.id)
                    bars.finish(
                        job.title, "Cancelled." if job.status == "cancelled" else job.failure
                    )
    return run


def with_files_uploaded(client: Client, spec: Spec) -> Spec:
    variants = tuple(_with_file_uploaded(client, variant) for variant in spec.variants)
    return spec if variants == spec.variants else spec.model_copy(update={"variants": variants})


def _with_file_uploaded(client: Client, variant: Variant) -> Variant:
    if variant.file is None:
        return variant
    # Under a name of its own: as "model", it would pass for a new version of the model itself.
    name = f"{Path(variant.file).stem} ({variant.name})"
    model_id = client.upload_model(Path(variant.file), name)
    return variant.model_copy(update={"file": None, "model_id": model_id})
