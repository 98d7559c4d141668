"""A language model's samples: windows of tokens, each of which starts with an empty cache."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from quantbench.errors import BadData
from quantbench.inputs.compatibility import InputBinding
from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.text import NEXT_TOKEN, TOKEN_IDS
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import TO_TRAIN
from quantbench.portable.inputs.tokens import first_token
from quantbench.schema.assets import CHAT, PLAIN_TEXT, TOKENIZER, Dataset, DataSummary
from quantbench.schema.result import CONTEXT, PROMPT
from quantbench.schema.samples import Sample
from quantbench.schema.workloads import TextGeneration
from quantbench.storage.local import Store
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.decoder_inputs import empty_cache, step_inputs
from quantbench_workers.data.formats import npz, text
from quantbench_workers.data.samples import Batch, Samples
from quantbench_workers.data.sources import Source

_TOKENS_IN_A_TRIAL = 128
_FEWEST_SCORED = 2  # an interval needs them
_RANDOM_WINDOWS = 3
_SHOWN_TOKENS = 64


@dataclass(frozen=True)
class Windows(Samples):
    """Its source is an .npy file with a row of token ids for each window."""

    most_tokens: int | None = None

    @cached_property
    def binding(self) -> InputBinding:
        return InputBinding({TOKEN_IDS: TOKEN_IDS}, frozenset(), None, {TOKEN_IDS: 0})

    @property
    def ids(self) -> Array:
        ids: Array = np.load(self.source.path, mmap_mode="r")[self.chosen, : self.most_tokens]
        return ids.astype(np.int64)

    def for_trials(self) -> Self:
        return replace(self, most_tokens=_TOKENS_IN_A_TRIAL)

    def batches(self) -> Iterator[Batch]:
        assert self.model.decoder is not None
        cache = empty_cache(self.model.inputs, self.model.decoder, 1)
        for number, ids in zip(np.flatnonzero(self.chosen).tolist(), self.ids, strict=True):
            feeds = step_inputs(self.model.inputs, ids[None], 0) | cache
            yield Batch(feeds, None, 1, None, (number,))

    def shown(self, numbers: Iterable[int]) -> dict[int, Sample]:
        rows = np.load(self.source.path, mmap_mode="r")
        return {
            number: Sample(
                name=f"window {number + 1}", text=self.text(rows[number, :_SHOWN_TOKENS])
            )
            for number in numbers
        }

    def text(self, ids: Iterable[int]) -> str:
        if not self.source.tokenizer:
            return "".join(f"{each} " for each in ids)
        tokenizer = text.whole_tokenizer(self.source.tokenizer)
        return str(tokenizer.decode(list(map(int, ids)), skip_special_tokens=False))

    def fingerprints(self) -> Iterator[bytes]:
        return (hashlib.sha256(row.tobytes()).digest() for row in self.ids)

    def for_timing(
        self, batch_size: int, axes: Mapping[str, int] | None = None, most: int = 4
    ) -> list[Tensors]:
        """One call: a prompt, or else one token after the context that fills the cache."""
        sizes = axes or {}
        ids = np.resize(self.ids, (batch_size, sizes.get(PROMPT) or sizes[CONTEXT] + 1))
        if PROMPT in sizes:
            return [{TOKEN_IDS: ids}]
        return [{TOKEN_IDS: ids[:, -1:].copy(), CONTEXT: ids[:, :-1].copy()}]


def open_windows(
    dataset: Dataset | None,
    request: RunRequest,
    store: Store,
    folder: Path,
    *,
    is_shared: bool = False,
) -> tuple[Windows, Windows]:
    """Those that would calibrate, and those that would score. If `is_shared`, none does both."""
    language = request.workload.language
    assert language is not None
    tokenizer = request.model.manifest.companions.get(TOKENIZER)
    source = Source(
        folder / "windows.npy",
        request.model.summary,
        request.plan_for(dataset) if dataset else _random_plan(),
        store.path(tokenizer) if tokenizer else None,
    )
    with (folder / "tokens").open("wb") as file:
        for ids in _token_ids(dataset, source, request, store, language):
            _check_range(ids, language, dataset)
            ids.astype(np.int32).tofile(file)
    tokens = (folder / "tokens").stat().st_size // 4
    count = tokens // language.window
    if count < _FEWEST_SCORED + is_shared:
        raise BadData(
            f"'{dataset and dataset.name}' has {tokens:,} tokens, and at least "
            f"{_FEWEST_SCORED + is_shared} windows of {language.window} are needed.",
            "Bring more text, about 30,000 tokens, or set a smaller text.window.",
        )
    calibrating, scoring = _picked(count, language, request.spec.seed, is_shared)
    kept = np.union1d(calibrating, scoring)
    windows = np.memmap(folder / "tokens", np.int32, "r", shape=(count, language.window))[kept]
    (folder / "tokens").unlink()
    first = first_token(text.whole_tokenizer(source.tokenizer)) if source.tokenizer else None
    if first is not None:
        windows[:, 0] = first
    np.save(source.path, windows)
    return Windows(source, np.isin(kept, calibrating)), Windows(source, np.isin(kept, scoring))


def _picked(
    count: int, language: TextGeneration, seed: int, is_shared: bool
) -> tuple[Array, Array]:
    """Scored windows are evenly spaced, so that they stand for all of the text."""
    asked = language.settings
    spared = min(TO_TRAIN.of(count), asked.calibration_windows) if is_shared else 0
    scoring = np.linspace(0, count - 1, min(asked.windows, count - spared)).astype(int)
    others = np.setdiff1d(np.arange(count), scoring if is_shared else [])
    return np.random.default_rng(seed).permutation(others)[: asked.calibration_windows], scoring


def _token_ids(
    dataset: Dataset | None,
    source: Source,
    request: RunRequest,
    store: Store,
    language: TextGeneration,
) -> Iterator[Array]:
    if dataset is None:
        rng = np.random.default_rng(request.spec.seed)
        size = _RANDOM_WINDOWS * language.window
        return iter([rng.integers(language.decoder.vocabulary or 2, size=size)])
    manifest, plan, path_of = dataset.manifest, source.plan.text, store.path
    entry = path_of(manifest.files[manifest.entry])
    if dataset.summary.kind == "arrays":
        return _without_padding(entry, dataset.summary)
    assert plan is not None
    assert source.tokenizer is not None
    if plan.column is None and not plan.messages:
        pieces = text.pieces_of_file(path_of(manifest.companions[PLAIN_TEXT]))
    else:
        chat = request.model.manifest.companions.get(CHAT)
        pieces = text.pieces_of_table(entry, plan, path_of(chat) if chat else None)
    return text.token_ids(pieces, text.whole_tokenizer(source.tokenizer))


def _without_padding(path: Path, data: DataSummary) -> Iterator[Array]:
    names = [x for x in (TOKEN_IDS, "attention_mask") if x in (each.name for each in data.arrays)]
    columns = ((row for chunk in npz.chunks(path, name) for row in chunk) for name in names)
    for ids, *mask in zip(*columns, strict=True):
        yield np.asarray(ids)[mask[0] != 0] if mask else np.ravel(ids)


def _check_range(ids: Array, language: TextGeneration, dataset: Dataset | None) -> None:
    most = language.decoder.vocabulary or 2**31
    for wrong in ids[(ids < 0) | (ids >= most)]:
        raise BadData(
            f"'{dataset and dataset.name}' has the token {wrong}, and the model knows {most:,}.",
            "Is the tokenizer the model's own?",
        )


def _random_plan() -> DatasetPlan:
    data = DataSummary(samples=_RANDOM_WINDOWS, arrays=(), size_bytes=0)
    return DatasetPlan(data, task_spec=NEXT_TOKEN)
