"""Everything that goes into a bundle."""

import hashlib
import json
import mmap
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from quantbench.bundle.card import model_card
from quantbench.bundle.choice import Choice
from quantbench.bundle.code import code_for, requirements_in
from quantbench.bundle.decoders import genai_config, generation_settings
from quantbench.bundle.runtimes import requirements_of, runtime_settings
from quantbench.bundle.triton import triton_files
from quantbench.errors import Damaged
from quantbench.planning.deployment import COMPANION_NAMES, COMPANIONS
from quantbench.schema.assets import TOKENIZER, TOKENIZER_CONFIG
from quantbench.schema.result import Result
from quantbench.storage.hashes import digest_of

Format = Literal["folder", "triton"]
Locate = Callable[[str], Path]  # finds one of a result's `files` on this machine

CHECKSUMS = "SHA256SUMS"
# All that a run writes. Any other path could lead out of the folder, or put code beside predict.py.
_OF_A_RUN = re.compile(
    r"variants(/\w[\w.+ -]*)+\.(onnx|gguf|so|weights|json|jinja)",
)


class Kept(NamedTuple):
    """A file of the run."""

    path: Path
    digest: str


@dataclass(frozen=True)
class Bundle:
    name: str  # fit for a file or a folder
    files: Mapping[str, Kept | str]  # by path within it
    script: str  # the path of its predict.py


def bundle_of(choice: Choice, locate: Locate, form: Format = "folder") -> Bundle:
    result, source = choice.result, PurePosixPath(choice.file)
    name = _plain_name(result.model_name)
    files: dict[str, Kept | str] = {}
    file = _plain_name(choice.variant.name) + source.suffix
    if form == "triton":
        files |= triton_files(choice)
        file = "1/model.onnx"

    def kept(path: str) -> Kept:
        if not (path in result.files and _OF_A_RUN.fullmatch(path)):
            raise Damaged(
                f"The result names {path!r:.100}, which is no file of its run.",
                "Restore result.json, or run the model again.",
            )
        return Kept(locate(path), result.files[path])

    files[file] = graph = kept(choice.file)
    for path in weights_of(result, choice.file, graph.path):
        files[str(PurePosixPath(file).with_name(PurePosixPath(path).name))] = kept(path)
    files |= {x: kept(COMPANIONS + x) for x in COMPANION_NAMES if COMPANIONS + x in result.files}
    is_for_genai = choice.timed.phase and form == "folder" and source.suffix == ".onnx"
    if is_for_genai and (genai := genai_config(choice, file)):
        files["genai_config.json"] = _as_json(genai)
        if TOKENIZER in files:
            files[TOKENIZER_CONFIG] = _with_tokenizer_class(files.get(TOKENIZER_CONFIG))
    settings = _settings(choice, file)
    code = code_for(*(settings[part]["module"] for part in ("task", "preprocessing", "runtime")))
    requirements = *requirements_of(choice.target), *requirements_in(code)
    files |= code
    files["settings.json"] = _as_json(settings)
    files["requirements.txt"] = "".join(f"{line}\n" for line in requirements)
    # Triton takes every folder at the top for a model.
    folder = f"{name}/" if form == "triton" else ""
    card = model_card(choice, file, files.keys(), folder)
    files = {"README.md": card, **{folder + path: each for path, each in files.items()}}
    files[CHECKSUMS] = "".join(f"{digest_in(each)}  {path}\n" for path, each in files.items())
    return Bundle(f"{name}-{_plain_name(choice.variant.name)}", files, f"{folder}predict.py")


def weights_of(result: Result, file: str, graph: Path) -> list[str]:
    """The files that hold a graph's weights, as past 2 GiB. The graph is searched, not parsed."""
    folder = PurePosixPath(file).parent
    weights = (PurePosixPath(each) for each in result.files if each.endswith(".weights"))
    beside = [each for each in weights if each.parent == folder]
    if not (beside and graph.stat().st_size):
        return []
    with (
        graph.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        # Protobuf writes a text after its length, which tells 'int8' from 'sparse-int8'.
        names = {str(each): each.name.encode() for each in beside}
        return [path for path, x in names.items() if content.find(_length_of(x) + x) >= 0]


def digest_in(content: Kept | str) -> str:
    if isinstance(content, Kept):
        return content.digest
    return hashlib.sha256(content.encode()).hexdigest()


def _length_of(text: bytes) -> bytes:
    """The last byte of it, in protobuf's seven bits to a byte."""
    return bytes([len(text) >> 7 or len(text)])


def _with_tokenizer_class(config: Kept | str | None) -> Kept | str:
    """GPT-2's config names none, and onnxruntime-genai then takes its tokenizer for a Unigram."""
    named = {"tokenizer_class": "PreTrainedTokenizer"}
    if not isinstance(config, Kept):
        return _as_json(named)
    if digest_of(config.path) != config.digest:  # which is reported as it is written
        return config
    with suppress(ValueError):
        stated = json.loads(config.path.read_bytes())
        if isinstance(stated, dict) and not stated.get("tokenizer_class"):
            return _as_json(stated | named)
    return config


def _settings(choice: Choice, file: str) -> dict[str, Any]:
    result, deployment, timed = choice.result, choice.deployment, choice.timed
    runtime = runtime_settings(result, choice.summary, choice.target, timed)
    types = {each.name: each.dtype for each in choice.summary.inputs}
    # At another size than the model's own, it was timed as a copy that takes any.
    fixed = deployment.fixed_batch if deployment.fixed_batch == timed.batch_size else None
    task = generation_settings(choice, runtime.get("context")) if timed.phase else deployment.task
    return {
        "file": file,
        "runtime": runtime,
        "preprocessing": deployment.preprocessing,
        "inputs": {name: {"dtype": types[name], **x} for name, x in deployment.inputs.items()},
        "fixed_batch": timed.batch_size if timed.library else fixed,
        "output_batch_axes": deployment.output_batch_axes,
        "task": task,
        "classes": choice.classes,
    }


def _plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[:80].strip(".-") or "model"


def _as_json(content: object) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"
