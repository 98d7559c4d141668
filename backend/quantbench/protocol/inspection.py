"""What the service needs done to users' files, which it never opens itself."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

from quantbench.planning.request import RunRequest
from quantbench.protocol.resources import Preview
from quantbench.schema.assets import DataSummary, Inspected, ModelSummary
from quantbench.schema.options.preprocessing import GUESS, TableFormat
from quantbench.storage.local import Store

# An inspector calls this several times a second. It raises once nobody waits for the answer.
raise_if_abandoned: ContextVar[Callable[[], None]] = ContextVar("abandoned", default=lambda: None)


class Inspector(Protocol):
    """Checks an upload, or raises BadInput. It unpacks into the empty folder `scratch`."""

    def model(self, path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]: ...

    def hub_model(self, reference: str, scratch: Path) -> Inspected[ModelSummary]: ...

    def data(
        self, path: Path, filename: str, scratch: Path, table: TableFormat = GUESS
    ) -> Inspected[DataSummary]: ...

    def preview(self, request: RunRequest, store: Store) -> Preview: ...
