"""Download a model from the Hugging Face hub."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from quantbench.errors import BadModel, Damaged, TooLarge, suggest
from quantbench.extras import needing
from quantbench.files.archives import MAX_UNPACKED_BYTES, Files
from quantbench.files.onnx_files import parse_onnx, weight_locations
from quantbench.schema.assets import Inspected, ModelSummary, Origin
from quantbench.schema.options.hub import HubReference
from quantbench.storage.downloads import Downloads
from quantbench.text import listed
from quantbench_workers.models.check import (
    inspect_model_files,
    only_graph,
    settings_beside,
    why_no_model,
)
from quantbench_workers.models.companions import CONFIG, SOURCE_FILE
from quantbench_workers.models.hub.hashes import cached_hash, is_damaged, listed_hash
from quantbench_workers.models.pipelines import INDEX, pipeline_files
from quantbench_workers.process import progress

_SECONDS_TO_ANSWER = 60  # without it, the hub's client waits for ever for a list of files


def download_model(
    reference: str,
    downloads: Downloads | None = None,
    weights: Collection[str] = (),
    origin: Origin | None = None,
) -> tuple[Files, Origin]:
    """It opens none of the files, since its process has the user's key to the hub.

    So a graph's external `weights` take a second call, with the `origin` that the first gave.
    """
    named = HubReference.parse(reference)
    named = replace(named, revision=origin.revision if origin else named.revision or "main")
    with _asking_the_hub(reference) as hub:
        from huggingface_hub import constants

        get = _from_cache if constants.HF_HUB_OFFLINE else _fetched
        commit, files = get(hub, named, downloads, weights)
    return files, Origin(repository=named.repository, revision=commit)


def weights_named_in(files: Files) -> list[str]:
    """By their names in the repository. Only the graph itself tells what they are."""
    return sorted(
        str(PurePosixPath(name).parent / location)
        for name, path in files.items()
        if name.endswith(".onnx")
        for location in weight_locations(parse_onnx(path, name))
    )


def _fetched(
    hub: Any, named: HubReference, downloads: Downloads | None, weights: Collection[str]
) -> tuple[str, Files]:
    info = hub.model_info(
        named.repository, revision=named.revision, files_metadata=True, timeout=_SECONDS_TO_ANSWER
    )
    sizes = {each.rfilename: each.size or 0 for each in info.siblings or []}
    wanted, commit = _wanted(sizes, named, weights), str(info.sha or named.revision)
    if sum(sizes[name] for name in wanted) > MAX_UNPACKED_BYTES:
        raise TooLarge(
            f"'{named.repository}' is over {MAX_UNPACKED_BYTES >> 30} GiB.",
            "Bring a smaller model.",
        )
    folder = downloads and downloads.folder_for(named.repository, commit)

    hashes = {each.rfilename: listed_hash(each) for each in info.siblings or []}
    fetch = partial(hub.hf_hub_download, named.repository, cache_dir=folder)

    def whole(name: str) -> Path:
        path = Path(fetch(name, revision=commit))
        if is_damaged(path, hashes[name] or cached_hash(path)):  # a mirror may list no hashes
            path = Path(fetch(name, revision=commit, force_download=True))
            if is_damaged(path, hashes[name]):
                raise Damaged(
                    f"{name} of '{named.repository}' arrived damaged: its hash is not the hub's.",
                    "Try again, and check the disk and any mirror.",
                )
        return path

    files = {x: whole(x) for x in progress.track("Downloading", wanted, len(wanted))}
    # By the branch's name too, or the cache could not tell later which commit that name means.
    fetch(min(wanted, key=sizes.__getitem__), revision=named.revision)
    if downloads:
        downloads.trim()
    return commit, files


def _from_cache(
    hub: Any, named: HubReference, downloads: Downloads | None, weights: Collection[str]
) -> tuple[str, Files]:
    commit, cached = _snapshot(hub, named, downloads)
    wanted = _wanted(cached, named, weights)
    graph = PurePosixPath(wanted[0])
    if not named.file and graph.suffix == ".onnx" and graph.stem != "model":
        raise BadModel(
            f"The cache has {graph} of '{named.repository}', which may be one of several.",
            f"If you mean it, write hf:{named.repository}/{graph}.",
        )
    if name := next((x for x in wanted if is_damaged(cached[x], cached_hash(cached[x]))), None):
        raise Damaged(
            f"{name} of '{named.repository}' is damaged in the cache.",
            "Unset HF_HUB_OFFLINE once, which fetches it again.",
        )
    return commit, {name: cached[name] for name in wanted}


def _snapshot(hub: Any, named: HubReference, downloads: Downloads | None) -> tuple[str, Files]:
    for folder in [*(downloads.folders_of(named.repository) if downloads else ()), None]:
        for each in _cached_revisions(hub, named.repository, folder):
            if named.revision in (each.commit_hash, *each.refs):
                if folder:
                    folder.touch()  # so that it is not dropped while in use
                paths = [file.file_path for file in each.files]
                return each.commit_hash, {str(x.relative_to(each.snapshot_path)): x for x in paths}
    raise BadModel(
        f"HF_HUB_OFFLINE is set, and '{named.repository}@{named.revision}' is not in the cache.",
        "Unset it once, or bring the files themselves.",
    )


def _cached_revisions(hub: Any, repository: str, folder: Path | None) -> Iterator[Any]:
    from huggingface_hub import constants, errors

    with suppress(errors.CacheNotFound):
        for each in hub.scan_cache_dir(folder or constants.HF_HUB_CACHE).repos:
            if (each.repo_type, each.repo_id) == ("model", repository):
                yield from each.revisions


def inspect_download(
    files: Files, origin: Origin, reference: str, scratch: Path
) -> Inspected[ModelSummary]:
    found = inspect_model_files(files, reference, scratch)
    return found.model_copy(update={"summary": found.summary.model_copy(update={"origin": origin})})


def download_file(reference: str, name: str) -> Path:
    named = HubReference.parse(reference)
    with _asking_the_hub(f"{name} of {reference}") as huggingface_hub:
        return Path(
            huggingface_hub.hf_hub_download(named.repository, name, revision=named.revision)
        )


@contextmanager
def _asking_the_hub(what: str) -> Iterator[Any]:
    with needing("hub", "The hub"):
        import huggingface_hub
        from huggingface_hub import errors
    try:
        yield huggingface_hub
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise BadModel(
                f"The hub is failing or busy, and did not send '{what}' (status {status}).",
                "Try again in a few minutes, or bring the files themselves.",
            ) from error
        raise BadModel(
            f"The hub does not give '{what}' (status {status}).",
            "Check its name and revision. A private or gated model needs HF_TOKEN.",
        ) from error
    except (BadModel, Damaged, TooLarge):
        raise
    except Exception as error:  # its HTTP library differs from one version to the next
        raise BadModel(
            f"The hub cannot be reached for '{what}': {error!s:.200}",
            "Check the network, or bring the files themselves.",
        ) from error


def _wanted(names: Collection[str], named: HubReference, weights: Collection[str]) -> list[str]:
    if INDEX in names and not named.file:
        return pipeline_files(names)
    source = list(filter(SOURCE_FILE.fullmatch, names))
    settings = [name for name in source if not name.endswith(".safetensors")]
    tensors = [name for name in source if name not in settings]
    usual = [name for name in tensors if name.startswith("model")]
    # Shards may have any name, if an index lists them.
    loadable = usual or (tensors if "model.safetensors.index.json" in names else [])
    if CONFIG in source and loadable and not named.file:
        return [*settings, *loadable]
    graphs = [name for name in names if name.endswith(".onnx")]
    if named.file and named.file not in graphs:
        raise BadModel(
            f"'{named.repository}' has no file '{named.file}'.", suggest(named.file, graphs)
        )
    if not graphs and tensors and CONFIG in source:
        raise BadModel(
            f"'{named.repository}' has its weights in {listed(tensors)}, not in model.safetensors.",
            "Download it, and rename the one that belongs to its config.json.",
        )
    if not graphs:
        raise why_no_model(names, named.repository)
    example = f"Name one, as in hf:{named.repository}/{graphs[0]}."
    graph = named.file or only_graph(graphs, named.repository, example)
    beside = settings_beside(graph, names).values()
    return [*dict.fromkeys([graph, *(x for x in weights if x in names), *settings, *beside])]
