"""Make a bundle of a results folder."""

import logging
from functools import partial
from pathlib import Path

from quantbench.bundle.choice import Choice, choose
from quantbench.bundle.contents import Format, Locate, bundle_of
from quantbench.bundle.writing import write_folder
from quantbench.errors import BadInput, NotFound
from quantbench.schema.result import Result

log = logging.getLogger(__name__)


def export(
    result: Result | str | Path,
    out: str | Path,
    *,
    variant: str | None = None,
    runtime: str | None = None,
    batch_size: int | None = None,
    format: Format = "folder",
) -> Path:
    """Write a folder to deploy, by default the recommendation's. Give its predict.py.

    `result` is what `quantbench.run` gave, a run's folder, or its result.json.
    """
    loaded = result if isinstance(result, Result) else Result.load(result)
    if loaded.folder is None:
        raise BadInput(
            "This result was not loaded from a folder.", "If it is a server's, use Client.export."
        )
    choice = choose(loaded, variant, runtime, batch_size)
    return write_bundle(choice, partial(_in_folder, loaded.folder), Path(out), format)


def write_bundle(choice: Choice, locate: Locate, out: Path, form: Format) -> Path:
    """Give the path of its predict.py."""
    if form not in ("folder", "triton"):
        raise BadInput(f"'{form}' is no format of a bundle.", "Choose from: folder, triton.")
    bundle, out = bundle_of(choice, locate, form), out.expanduser()
    write_folder(bundle, out)
    for warning in choice.warnings():
        log.warning("Warning: %s", warning)
    return out / bundle.script


def _in_folder(folder: Path, file: str) -> Path:
    if not (folder / file).is_file():
        raise NotFound(
            f"'{folder / file}' is missing.",
            "Keep result.json beside its variants folder. For a run on a server, give its id.",
        )
    return folder / file
