"""A language model as an engine: it steps through tokens, and keeps a cache between the steps."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import JsonValue

from quantbench.inputs.text import TOKEN_IDS
from quantbench.schema.assets import PAST, ModelSummary
from quantbench.schema.result import CONTEXT
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.decoder_inputs import empty_cache, present_of, step_inputs
from quantbench_workers.runtimes.base import Engine, Setup, Staged


class KvCache(NamedTuple):
    """It can be stepped from again, which is how one step is timed many times."""

    length: int
    held: Any  # the runtime's own


class DecodingEngine(Engine):
    continues_with_many = True  # whether several tokens at once may follow a filled cache

    @abstractmethod
    def empty(self, batch: int, capacity: int) -> KvCache: ...

    @abstractmethod
    def step(self, ids: Array, cache: KvCache) -> tuple[Array, KvCache]:
        """Give the logits on the host, at least those of the last token, and the longer cache."""

    def rewind(self, cache: KvCache) -> None:
        """For a runtime on which going back to a shorter cache costs time, which is not timed."""

    def every_logit(self, ids: Array, cache: KvCache) -> Array:
        if self.continues_with_many and (logits := self.step(ids, cache)[0]).shape[:2] == ids.shape:
            return logits
        rows = []  # its head may see only the last token
        for place in range(ids.shape[1]):
            logits, cache = self.step(ids[:, place : place + 1], cache)
            rows.append(logits.copy())
        return np.concatenate(rows, axis=1)

    def run(self, feeds: Tensors) -> Tensors:
        return {"logits": self.step(feeds[TOKEN_IDS], self._filled(feeds))[0]}

    def run_all(self, feeds: Tensors) -> Tensors:
        """A window's second half runs on the cache of its first, so a wrong cache scores badly."""
        context, ids = np.split(feeds[TOKEN_IDS], [feeds[TOKEN_IDS].shape[1] // 2], axis=1)
        cache = self._filled({CONTEXT: context, TOKEN_IDS: ids})
        return {"logits": self.every_logit(ids, cache)}

    def stage(self, batches: Sequence[Tensors]) -> Staged:
        ids, cache = batches[0][TOKEN_IDS], self._filled(batches[0])

        def seconds() -> float:
            self.rewind(cache)
            started = time.perf_counter()
            self.step(ids, cache)
            return time.perf_counter() - started

        return Staged(seconds)

    def greedy(self, prompt: Array, count: int) -> list[int]:
        """The likeliest token, again and again."""
        ids, cache, written = prompt[None], self.empty(1, len(prompt) + count), []
        for _ in range(count):
            logits, cache = self.step(ids, cache)
            ids = logits[:, -1:].argmax(axis=2)
            written.append(int(ids[0, 0]))
        return written

    def _filled(self, feeds: Tensors) -> KvCache:
        ids = feeds[TOKEN_IDS]
        context = feeds.get(CONTEXT, ids[:, :0])
        cache = self.empty(len(ids), context.shape[1] + ids.shape[1])
        return self.step(context, cache)[1] if context.size else cache


class GraphDecoder(DecodingEngine):
    """Of an ONNX file, whose cache is among its inputs and outputs."""

    def __init__(self, setup: Setup, *, may_share: bool) -> None:
        assert setup.summary is not None
        assert setup.workload.language is not None
        self._summary: ModelSummary = setup.summary
        self._decoder = setup.workload.language.decoder
        self.presents = {
            x.name: present_of(x.name) for x in self._summary.inputs if x.name.startswith(PAST)
        }
        # The second branch of Optimum's merged files was traced for one token.
        self.continues_with_many = all(x.name != "use_cache_branch" for x in self._summary.inputs)
        # Only this operator can write the new keys and values into the buffer of the old ones.
        in_place = self._summary.operators.get("GroupQueryAttention", 0)
        self.shares_buffers = may_share and 2 * in_place == len(self.presents)

    def observed(self) -> dict[str, JsonValue]:
        dtype = next(x.dtype for x in self._summary.inputs if x.name in self.presents)
        size = sum(each.nbytes for each in self.zeros(1, 1, shared=True).values())
        return {
            "cache": "in place" if self.shares_buffers else "copied",
            "cache_type": dtype,
            "cache_bytes_a_token": size,
        }

    def zeros(self, batch: int, capacity: int, *, shared: bool) -> Tensors:
        return empty_cache(self._summary.inputs, self._decoder, batch, capacity if shared else 0)

    def inputs(self, ids: Array, cache: KvCache) -> Tensors:
        return step_inputs(self._summary.inputs, ids, cache.length)
