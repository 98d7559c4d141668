"""Download a model from the Hugging Face hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from quantbench.errors import BadModel, TooLarge, suggest
from quantbench.extras import needing
from quantbench.files.archives import MAX_UNPACKED_BYTES, Files
from quantbench.schema.assets import Inspected, ModelSummary, Origin
from quantbench.schema.options.hub import HubReference
from quantbench_workers.models.check import inspect_model_files, only_graph, why_no_model
from quantbench_workers.models.companions import CONFIG, SOURCE_FILE
from quantbench_workers.models.pipelines import INDEX, pipeline_files
from quantbench_workers.process import progress


def download_model(reference: str) -> tuple[Files, Origin]:
    """It opens none of the files, since its process has the user's key to the hub."""
    named = HubReference.parse(reference)
    with _asking_the_hub(reference) as huggingface_hub:
        info = huggingface_hub.model_info(
            named.repository, revision=named.revision, files_metadata=True
        )
        sizes = {each.rfilename: each.size or 0 for each in info.siblings or []}
        wanted = _wanted(list(sizes), named)
        if sum(sizes[name] for name in wanted) > MAX_UNPACKED_BYTES:
            raise TooLarge(
                f"'{reference}' is over {MAX_UNPACKED_BYTES >> 30} GiB.", "Bring a smaller model."
            )
        files = {
            name: Path(huggingface_hub.hf_hub_download(named.repository, name, revision=info.sha))
            for name in progress.track("Downloading", wanted, len(wanted))
        }
    revision = info.sha or named.revision or "main"
    return files, Origin(repository=named.repository, revision=revision)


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
        raise BadModel(
            f"The hub does not give '{what}' (status {error.response.status_code}).",
            "Check its name and revision. A private or gated model needs HF_TOKEN.",
        ) from error
    except (BadModel, TooLarge):
        raise
    except Exception as error:  # its HTTP library differs from one version to the next
        raise BadModel(
            f"The hub cannot be reached for '{what}': {error!s:.200}",
            "Check the network, or bring the files themselves.",
        ) from error


def _wanted(names: list[str], named: HubReference) -> list[str]:
    if INDEX in names and not named.file:
        return pipeline_files(names)
    source = list(filter(SOURCE_FILE.fullmatch, names))
    settings = [name for name in source if not name.endswith(".safetensors")]
    if CONFIG in source and source != settings and not named.file:
        return [name for name in source if name in settings or name.startswith("model")]
    graphs = [name for name in names if name.endswith(".onnx")]
    if named.file and named.file not in graphs:
        raise BadModel(
            f"'{named.repository}' has no file '{named.file}'.", suggest(named.file, graphs)
        )
    if not graphs:
        raise why_no_model(names, named.repository)
    example = f"Name one, as in hf:{named.repository}/{graphs[0]}."
    graph = named.file or only_graph(graphs, named.repository, example)
    # Weights are named after their graph, or else after a tensor, with no usual suffix.
    stem, folder = re.escape(graph.removesuffix(".onnx")), re.escape(graph[: graph.rfind("/") + 1])
    weights = re.compile(
        rf"{stem}(\.onnx)?[._](data|weights)(_\d+)?|{folder}([^/.]+|[^/]+\.(pb|weight|bias))"
    )
    return [graph, *filter(weights.fullmatch, names), *settings]
