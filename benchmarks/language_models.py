"""A language model's variants beside onnxruntime-genai's and llama.cpp's files.

MODEL is a transformers folder, and TEXTS has calibration.txt and evaluation.txt. It needs
onnxruntime-genai, the llama-cpp extra, llama.cpp's programs on the PATH, and the model as a float32
GGUF file from llama.cpp's converter. The peers' files are kept in WORK, and made only once.

Our files and llama.cpp's importance matrix calibrate on the same 32 windows, of other articles than
those that are scored. Each file is scored in its own kernels, and all are timed in one run, at 128
tokens and batch size 1. To compare our scores with llama-perplexity's, put one build of llama.cpp
under both: the published figures use build 6191.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from common import print_table, quantbench, watched
from quantbench import Result
from quantbench.schema.workloads import TextGeneration
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.models.check import inspect_model
from quantbench_workers.runtimes.base import Setup
from quantbench_workers.runtimes.registry import RUNTIMES

GGUF = ("Q4_0", "IQ4_NL", "Q4_K_M", "Q8_0")
WINDOW, WINDOWS, PROMPT, NEW_TOKENS, ROUNDS = 512, 12, 128, 64, 15
ALL_IN_FOUR_BITS = {"name": "int4-only", "steps": [{"quantize": {"weights": {"type": "int4"}}}]}


def make_peers(model: Path, texts: Path, f32: Path, work: Path) -> None:
    """llama.cpp's importance matrix is from as many windows as ours calibrate on."""
    builder = sys.executable, "-m", "onnxruntime_genai.models.builder"
    matrix, sizes = work / "imatrix.gguf", ("-c", WINDOW, "--chunks", 32)
    commands = {
        work / "genai": [
            *builder,
            "-i",
            model,
            "-o",
            work / "genai",
            "-p",
            "int4",
            "-e",
            "cpu",
            "-c",
            work / "cache",
        ],
        matrix: ["llama-imatrix", "-m", f32, "-f", texts / "calibration.txt", *sizes, "-o", matrix],
    }
    for kind in GGUF:
        file = work / f"{kind}.gguf"
        commands[file] = ["llama-quantize", "--imatrix", matrix, f32, file, kind]
    for made, command in commands.items():
        if not made.exists():
            watched(command)


def run(model: Path, work: Path, name: str, *flags: object, **spec: object) -> Result:
    spec |= {"text": {"windows": WINDOWS}}
    quantbench("run", model, *flags, "--out", work / name, spec=spec, home=work / "home")
    return Result.model_validate_json((work / name / "result.json").read_bytes())


def brought(work: Path, kinds: tuple[str, ...]) -> list[dict[str, str]]:
    return [{"name": kind, "file": str(work / f"{kind}.gguf")} for kind in kinds]


def side_by_side(model: Path, texts: Path, work: Path) -> None:
    genai = {"name": "genai-int4", "file": str(work / "genai")}
    variants = ["int8-weights", "int4-weights", ALL_IN_FOUR_BITS, genai, *brought(work, GGUF)]
    flags = "--data", texts / "evaluation.txt", "--calibration", texts / "calibration.txt"
    result, rows = run(model, work, "side-by-side", *flags, variants=variants), []
    for variant in result.variants:
        [quality], timed = variant.quality, [x for x in variant.measurements if x.speedup]
        kl = quality.intervals["kl"]
        rows.append(
            [
                variant.name,
                f"{variant.size_bytes / 1e6:.1f}",
                f"{kl.value:.4f} ({kl.low:.4f}–{kl.high:.4f})",
                f"{quality.agreement:.1f}",
                f"{quality.value:.2f}",
                *(
                    f"{x.throughput:.0f}, {x.speedup.value:.2f}× "
                    f"({x.speedup.low:.2f}–{x.speedup.high:.2f})"
                    for x in timed
                ),
            ]
        )
    print_table(("File", "MB", "KL", "Same top token", "Perplexity", "Decode", "Prefill"), rows)


