"""Progress in a log, where there are no bars."""

from unittest.mock import Mock

from quantbench.protocol.progress import Progress
from quantbench_cli import job_bars


def test_a_long_stage_gives_counts_and_an_estimate_in_few_lines(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(job_bars, "time", clock := Mock())

    with job_bars.JobBars() as bars:
        for second in range(30):
            clock.monotonic.return_value = second
            bars.update("Build int8", Progress(stage="Calibrating", done=10 * second, total=300))
        bars.finish("Build int8", None)

    assert capsys.readouterr().err.splitlines() == [
        "Build int8: Calibrating (0 of 300)",
        "Build int8: Calibrating (50 of 300, about 25 s left)",
        "Build int8: Calibrating (100 of 300, about 20 s left)",
        "Build int8: Calibrating (200 of 300, about 10 s left)",
        "Build int8: done",
    ]
