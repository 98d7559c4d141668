"""benchmarks/first_card.py, small and on the processor."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness.card_report import Outcome, failures, support_rows

SCRIPT = Path(__file__).parents[3] / "benchmarks/first_card.py"
SERVERS_PACKAGES = [
    *("alembic", "argon2", "celery", "cronsim", "fastapi", "prometheus_client"),
    *("sqlalchemy", "structlog", "uvicorn"),
]


def test_it_runs_without_the_servers_packages_and_claims_only_what_ran(tmp_path):
    for name in SERVERS_PACKAGES:
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    out = tmp_path / "out"

    done = subprocess.run(
        [sys.executable, SCRIPT, out, "--device=cpu", "--small", "--minutes=30"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr + (out / "log.txt").read_text()
    doctor, _transformer, _finetuning = json.loads((out / "results.json").read_text())
    assert [each["name"] for each in doctor["runtimes"]] == ["torch-cpu"]
    rows, report = (out / "support.md").read_text(), (out / "report.md").read_text()
    assert "Timed: fp32, fp16, int8. Only scored: fp8." in rows
    assert "Timed: fp32, finetuned." in rows
    assert "cuda" not in rows
    assert " int8" in next(x for x in report.splitlines() if x.startswith("| int8 |"))


def test_a_step_that_failed_claims_no_hardware():
    broken = {"status": "failed", "reason": "It crashed.", "target": "t1"}
    variant = {"name": "fp32", "status": "ok", "quality": [], "measurements": [broken]}
    target = {"id": "t1", "runtime": "torch-cuda", "device": "H100"}
    outcomes = [
        Outcome("late", 20, "It was stopped after 20 s.", None),
        Outcome("broken", 1, None, {"targets": [target], "variants": [variant]}),
    ]

    assert "Run on hardware" not in support_rows(outcomes)
    assert [*map(failures, outcomes)] == [["It was stopped after 20 s."], ["fp32: It crashed."]]
