"""The service inside the test's own process, with no workers: tests play that part themselves."""

import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from queue import Empty

from sqlalchemy import update

from quantbench.protocol.resources import StoredModel
from quantbench.schema.assets import Inspected, ModelSummary, TensorInfo
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.db.tables import JobRow
from quantbench.server.installation import Installation
from quantbench.server.queue.leases import Lease
from quantbench.server.service import Service
from quantbench.server.uploads import Received

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_ROWS = (TensorInfo(name="x", dtype="float32", shape=("batch", 4)),)
_SUMMARY = ModelSummary(
    inputs=_ROWS, outputs=_ROWS, opset=21, operators={}, parameters=0, size_bytes=0
)


class TrustingInspector:
    """Takes any file for a model, and so spares each test a child process."""

    def model(self, path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]:
        return Inspected[ModelSummary](entry=filename, files={filename: path}, summary=_SUMMARY)


class Bench:
    def __init__(self, installation: Installation, folder: Path) -> None:
        self.installation = installation
        self.leases = installation.leases
        self.service = Service(installation, TrustingInspector(), folder)
        self._folder = folder

    def add_model(self, name: str = "net", owner: str | None = None) -> StoredModel:
        path = self._folder / uuid.uuid4().hex
        self.last_upload = path.name.encode()
        path.write_bytes(self.last_upload)
        return self.service.uploads.add_model(Received(path, name, "net.onnx", owner=owner))

    def start_run(self, *variants: str, **options) -> int:
        """Any name will do for a variant."""
        named = [{"name": name, "steps": [{"quantize": {}}]} for name in variants]
        spec = parse_spec({"variants": named})
        return self.service.runs.start(spec, self.add_model().id, **options).id

    def statuses(self, run_id: int) -> dict[str, str]:
        return {job.title: job.status for job in self.service.runs.get(run_id).jobs}

    def job_id(self, run_id: int, title: str) -> int:
        return next(job.id for job in self.service.runs.get(run_id).jobs if job.title == title)

    def claim(self, run_id: int, title: str, worker: str = "a") -> Lease:
        lease = self.leases.claim(self.job_id(run_id, title), worker)
        assert lease, f"'{title}' could not be claimed: {self.statuses(run_id)}"
        return lease

    def let_time_pass(self, job_id: int) -> None:
        """Make the job's lease run out, or its wait for a worker."""
        with self.installation.database.writing() as session:
            overdue = {"leased_until": LONG_AGO, "send_at": LONG_AGO}
            session.execute(update(JobRow).filter_by(id=job_id).values(overdue))

    def take_messages(self, *needs: str | None) -> list[int]:
        """Empty the queues for these needs, and give the job id in each message."""
        broker, job_ids = self.installation.broker, []
        for need in needs or (None, "onnxruntime-cpu"):
            with (
                broker.celery.connection_for_read() as connection,
                connection.SimpleQueue(broker._queue(need).name, no_ack=True) as queue,
                suppress(Empty),
            ):
                while True:
                    (job_id,), _keywords, _workflow = queue.get_nowait().payload
                    job_ids.append(job_id)
        return job_ids
