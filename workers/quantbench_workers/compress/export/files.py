"""A variant as a file in the store."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from quantbench.errors import Unsupported
from quantbench.schema.assets import PAST, Manifest, Model, ModelSummary
from quantbench.schema.spec import Variant
from quantbench_workers.cache import cache_key
from quantbench_workers.process.child import Helper
from quantbench_workers.runtimes.forms import Form
from quantbench_workers.workspace import Workspace

ENTRY = "model.onnx"
_REMEDY = "If that names a node, add it to the step's exclude."


@dataclass(frozen=True)
class VariantFile:
    manifest: Manifest
    size_bytes: int


class DecoderFile(NamedTuple):
    called: str  # weights that do not fit into it get a file whose name starts so
    half_cache: bool

    @classmethod
    def of(cls, called: str, model: ModelSummary, variant: Variant, form: Form) -> Self:
        is_half = any(x.dtype == "float16" and x.name.startswith(PAST) for x in model.inputs)
        needs_it = form.half_cache and not (is_half or variant.is_brought)
        return cls(called, needs_it or (is_half and bool(variant.steps)))


def file_from_draft(
    draft: Manifest,
    form: Form,
    workspace: Workspace,
    helper: Helper | None = None,
    decoder: DecoderFile | None = None,
) -> VariantFile:
    """Raise Unsupported if it does not load. With a helper, a crash costs only this file."""
    if decoder:  # of the runtimes with that form, those that run one all have MatMulNBits
        form = form.model_copy(update={"packed_products": True})
    return _cached(draft, form, workspace, helper, decoder)


def file_as_brought(
    model: Model,
    workspace: Workspace,
    helper: Helper | None = None,
    decoder: DecoderFile | None = None,
) -> VariantFile:
    """The user's own bytes, unless it has weight files, whose names could clash with others'."""
    if len(model.manifest.files) == 1 and not (decoder and decoder.half_cache):
        return VariantFile(model.manifest, model.summary.size_bytes)
    return _cached(model.manifest, None, workspace, helper, decoder)


def _cached(
    source: Manifest,
    form: Form | None,
    workspace: Workspace,
    helper: Helper | None,
    decoder: DecoderFile | None,
) -> VariantFile:
    key = cache_key("file", source.files, form and form.model_dump(), decoder)

    def write(folder: Path) -> None:
        arguments = (
            source,
            form,
            workspace,
            folder / ENTRY,
            f"{decoder.called if decoder else key[:16]}.weights",
            bool(decoder and decoder.half_cache),
        )
        if helper:
            helper.call(_write, *arguments)
        else:
            _write(*arguments)

    manifest = workspace.cache.stored(workspace.cache.fill(key, write), ENTRY)
    size = sum(workspace.store.path(each).stat().st_size for each in manifest.files.values())
    return VariantFile(manifest, size)


def _write(
    source: Manifest,
    form: Form | None,
    workspace: Workspace,
    path: Path,
    weights_name: str,
    halves_cache: bool,
) -> None:
    from quantbench_workers.compress.draft import Draft
    from quantbench_workers.compress.export.materialize import export
    from quantbench_workers.graph.decoders.half_cache import half_cache
    from quantbench_workers.graph.io import load_model, save_model

    entry = workspace.store.checkout(source, workspace.new_folder())
    model = export(Draft.load(entry.parent), form) if form else load_model(entry)
    if halves_cache:
        half_cache(model)
    save_model(model, path, weights_name)
    del model  # loading takes as much memory again
    if form:
        _prove_that_it_loads(path, form)


def _prove_that_it_loads(path: Path, form: Form) -> None:
    import onnx

    from quantbench_workers.runtimes.onnxruntime.session import Session, gist

    if form.float_formats:  # for an accelerator, whose kernels a processor may lack
        try:
            onnx.checker.check_model(path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            # onnxruntime has operators of its own in ONNX's domain, and only it can judge those.
            if "No Op registered" not in str(error):
                raise Unsupported(
                    f"The file that was written is not valid ONNX: {gist(error)}", _REMEDY
                ) from error
        else:
            return
    try:
        Session(path, 1, {})
    except Unsupported as error:
        raise Unsupported(
            f"The file that was written does not load. {error.cause}", error.remedy or _REMEDY
        ) from error
