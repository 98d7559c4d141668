"""How Gaudi's autocast chooses an operator's format."""

from pathlib import Path

# In the order in which they are asked, each with a few of its defaults.
_LISTS = {
    "bf16": ("LOWER_PRECISION", ["linear", "matmul", "softmax", "log_softmax", "layer_norm"]),
    "fp32": ("FP32", ["div", "embedding", "exp", "log", "pow"]),
}


def format_of(operator, environment):
    for precision, (variable, default) in _LISTS.items():
        path = environment.get(f"PT_HPU_AUTOCAST_{variable}_OPS_LIST")
        if operator in (Path(path).read_text().splitlines() if path else default):
            return precision
    return None
