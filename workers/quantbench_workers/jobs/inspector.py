"""Check a user's file in a short child process, under limits."""

import resource
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from quantbench.errors import (
    BadData,
    BadInput,
    BadModel,
    DiskFull,
    OutOfMemory,
    QuantbenchError,
    TimedOut,
)
from quantbench.planning.request import RunRequest
from quantbench.protocol.inspection import raise_if_abandoned
from quantbench.protocol.resources import Preview
from quantbench.schema.assets import DataSummary, Inspected, ModelStats, ModelSummary, Origin
from quantbench.schema.options.preprocessing import GUESS, TableFormat
from quantbench.storage.downloads import Downloads
from quantbench.storage.local import Store
from quantbench_workers.process.child import Child
from quantbench_workers.process.environment import hub_credentials


class Limits(NamedTuple):
    seconds: float
    memory_bytes: int


TO_CHECK = Limits(1800, 12 * 2**30)  # parsing the largest protobuf, 2 GB, takes thrice its size
_FOR_STATS = ("onnxruntime", "quantbench_workers.jobs.model_stats")


@dataclass(frozen=True)
class ChildInspector:
    """The `Inspector` that the command line uses, and hands to the API."""

    with_stats: bool = False  # it takes a run of the model, and only a model's page shows it
    downloads: Downloads | None = None  # None: the user's own Hugging Face cache

    def model(self, path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]:
        with _under_limits(BadModel, filename) as child:
            found = child.call(_inspect_model, path, filename, scratch)
        return self._described(found, scratch)

    def hub_model(self, reference: str, scratch: Path) -> Inspected[ModelSummary]:
        with _under_limits(BadModel, reference, env=hub_credentials()) as downloader:
            files, origin = downloader.call(_download, reference, self.downloads)
        with _under_limits(BadModel, reference) as child:
            if weights := child.call(_weights_named_in, files):
                with _under_limits(BadModel, reference, env=hub_credentials()) as downloader:
                    files, _ = downloader.call(
                        _download, reference, self.downloads, weights, origin
                    )
            found = child.call(_inspect_download, files, origin, reference, scratch)
        return self._described(found, scratch)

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

    def _described(self, found: Inspected[ModelSummary], scratch: Path) -> Inspected[ModelSummary]:
        if not self.with_stats or found.summary.kind in ("diffusers", "gguf"):
            return found
        model = found.files[found.entry], found.summary, scratch
        for runs, limits in [(True, _to_run_once(found.summary)), (False, TO_CHECK)]:
            with (
                suppress(QuantbenchError),  # a run will say what is wrong with such a model
                _under_limits(BadModel, found.entry, limits, imports=_FOR_STATS) as child,
            ):
                makeup = child.call(_model_stats, *model, runs)
                summary = found.summary.model_copy(update={"makeup": makeup})
                return found.model_copy(update={"summary": summary})
        return found


def _to_run_once(model: ModelSummary) -> Limits:
    """Tight, since a model that needs more loses only its count of multiply-adds."""
    return Limits(
        min(10 + model.size_bytes / 5e6, TO_CHECK.seconds),
        min(2**31 + 6 * model.size_bytes, TO_CHECK.memory_bytes),
    )


@contextmanager
def _under_limits(
    refusal: type[BadInput],
    filename: str,
    limits: Limits = TO_CHECK,
    env: Mapping[str, str] | None = None,
    imports: Sequence[str] = (),
) -> Iterator[Child]:
    def tick() -> None:
        raise_if_abandoned.get()()
        if time.monotonic() > deadline:
            raise TimedOut(f"Checking it took over {limits.seconds:.0f} seconds.")

    deadline = time.monotonic() + TO_CHECK.seconds  # until it has started
    try:
        with Child(on_tick=tick, env=env, imports=imports) as child:
            child.call(_limit_memory, limits.memory_bytes)
            deadline = time.monotonic() + limits.seconds
            yield child
    except (BadInput, DiskFull):
        raise
    except (OutOfMemory, TimedOut) as error:
        remedy = (
            f"A check may take {limits.seconds / 60:.0f} minutes and "
            f"{limits.memory_bytes / 2**30:.0f} GiB. Unless it is damaged, make it smaller."
        )
        raise refusal(f"'{filename}' cannot be read. {error.cause}", remedy) from error
    except QuantbenchError as error:
        raise refusal(f"'{filename}' cannot be read. {error.cause}", "Is it damaged?") from error


def _limit_memory(most_bytes: int) -> None:
    if sys.platform == "linux":
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        import numpy  # noqa: F401 - its threads reserve memory, which must not count

        limit = psutil.Process().memory_info().data + most_bytes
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


def _download(
    reference: str,
    downloads: Downloads | None,
    weights: Sequence[str] = (),
    origin: Origin | None = None,
) -> tuple[dict[str, Path], Origin]:
    from quantbench_workers.models.hub.download import download_model

    files, origin = download_model(reference, downloads, weights, origin)
    return dict(files), origin


def _weights_named_in(files: dict[str, Path]) -> list[str]:
    from quantbench_workers.models.hub.download import weights_named_in

    return weights_named_in(files)


def _inspect_download(
    files: dict[str, Path], origin: Origin, reference: str, scratch: Path
) -> Inspected[ModelSummary]:
    from quantbench_workers.models.hub.download import inspect_download

    return inspect_download(files, origin, reference, scratch)


def _model_stats(path: Path, summary: ModelSummary, scratch: Path, runs: bool) -> ModelStats:
    from quantbench_workers.jobs.model_stats import model_stats

    return model_stats(path, summary, scratch, runs=runs)


def _preview(request: RunRequest, store: Store) -> Preview:
    from quantbench_workers.data.preview import preview

    return preview(request, store)
