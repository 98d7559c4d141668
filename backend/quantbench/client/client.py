"""Use a quantbench server from Python."""

import hashlib
import logging
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from quantbench.atomic import atomic_path
from quantbench.bundle.choice import choose
from quantbench.bundle.contents import Format
from quantbench.bundle.exporting import write_bundle
from quantbench.client.connection import Connection
from quantbench.client.monitoring import Monitoring
from quantbench.client.packing import data_files, model_files, packed
from quantbench.client.torch_export import export_module, named_inputs
from quantbench.errors import Damaged, Unreachable
from quantbench.files.archives import Files
from quantbench.protocol.resources import Run, RunOrder, RunStatus, RunSummary
from quantbench.schema.options.hub import is_on_hub
from quantbench.schema.options.preprocessing import TableFormat
from quantbench.schema.result import Result
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import parse_spec

if TYPE_CHECKING:
    import torch

    from quantbench.client.torch_export import Example

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5
_LONGEST_OUTAGE_SECONDS = 60


class Client(Monitoring):
    """A connection to one server. Whatever the server refuses is raised as a QuantbenchError.

    with Client("http://127.0.0.1:8000") as client:
        run_id = client.start_run(client.upload_model("resnet18.onnx"))
        print(client.wait(run_id).recommendation)
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        """The token defaults to QUANTBENCH_TOKEN."""
        self._server = Connection(url, token)
        self.url = self._server.url

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def upload_model(self, path: str | Path, name: str | None = None) -> int:
        """Upload a file or a folder, or have the server fetch "hf:NAME". Give its id.

        An ONNX file's external weights go with it.
        """
        if is_on_hub(path):
            params = {"reference": str(path), "name": name or ""}
            return _id_of_upload(self._server.ask("POST", "/models/hub", params=params))
        return self._upload("/models", Path(path), model_files(Path(path)), name)

    def upload_dataset(
        self,
        path: str | Path,
        name: str | None = None,
        *,
        table: TableFormat | Mapping[str, Any] | None = None,
    ) -> int:
        """Upload a file or a folder of samples, and give their id.

        The images that a table names go with it. `table` is that part of a spec: a table is read
        as it is uploaded, so its delimiter, encoding and header are needed now.
        """
        if not isinstance(table, TableFormat):
            table = parse_spec({"table": dict(table or {})}).table
        files = data_files(Path(path), table)
        return self._upload("/datasets", Path(path), files, name, **table.overrides)

    def submit_module(
        self,
        module: "torch.nn.Module",
        example: "Example",
        *,
        name: str | None = None,
        data: str | Path | None = None,
        calibration: str | Path | None = None,
        variants: "Mapping[str, torch.nn.Module] | None" = None,
        spec: Spec | Mapping[str, Any] | None = None,
        free_axes: Mapping[int, str] | None = None,
    ) -> int:
        """Export a torch module in this process, as `export_module` does, and start a run of it.

        `variants` are other modules to compare with it, such as one that torch has quantized.
        """
        checked = spec if isinstance(spec, Spec) else parse_spec(spec and dict(spec))
        inputs, name = named_inputs(module, example), name or type(module).__name__

        def upload(each: "torch.nn.Module", stored_as: str) -> int:
            with tempfile.TemporaryDirectory() as folder:
                export_module(each, inputs, Path(folder, "model.onnx"), free_axes=free_axes)
                return self.upload_model(folder, stored_as)

        model_id, written = upload(module, name), checked.model_dump(mode="json")
        for variant, other in (variants or {}).items():
            written["variants"].append(
                {"name": variant, "model_id": upload(other, f"{name} ({variant})")}
            )
        table = checked.table
        return self.start_run(
            model_id,
            data_id=self.upload_dataset(data, table=table) if data else None,
            calibration_id=self.upload_dataset(calibration, table=table) if calibration else None,
            spec=written,
        )

    def start_run(
        self,
        model_id: int,
        *,
        data_id: int | None = None,
        calibration_id: int | None = None,
        spec: Spec | Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        commit: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> int:
        """Queue a run, and give its id. A key that was used before gives that run's id."""
        body: dict[str, object] = {
            "model_id": model_id,
            "data_id": data_id,
            "calibration_id": calibration_id,
            "spec": spec.as_sent() if isinstance(spec, Spec) else dict(spec or {}),
        }
        # Only if they are given, since an older server refuses keys that it does not know.
        body |= {key: x for key, x in (("commit", commit), ("labels", dict(labels or {}))) if x}
        headers = {b"Idempotency-Key": idempotency_key.encode()} if idempotency_key else None
        return int(self._server.ask("POST", "/runs", json=body, headers=headers)["id"])

    def run(self, run_id: int) -> Run:
        return Run.model_validate(self._server.ask("GET", f"/runs/{run_id}"))

    def runs(
        self,
        *,
        model_name: str | None = None,
        status: RunStatus | None = None,
        search: str = "",
        labels: Iterable[str] = (),
        sort: RunOrder = "newest",
    ) -> Iterator[RunSummary]:
        """Each of `labels` is NAME=VALUE, or NAME. The runs are fetched as they are needed."""
        filters = {"model_name": model_name, "status": status, "q": search, "sort": sort}
        params: dict[str, object] = {name: x for name, x in filters.items() if x is not None}
        params["label"] = [labels] if isinstance(labels, str) else list(labels)
        return map(RunSummary.model_validate, self._server.items("/runs", params))

    def watch(self, run_id: int) -> Iterator[Run]:
        """Yield the run now and after each change, until it ends; the server may restart."""
        before = None
        while True:
            run = self._run_despite_outage(run_id)
            if run != before:
                yield run
            if run.has_ended:
                return
            before = run
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def wait(self, run_id: int, *, progress: bool = False) -> Result:
        """Wait for the run to end, and give its result. Raises if it ended without one.

        With `progress`, it prints a line as each job reaches a new stage.
        """
        said = set()
        for run in self.watch(run_id):
            for job in run.jobs if progress else ():
                stage = job.progress.stage if job.progress else job.status
                line = f"{job.title}: {f'waits for {job.waits_for}' if job.waits_for else stage}"
                if job.status != "waiting" and line not in said:
                    said.add(line)
                    print(line, flush=True)
        return self.result(run_id)

    def result(self, run_id: int) -> Result:
        return Result.model_validate(self._server.ask("GET", f"/runs/{run_id}/result"))

    def annotate(
        self, run_id: int, *, note: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Run:
        """Replace its note, or all its labels."""
        body = {"note": note, "labels": None if labels is None else dict(labels)}
        return Run.model_validate(self._server.ask("PATCH", f"/runs/{run_id}", json=body))

    def cancel(self, run_id: int) -> None:
        self._server.ask("POST", f"/runs/{run_id}/cancel")

    def retry(self, run_id: int) -> None:
        """Do again the parts of a run that failed, were skipped or were cancelled."""
        self._server.ask("POST", f"/runs/{run_id}/retry")

    def download(self, run_id: int, file: str, to: str | Path) -> None:
        """Save a `file` of the run's result, such as "variants/int8.onnx", at the path `to`.

        It is checked against the hash that the result gives it. The file "tuning-records" is
        there as soon as the run tunes.
        """
        is_listed = file.startswith("variants/")
        files = self._server.ask("GET", f"/runs/{run_id}/result")["files"] if is_listed else {}
        arrived = hashlib.sha256()
        with (
            self._server.request("GET", f"/runs/{run_id}/{quote(file)}") as response,
            atomic_path(Path(to)) as partial,
            partial.open("wb") as output,
        ):
            for chunk in response.iter_bytes():
                arrived.update(chunk)
                output.write(chunk)
            if is_listed and arrived.hexdigest() != files.get(file):
                raise Damaged(
                    f"'{file}' arrived damaged, and was not saved: its hash is not the result's.",
                    "Try again. If that stays so, run 'quantbench verify' on the server.",
                )

    def export(
        self,
        run_id: int,
        out: str | Path,
        *,
        variant: str | None = None,
        runtime: str | None = None,
        batch_size: int | None = None,
        format: Format = "folder",
    ) -> Path:
        """Write a folder to deploy, by default the recommendation's. Give its predict.py."""
        choice = choose(self.result(run_id), variant, runtime, batch_size)
        with tempfile.TemporaryDirectory() as folder:

            def fetched(file: str) -> Path:
                self.download(run_id, file, path := Path(folder, PurePosixPath(file).name))
                return path

            return write_bundle(choice, fetched, Path(out), format)

    def _run_despite_outage(self, run_id: int) -> Run:
        deadline = time.monotonic() + _LONGEST_OUTAGE_SECONDS
        while True:
            try:
                return self.run(run_id)
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _upload(
        self, route: str, path: Path, files: Files | None, name: str | None, **settings: str | int
    ) -> int:
        # As it would be typed, since a run's command to reproduce it names its uploads.
        filename = path.resolve().name if path.is_dir() else path.name
        name = name or (filename if path.is_dir() else "")  # a folder's name has no suffix to drop
        with packed(path, files) as content:
            params = {"name": name, "filename": filename, **settings}
            return _id_of_upload(self._server.ask("POST", route, params=params, content=content))


def _id_of_upload(answer: Mapping[str, Any]) -> int:
    for warning in answer.get("warnings", ()):
        log.warning("%s", warning)
    return int(answer["id"])
