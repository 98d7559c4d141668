"""llama.cpp on the CPU. It is fed token ids, as when it was scored, and keeps its own cache."""

from collections.abc import Callable
from pathlib import Path

import llama_cpp
import numpy as np

from quantbench.portable.types import Settings, Tensors


def load(path: Path, settings: Settings) -> Callable[[Tensors], Tensors]:
    threads = {"n_threads": settings["threads"], "n_threads_batch": settings["threads"]}
    model = llama_cpp.Llama(str(path), n_ctx=settings["context"], verbose=False, **threads)

    def call(feeds: Tensors) -> Tensors:
        model.n_tokens = int(feeds["position_ids"][0, 0])  # it drops the cache beyond that
        model.eval(feeds["input_ids"][0].tolist())
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return {"logits": np.ctypeslib.as_array(logits, (1, 1, model.n_vocab())).copy()}

    return call
