"""Check a GGUF file, and summarise it."""

from collections import Counter
from pathlib import Path
from typing import Any

from quantbench.errors import BadModel
from quantbench.extras import needing
from quantbench.schema.assets import Decoder, Inspected, ModelSummary
from quantbench_workers.models.decoders.interface import vocabulary_digest

ENTRY = "model.gguf"


def inspect_gguf(path: Path, filename: str) -> Inspected[ModelSummary]:
    with needing("llama-cpp", "A GGUF file"):
        from gguf import GGUFReader
    try:
        file = GGUFReader(path)
    except (ValueError, IndexError, KeyError, OverflowError) as error:
        raise BadModel(
            f"'{filename}' is a truncated or damaged GGUF file: {error!s:.200}.",
            "Download it again.",
        ) from error

    def field(name: str) -> Any:
        return found.contents() if (found := file.get_field(name)) else None

    if (field("split.count") or 1) > 1:
        raise BadModel(
            f"'{filename}' is one part of several.", "Join them: llama-gguf-split --merge."
        )
    tables = [each for each in file.tensors if each.name == "token_embd.weight"]
    if not tables:
        raise BadModel(
            f"'{filename}' holds no language model.", "Is it an adapter, or a projector?"
        )
    sizes = Counter[str]()
    for tensor in file.tensors:
        sizes[tensor.tensor_type.name] += int(tensor.n_bytes)
    decoder = Decoder(
        vocabulary=int(tables[0].shape[1]),
        context=field(f"{field('general.architecture')}.context_length"),
        bytes_by_type=dict(sizes.most_common()),
        vocabulary_digest=vocabulary_digest(field("tokenizer.ggml.tokens") or ()),
    )
    summary = ModelSummary(
        kind="gguf",
        inputs=(),
        outputs=(),
        opset=0,
        operators={},
        parameters=sum(int(each.n_elements) for each in file.tensors),
        size_bytes=path.stat().st_size,
        decoder=decoder,
    )
    return Inspected[ModelSummary](entry=ENTRY, files={ENTRY: path}, summary=summary)
