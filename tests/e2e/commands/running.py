"""`quantbench run`, with quick timing."""

import json

import yaml

from tests.builders import QUICK_TIMING
from tests.release.releases import check_released_clients_read
from tests.support import quantbench


def run(folder, out, *arguments, data=True, before=None, **spec):
    """`before` is called in the new process, to restrict it."""
    config = out.parent / "spec.yaml"
    config.write_text(yaml.safe_dump({"timing": QUICK_TIMING, **spec}))
    samples = ["--data", folder / "evaluation.npz"] if data else []
    flags = *samples, "--config", config, "--out", out, *arguments
    done = quantbench("run", folder / "model.onnx", *flags, preexec_fn=before)
    assert "Traceback" not in done.stderr
    if (out / "result.json").exists():
        check_released_clients_read(read_result(out)[0])
    return done, *read_result(out)


def read_result(out):
    """The result, and its variants by name."""
    result = json.loads((out / "result.json").read_text()) if out.exists() else {"variants": []}
    return result, {variant["name"]: variant for variant in result["variants"]}


def findings_of(variant):
    return {finding["code"]: finding for finding in variant["findings"]}