def against_genais_loop(work: Path) -> None:
    """Both write greedily from its file, in turns. Its clock starts after the prompt, like ours."""
    import onnxruntime_genai as genai

    found = inspect_model(work / "genai", "genai", work / "scratch")
    config = genai.Config(str(work / "genai"))
    threads = {"session_options": {"intra_op_num_threads": usable_cores()}}  # its default is half
    config.overlay(json.dumps({"model": {"decoder": threads}}))
    theirs = genai.Model(config)
    setup = Setup(
        usable_cores(), workload=TextGeneration(found.summary.decoder), summary=found.summary
    )
    prompt = np.random.default_rng(0).integers(1000, 2000, PROMPT)

    def their_seconds() -> float:
        settings, length = genai.GeneratorParams(theirs), PROMPT + NEW_TOKENS + 1
        settings.set_search_options(max_length=length, min_length=length, do_sample=False)
        generator = genai.Generator(theirs, settings)
        generator.append_tokens(prompt)
        generator.generate_next_token()
        started = time.perf_counter()
        for _ in range(NEW_TOKENS):
            generator.generate_next_token()
        return time.perf_counter() - started

    def our_seconds() -> float:
        logits, cache = ours.step(prompt[None], ours.empty(1, PROMPT + NEW_TOKENS))
        started = time.perf_counter()
        for _ in range(NEW_TOKENS):
            logits, cache = ours.step(logits[:, -1:].argmax(axis=2), cache)
        return time.perf_counter() - started

    with RUNTIMES["onnxruntime-cpu"].load(found.files[found.entry], setup) as ours:
        rounds = []
        for _ in range(ROUNDS):
            turns = random.sample([their_seconds, our_seconds], 2)
            # The pause lets the other's threads stop spinning.
            seconds = {turn: time.sleep(0.3) or turn() for turn in turns}
            rounds.append((seconds[their_seconds], seconds[our_seconds]))
    ratios = sorted(their / our for their, our in rounds)
    rate = NEW_TOKENS / statistics.median(their for their, _ in rounds)
    print(
        f"Our loop reaches {statistics.median(ratios):.2f} ({ratios[0]:.2f}–{ratios[-1]:.2f}) of "
        f"onnxruntime-genai's {rate:.0f} tokens a second.\n"
    )


def against_llama_perplexity(model: Path, texts: Path, f32: Path, work: Path) -> None:
    """It takes a text's first windows, so both get a text of just those."""
    tokenizer, head = Tokenizer.from_file(str(model / "tokenizer.json")), work / "head.txt"
    ids = tokenizer.encode((texts / "evaluation.txt").read_text("utf-8")).ids
    head.write_text(tokenizer.decode(ids[: WINDOWS * WINDOW + WINDOW // 2]), "utf-8")
    logits = "--kl-divergence-base", work / "f32.logits"
    watched(["llama-perplexity", "-m", f32, "-f", head, "-c", WINDOW, *logits])
    command = [
        "llama-perplexity",
        "-m",
        work / "Q4_K_M.gguf",
        "-c",
        WINDOW,
        *logits,
        "--kl-divergence",
    ]
    said = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout
    timing = {"loads": 1, "seconds": 0.1}
    result = run(
        model, work, "head", "--data", head, variants=brought(work, ("Q4_K_M",)), timing=timing
    )
    ours = result.variant("Q4_K_M").quality[0].intervals
    print_table(
        ("Q4_K_M", "quantbench", "llama-perplexity"),
        (
            (
                name,
                f"{ours[name].value:.4f} ({ours[name].low:.4f}–{ours[name].high:.4f})",
                re.search(rf"{label}\s*:\s*(\S+)", said)[1],
            )
            for name, label in (("perplexity", r"Mean PPL\(Q\)"), ("kl", r"Mean\s+KLD"))
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "texts", "f32_gguf", "work"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--parts", default="files,loop,perplexity")
    given = parser.parse_args()
    given.work.mkdir(exist_ok=True)
    make_peers(given.model, given.texts, given.f32_gguf, given.work)
    if "loop" in given.parts:
        against_genais_loop(given.work)
    if "files" in given.parts:
        side_by_side(given.model, given.texts, given.work)
    if "perplexity" in given.parts:
        against_llama_perplexity(given.model, given.texts, given.f32_gguf, given.work)
