"""A language model, from the command line."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path
from statistics import median

import pytest
import yaml

from quantbench import Result
from quantbench.analysis.gates import Gates
from quantbench.bundle.exporting import export
from quantbench_frontend.exports.spreadsheet import as_csv
from tests.backend.bundle.bundles import printed, run_alone
from tests.builders import QUICK_TIMING
from tests.e2e.commands.running import read_result
from tests.language import save_gguf
from tests.support import missing, quantbench


def run(model, text, tmp_path, *flags, **spec):
    (config := tmp_path / "spec.yaml").write_text(yaml.safe_dump({"timing": QUICK_TIMING, **spec}))
    done = quantbench(
        "run", model, "--data", text, "--config", config, "--out", tmp_path / "out", *flags
    )
    return done, *read_result(tmp_path / "out")


def test_a_folder_and_a_text_are_all_that_it_takes(llama, text, tmp_path):
    done, result, variants = run(llama, text, tmp_path, "--gate-drop", "50", max_kl=0.005)

    assert done.returncode == 3, done.stderr
    assert "int4-weights on onnxruntime-cpu has a KL of" in done.stderr
    assert (result["workload"], result["data"]["scored"], result["data"]["calibrated"]) == (
        "text-generation",
        24,
        16,
    )
    kl = [
        variants[name]["quality"][0]["metrics"]["kl"]
        for name in ("fp32", "int8-weights", "int4-weights")
    ]
    assert 0 == kl[0] < kl[1] < 0.005 < kl[2]
    assert result["recommendation"]["variant"] != "int4-weights"
    for variant in variants.values():
        decode, prefill = variant["measurements"]
        assert (decode["phase"], decode["shapes"]) == (
            "decode",
            {"input_ids": [1, 1], "context": [1, 32]},
        )
        assert (prefill["phase"], prefill["shapes"]) == ("prefill", {"input_ids": [1, 32]})
        for timed, tokens in ((decode, 1), (prefill, 32)):
            rounds = [median(calls) for load in timed["raw_ms"] for calls in load]
            assert timed["throughput"] == pytest.approx(median(1000 * tokens / x for x in rounds))
        assert (tmp_path / "out" / variant["file"]).stat().st_size == variant["size_bytes"]

    differences = variants["int4-weights"]["quality"][0]["differences"]
    changed = next(each for each in differences if each["after"]["label"] != "the same")
    before, after = (
        [piece["text"] for piece in changed[side]["pieces"] if piece["mark"] == ""]
        for side in ("before", "after")
    )
    assert len(before) == len(after) == 1
    assert before != after
    assert "KL against size" in (tmp_path / "out" / "report.html").read_text()
    rows = list(csv.DictReader(io.StringIO(as_csv(Result.model_validate(result)))))
    assert (rows[-1]["phase"], float(rows[-1]["kl"])) == ("prefill", kl[2])

    bundle = check_bundle(tmp_path, changed["after"], variant="int4-weights")
    assert printed(bundle, "w5", "--chat") == printed(bundle, "user w5 </s>")
    check_genai(bundle, changed["after"])


def check_bundle(tmp_path, written, **choice):
    """From a folder that was moved, it continues a prompt as it did when it was scored."""
    bundle = export(
        shutil.move(tmp_path / "out", tmp_path / "moved"), tmp_path / "b", **choice
    ).parent
    [words] = map(str.split, printed(bundle, written["name"], "--max-tokens=8"))
    assert words == written["text"].split()[:8]
    return bundle


def check_genai(bundle, written):
    """By token ids, since its tokenizer knows no WordLevel model."""
    if not (genai := Path(sys.prefix, "genai")).is_dir():
        missing("onnxruntime-genai, which 'make test' installs,")
    numbers = json.loads((bundle / "tokenizer.json").read_text())["model"]["vocab"]
    prompt, wanted = ([numbers[x] for x in written[key].split()] for key in ("name", "text"))
    program = f"""if True:
        import sys
        sys.path.append({str(genai)!r})
        import onnxruntime_genai as og
        model = og.Model({str(bundle)!r})
        generator = og.Generator(model, og.GeneratorParams(model))
        generator.append_tokens({prompt})
        for _ in range(8):
            generator.generate_next_token()
        print(generator.get_sequence(0).tolist())
    """
    done = run_alone(bundle, "-c", program)
    assert done.stdout == f"{prompt + wanted[:8]}\n", done.stderr


def test_a_gguf_file_is_scored_and_timed_against_onnxruntimes_fp32(
    llama_cpp, llama, text, tmp_path
):
    file = save_gguf(llama, tmp_path / "theirs.gguf", "Q8_0")
    done, result, variants = run(
        llama, text, tmp_path, variants=[{"name": "theirs", "file": str(file)}]
    )

    assert done.returncode == 0, done.stderr
    assert [each["runtime"] for each in result["targets"]] == ["onnxruntime-cpu", "llama-cpp"]
    statuses = {
        name: [x["status"] for x in each["measurements"]] for name, each in variants.items()
    }
    assert statuses == {
        "fp32": ["ok"] * 2 + ["skipped"] * 2,
        "theirs": ["skipped"] * 2 + ["ok"] * 2,
    }
    [quality] = variants["theirs"]["quality"]
    assert 0 < quality["metrics"]["kl"] < 0.002
    assert variants["theirs"]["measurements"][2]["speedup"]["value"] > 0
    assert (
        "99th percentile"
        in (tmp_path / "out" / "report.html").read_text().partition("output on llama-cpp")[2]
    )
    checks = Gates(drop=50, speedup=0.001).check(Result.model_validate(result))
    assert [(each.passed, each.words[:19]) for each in checks] == [
        (True, "theirs on llama-cpp")
    ] * 2
    assert (tmp_path / "out" / variants["theirs"]["file"]).read_bytes() == file.read_bytes()
    check_bundle(tmp_path, quality["differences"][0]["after"], variant="theirs")


def test_too_little_text_is_refused_before_any_build(llama, tmp_path):
    (text := tmp_path / "short.txt").write_text("w1 w2 w3 w4 w5")
    done, *_ = run(llama, text, tmp_path)

    assert (done.returncode, "Build" in done.stderr) == (2, False)
    assert "has 5 tokens, and at least 3 windows of 64" in done.stderr
