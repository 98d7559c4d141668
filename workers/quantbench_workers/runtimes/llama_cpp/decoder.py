"""A GGUF file, with one sequence of llama.cpp's cache for each row of a batch."""

import os
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from pydantic import JsonValue

from quantbench.errors import Unsupported
from quantbench_workers.arrays import Array
from quantbench_workers.runtimes.decoding import DecodingEngine, KvCache

_api: Any = llama_cpp
_ERROR = 4  # of its log levels
_errors: list[str] = []


def _note(level: int, text: bytes, _: object) -> None:
    if level == _ERROR:
        _errors.append(text.decode(errors="replace").strip())


_listener = _api.llama_log_callback(_note)  # it must outlive every call


class LlamaDecoder(DecodingEngine):
    def __init__(self, path: Path, threads: int) -> None:
        _api.llama_log_set(_listener, None)
        _api.llama_backend_init()
        settings = _api.llama_model_default_params()
        settings.n_gpu_layers = 0
        self._model = _api.llama_model_load_from_file(os.fsencode(path), settings)
        if not self._model:
            raise _failure("load", "A newer llama-cpp-python may know its architecture.")
        self._vocabulary = _api.llama_vocab_n_tokens(_api.llama_model_get_vocab(self._model))
        self._threads, self._context, self._size = threads, None, (0, 0)

    def empty(self, batch: int, capacity: int) -> KvCache:
        """There is one at a time. Each step first drops what lies beyond its cache's length."""
        if (batch, capacity) != self._size:
            self._free_context()
            settings = _api.llama_context_default_params()
            settings.n_ctx = settings.n_batch = batch * capacity
            settings.n_seq_max = batch
            settings.n_threads = settings.n_threads_batch = self._threads
            self._context = _api.llama_init_from_model(self._model, settings)
            if not self._context:
                raise _failure("make a cache for", "Use smaller sizes.")
            self._size = batch, capacity
        return KvCache(0, None)

    def step(self, ids: Array, cache: KvCache) -> tuple[Array, KvCache]:
        return self._decode(ids, cache, 1), KvCache(cache.length + ids.shape[1], None)

    def every_logit(self, ids: Array, cache: KvCache) -> Array:
        return self._decode(ids, cache, ids.shape[1])

    def observed(self) -> dict[str, JsonValue]:
        return {"cache": "in place", "cache_type": "float16", "head": "last token only"}

    def close(self) -> None:
        self._free_context()
        _api.llama_model_free(self._model)

    def _decode(self, ids: Array, cache: KvCache, last: int) -> Array:
        """Give the logits of each row's `last` tokens."""
        _api.llama_memory_seq_rm(_api.llama_get_memory(self._context), -1, cache.length, -1)
        batch = _api.llama_batch_init(ids.size, 0, 1)
        try:
            batch.n_tokens = ids.size
            for index, ((row, place), token) in enumerate(np.ndenumerate(ids)):
                batch.token[index], batch.pos[index] = int(token), cache.length + place
                batch.n_seq_id[index], batch.seq_id[index][0] = 1, row
                batch.logits[index] = place >= ids.shape[1] - last
            if _api.llama_decode(self._context, batch):
                raise _failure("run", "")
        finally:
            _api.llama_batch_free(batch)
        shape = len(ids), last, self._vocabulary
        return np.ctypeslib.as_array(_api.llama_get_logits(self._context), shape).copy()

    def _free_context(self) -> None:
        if self._context:
            _api.llama_free(self._context)
        self._context, self._size = None, (0, 0)


def _failure(verb: str, remedy: str) -> Unsupported:
    said = " ".join(_errors).rstrip(".")
    _errors.clear()
    return Unsupported(f"llama.cpp cannot {verb} it: {said or 'it gives no reason':.400}.", remedy)
