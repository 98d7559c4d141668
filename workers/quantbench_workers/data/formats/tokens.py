"""Turn text into a model's input."""

from pathlib import Path
from typing import Any

import numpy as np

from quantbench.extras import needing
from quantbench.inputs.tables import TOKEN_INPUTS, TablePlan
from quantbench_workers.arrays import Tensors


def open_tokenizer(path: Path, plan: TablePlan, pad_id: int) -> Any:
    with needing("hub", "Text"):
        from tokenizers import Tokenizer
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.enable_truncation(plan.max_length)
    tokenizer.no_padding()
    if plan.padded:
        tokenizer.enable_padding(pad_id=pad_id, length=plan.max_length)
    return tokenizer


def as_inputs(encoding: Any) -> Tensors:
    parts = encoding.ids, encoding.attention_mask, encoding.type_ids
    return {name: np.array(x, np.int64) for name, x in zip(TOKEN_INPUTS, parts, strict=True)}
