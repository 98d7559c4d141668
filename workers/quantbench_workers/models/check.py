"""Tell what kind of model a user has brought, check it, and summarise it."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath

from quantbench.errors import BadModel
from quantbench.files.archives import Files, files_of, is_collection
from quantbench.files.kinds import TO_SAFETENSORS, checked_kind
from quantbench.files.onnx_files import EXPORT
from quantbench.schema.assets import Inspected, ModelSummary
from quantbench.text import listed
from quantbench_workers.models.companions import CONFIG, SOURCE_FILE, settings_in, with_companions
from quantbench_workers.models.decoders.gguf_file import inspect_gguf
from quantbench_workers.models.decoders.interface import with_decoder
from quantbench_workers.models.from_timm import inspect_timm, is_timm
from quantbench_workers.models.onnx_file import inspect_onnx
from quantbench_workers.models.pipelines import INDEX, inspect_pipeline

_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


def inspect_model(path: Path, filename: str, scratch: Path) -> Inspected[ModelSummary]:
    if checked_kind(path, filename, BadModel, EXPORT, welcome=["gzip", "gguf"]) == "gguf":
        return inspect_gguf(path, filename)
    if not is_collection(path):
        return _counted(with_decoder(inspect_onnx(path, filename), {}, scratch))
    return inspect_model_files(files_of(path, filename, scratch, BadModel), filename, scratch)


def inspect_model_files(files: Files, filename: str, scratch: Path) -> Inspected[ModelSummary]:
    scratch.mkdir(parents=True, exist_ok=True)
    if INDEX in files:
        return inspect_pipeline(files, filename, scratch)
    graphs = [name for name in files if name.lower().endswith(".onnx")]
    has_weights = any(name.endswith(".safetensors") and "/" not in name for name in files)
    # An export in a folder of its own may be any of the model's quantized copies.
    if CONFIG in files and has_weights and not (len(graphs) == 1 and "/" not in graphs[0]):
        if is_timm(settings_in(files, CONFIG)):
            return inspect_timm(files, filename, scratch)
        from quantbench_workers.models.from_transformers import inspect_transformers

        return inspect_transformers(files, filename, scratch)
    if not graphs:
        raise why_no_model(files, filename)
    chosen = only_graph(graphs, filename, "Bring one, with its weight files.")
    files = {**files, **{own: files[x] for own, x in settings_beside(chosen, files).items()}}
    found = with_companions(inspect_onnx(files[chosen], PurePosixPath(chosen).name), files)
    return _counted(with_decoder(found, files, scratch))


def settings_beside(graph: str, names: Collection[str]) -> dict[str, str]:
    """Those in a graph's own folder, by the names that they would have at the top."""
    folder = graph[: graph.rfind("/") + 1]
    within = {name.removeprefix(folder): name for name in names if name.startswith(folder)}
    return {
        own: name
        for own, name in within.items()
        if SOURCE_FILE.fullmatch(own) and not own.endswith(".safetensors")
    }


def _counted(found: Inspected[ModelSummary]) -> Inspected[ModelSummary]:
    """Another tool's decoder may pack its weights, or hold a tied table twice."""
    if not (decoder := found.summary.decoder):
        return found
    from quantbench_workers.graph.decoders.weight_bytes import count_weights

    decoder = decoder.model_copy(update={"weights": count_weights(found.files[found.entry])})
    return found.model_copy(
        update={"summary": found.summary.model_copy(update={"decoder": decoder})}
    )


def only_graph(graphs: list[str], filename: str, remedy: str) -> str:
    """Beside model.onnx, the others are its quantized or optimized copies."""
    plain = [name for name in graphs if PurePosixPath(name).name == "model.onnx"] or graphs
    if len(plain) > 1:
        raise BadModel(f"'{filename}' holds {len(plain)} .onnx files: {listed(plain)}.", remedy)
    return plain[0]


def why_no_model(files: Collection[str], filename: str) -> BadModel:
    if all(name.endswith(".npy") for name in files):
        return BadModel(f"'{filename}' is an .npz of samples, not a model.", EXPORT)
    if any(name.endswith(".safetensors") for name in files):
        return BadModel(f"'{filename}' has safetensors, but no {CONFIG} beside them.", "Add it.")
    if pickles := [name for name in files if name.lower().endswith(_PICKLES)]:
        return BadModel(
            f"'{filename}' has its weights only as a pickle ({listed(pickles)}), which can run "
            "code and so is never opened.",
            TO_SAFETENSORS,
        )
    return BadModel(f"'{filename}' holds no model: {listed(list(files))}.", EXPORT)
