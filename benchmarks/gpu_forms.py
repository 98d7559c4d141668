"""The accuracy of a classifier's files for TensorRT, run in onnxruntime on the CPU."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from common import files_of, print_table, quantbench
from quantbench.analysis.quality import paired_drop, sqnr_db

BATCH = 16


def logits_of(model: Path, samples: dict[str, np.ndarray]) -> np.ndarray:
    """Each quantizer runs as written: the processor's fused int8 kernels may saturate."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    batches = (
        {each.name: samples[each.name][start : start + BATCH] for each in session.get_inputs()}
        for start in range(0, len(samples["labels"]), BATCH)
    )
    return np.concatenate([session.run(None, each)[0] for each in batches])


def rows(workload: Path, presets: list[str], home: Path) -> Iterator[tuple[str, ...]]:
    model, calibration, evaluation = files_of(workload)
    samples = dict(np.load(evaluation))
    reference = logits_of(model, samples)
    was_right = reference.argmax(1) == samples["labels"]
    yield "fp32", f"{100 * was_right.mean():.1f}", "", "", ""
    for preset in presets:
        flags = "--variant", preset, "--for", "tensorrt", "--calibration", calibration
        quantbench("compress", model, *flags, "-o", home / "variant.onnx", home=home)
        logits = logits_of(home / "variant.onnx", samples)
        is_right = logits.argmax(1) == samples["labels"]
        drop = paired_drop(sum(was_right & ~is_right), sum(is_right & ~was_right), len(logits))
        yield (
            preset,
            f"{100 * is_right.mean():.1f}",
            f"{drop.value:.1f} ({drop.low:.1f} to {drop.high:.1f})",
            f"{100 * np.mean(logits.argmax(1) == reference.argmax(1)):.1f}",
            f"{sqnr_db(np.sum(reference**2), np.sum((logits - reference) ** 2)):.1f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, help="the folder of one workload")
    parser.add_argument("presets", nargs="*", default=["int8", "int8-fp16", "fp8"])
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        headers = asked.workload.name, "Top-1", "Drop", "Agreement", "SQNR"
        print_table(headers, rows(asked.workload.absolute(), asked.presets, Path(temporary)))
