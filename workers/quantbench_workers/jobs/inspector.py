"""Check a user's file in a short child process, under limits."""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from quantbench.errors import BadData, BadInput, BadModel, QuantbenchError
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import shares_one_dataset
from quantbench.protocol.resources import Preview
from quantbench.schema.assets import DataSummary, Inspected, ModelStats, ModelSummary, Origin
from quantbench.schema.options.preprocessing import GUESS, TableFormat
from quantbench.storage.local import Store
from quantbench_workers.process.child import Child
from quantbench_workers.process.environment import hub_credentials

MAX_SECONDS = 1800
MAX_MEMORY_BYTES = 12 * 2**30  # parsing the largest protobuf, 2 GB, takes three times its size
_SAMPLES_PREVIEWED = 8


@dataclass(frozen=True)
class ChildInspector:
    """The `Inspector` that the command line uses, and hands to the API."""

    with_stats: bool = False  # it takes a run of the model, and only a model's page shows it

    def model(self, path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]:
        with _under_limits(BadModel, filename) as child:
            return self._described(
                child.call(_inspect_model, path, filename, scratch), child, scratch
            )

    def hub_model(self, reference: str, scratch: Path) -> Inspected[ModelSummary]:
        with _under_limits(BadModel, reference, hub_credentials()) as child:
            files, origin = child.call(_download, reference)
        with _under_limits(BadModel, reference) as child:
            found = child.call(_inspect_download, files, origin, reference, scratch)
            return self._described(found, child, scratch)

    def data(
        self, path: Path, filename: str, scratch: Path, table: TableFormat = GUESS
    ) -> Inspected[DataSummary]:
        with _under_limits(BadData, filename) as child:
            return child.call(_inspect_data, path, filename, scratch, table)

    def preview(self, request: RunRequest, store: Store) -> Preview:
        assert request.data is not None
        notes = request.plan_for(request.data, scored=True).notes
        with _under_limits(BadData, request.data.name) as child:
            return child.call(_preview, request, store).model_copy(update={"notes": notes})

    def _described(
        self, found: Inspected[ModelSummary], child: Child, scratch: Path
    ) -> Inspected[ModelSummary]:
        if self.with_stats and found.summary.kind not in ("diffusers", "gguf"):
            with suppress(QuantbenchError):  # a run will say what is wrong with such a model
                makeup = child.call(_model_stats, found.files[found.entry], found.summary, scratch)
                summary = found.summary.model_copy(update={"makeup": makeup})
                return found.model_copy(update={"summary": summary})
        return found


@contextmanager
def _under_limits(
    refusal: type[BadInput], filename: str, env: Mapping[str, str] | None = None
) -> Iterator[Child]:
    deadline = time.monotonic() + MAX_SECONDS

    def check_deadline() -> None:
        if time.monotonic() > deadline:
            raise QuantbenchError(f"Checking it took over {MAX_SECONDS} seconds.")

    try:
        with Child(on_tick=check_deadline, env=env) as child:
            child.call(_limit_memory)
            yield child
    except BadInput:
        raise
    except QuantbenchError as error:
        raise refusal(f"'{filename}' cannot be read. {error.cause}", "Is it damaged?") from error


def _limit_memory() -> None:
    if sys.platform == "linux":
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        import numpy  # noqa: F401 - its threads reserve memory, which must not count

        limit = psutil.Process().memory_info().data + MAX_MEMORY_BYTES
        if ceiling == resource.RLIM_INFINITY or ceiling > limit:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


# The readers are imported in the child, so that the server loads no model parser.


def _inspect_model(path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]:
    from quantbench_workers.models.check import inspect_model

    return inspect_model(path, filename, scratch)


def _inspect_data(
    path: Path, filename: str, scratch: Path, table: TableFormat
) -> Inspected[DataSummary]:
    from quantbench_workers.data.checks.detect import inspect_data

    return inspect_data(path, filename, scratch, table)


def _download(reference: str) -> tuple[dict[str, Path], Origin]:
    from quantbench_workers.models.hub import download_model

    files, origin = download_model(reference)
    return dict(files), origin


def _inspect_download(
    files: dict[str, Path], origin: Origin, reference: str, scratch: Path
) -> Inspected[ModelSummary]:
    from quantbench_workers.models.hub import inspect_download

    return inspect_download(files, origin, reference, scratch)


def _model_stats(path: Path, summary: ModelSummary, scratch: Path) -> ModelStats:
    from quantbench_workers.jobs.model_stats import model_stats

    return model_stats(path, summary, scratch)


def _preview(request: RunRequest, store: Store) -> Preview:
    from quantbench_workers.data.samples import Samples
    from quantbench_workers.data.splits import stored_samples
    from quantbench_workers.data.windows import open_windows

    assert request.data is not None
    with tempfile.TemporaryDirectory() as folder:
        if request.workload.language:
            samples: Samples = open_windows(
                request.data, request, store, Path(folder), is_shared=shares_one_dataset(request)
            )[1]
        else:
            samples = stored_samples(request.data, request, store)
        rows = samples.chosen.nonzero()[0].tolist()
        step = max(len(rows) // _SAMPLES_PREVIEWED, 1)  # files are often sorted by class
        shown = samples.shown(rows[::step][:_SAMPLES_PREVIEWED])
    return Preview(samples=tuple(shown.values()), notes=())
