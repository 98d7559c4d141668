"""Send a run's files to a server, and follow the run there."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from quantbench.client import Client
from quantbench.hub import is_on_hub
from quantbench.jobs.graph import Progress
from quantbench.resources import ENDED, Run
from quantbench.spec import Spec, Variant
from quantbench.tags import Tags
from quantbench_cli.terminal import JobBars
from quantbench_workers.archives import Files, is_collection
from quantbench_workers.inspector import ChildInspector


def send_run(
    client: Client, spec: Spec, model: Path, data: Path | None, calibration: Path | None, tags: Tags
) -> int:
    """Upload everything that the run needs, start it, and give its id."""
    model_id = _upload_model(client, model)
    return client.start_run(
        model_id,
        data_id=upload_data(client, data) if data else None,
        calibration_id=upload_data(client, calibration) if calibration else None,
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
                for standing in run.tuning:
                    bars.show_tuning(standing)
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


def upload_data(client: Client, path: Path) -> int:
    """With its pictures, if it is a table that names some."""
    from quantbench_workers.data.check import pictures_listed_in
    from quantbench_workers.data.labelling import TABLE_SUFFIXES

    if not (pictures := pictures_listed_in(path)):
        return client.upload_dataset(path)
    # In an archive, the table of labels is known by its name.
    suffix = path.suffix if path.suffix.lower() in TABLE_SUFFIXES else ".csv"
    with _zipped({**pictures, f"labels{suffix}": path}, path.stem) as archive:
        return client.upload_dataset(archive)


def with_files_uploaded(client: Client, spec: Spec) -> Spec:
    variants = tuple(_with_file_uploaded(client, variant) for variant in spec.variants)
    return spec.model_copy(update={"variants": variants})


def _with_file_uploaded(client: Client, variant: Variant) -> Variant:
    if variant.file is None:
        return variant
    # Under a name of its own: as "model", it would pass for a new version of the model itself.
    name = f"{Path(variant.file).stem} ({variant.name})"
    return Variant(name=variant.name, model_id=_upload_model(client, Path(variant.file), name))


def _upload_model(client: Client, path: Path, name: str | None = None) -> int:
    if is_on_hub(path) or is_collection(path):
        return client.upload_model(path, name)
    with tempfile.TemporaryDirectory() as unpacked:
        # Only the model itself says which of the files beside it hold its weights.
        files = ChildInspector().model(path.absolute(), path.name, Path(unpacked)).files
        if len(files) == 1:
            return client.upload_model(path, name)
        with _zipped(files, path.stem) as archive:
            return client.upload_model(archive, name)


@contextmanager
def _zipped(files: Files, name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, f"{name}.zip")
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as output:
            for member, source in files.items():
                output.write(source, member)
        yield archive
