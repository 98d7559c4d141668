"""A language model's memory: with ten times the text, and at a billion parameters.

MODEL is a transformers folder or hub name. The large model is generated, with random weights.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from common import print_table, quantbench, watched

_BILLION = """
import sys, transformers
config = transformers.LlamaConfig(
    vocab_size=32000, hidden_size=2048, intermediate_size=5632, num_hidden_layers=20,
    num_attention_heads=32, num_key_value_heads=4,
)
transformers.LlamaForCausalLM(config).save_pretrained(sys.argv[1])
"""


def with_more_text(model: str, text: Path, scratch: Path) -> None:
    rows, spec = [], {"variants": ["int8-weights"], "timing": {"loads": 1, "seconds": 0.1}}
    for times in (1, 10):
        (longer := scratch / f"{times}.txt").write_bytes(text.read_bytes() * times)
        cost = quantbench("run", model, "--data", longer, "--out", scratch / "out", spec=spec)
        rows.append([f"{longer.stat().st_size / 1e6:.1f}", f"{cost.peak_gb:.2f}"])
    print_table(("Text, MB", "Peak GB"), rows)


def with_a_billion_parameters(variants: list[str], scratch: Path) -> None:
    watched([sys.executable, "-c", _BILLION, model := scratch / "billion"])
    gigabytes = sum(each.stat().st_size for each in model.glob("*.safetensors")) / 1e9
    ids = np.random.default_rng(0).integers(32000, size=(4, 128))
    np.savez(tokens := scratch / "tokens.npz", input_ids=ids)
    rows = []
    for variant in variants:
        flags = "--variant", variant, "--calibration", tokens, "-o", scratch / "model.onnx"
        cost = quantbench("compress", model, *flags, spec={"text": {"window": 128}})
        rows.append(
            [
                variant,
                f"{cost.seconds:.0f}",
                f"{cost.peak_gb:.1f}",
                f"{cost.peak_gb / gigabytes:.2f}",
            ]
        )
    print_table(("Variant", "Seconds", "Peak GB", f"Over fp32's {gigabytes:.2f} GB"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--parts", default="text,billion")
    parser.add_argument("--variants", default="int4-weights", help="of the large model")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "text" in given.parts:
            with_more_text(given.model, given.text, Path(folder))
        if "billion" in given.parts:
            with_a_billion_parameters(given.variants.split(","), Path(folder))
