"""The flags for a user's CI, which `run` and `submit` share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantbench.errors import BadInput
from quantbench_cli.options import existing_file, pairs_from

if TYPE_CHECKING:
    from quantbench.analysis.gates import Gates
    from quantbench.schema.options.tags import Tags
    from quantbench.schema.result import Result

GATE_MISSED = 3
_PANEL = "For CI. A missed gate exits with 3"


def _option(*names: str, metavar: str, help: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=_PANEL)


Drop = Annotated[
    float | None, _option(metavar="POINTS", help="The most accuracy that a variant may lose.")
]
Speedup = Annotated[
    float | None, _option(metavar="X", help="The speed-up that each variant must reach.")
]
Slowdown = Annotated[
    float | None,
    _option(metavar="PERCENT", help="The largest slowdown allowed against --baseline."),
]
Baseline = Annotated[
    str | None,
    _option(metavar="RUN", help="A result.json or its folder; for submit, also a run's id."),
]
Summary = Annotated[
    Path | None, _option(metavar="FILE", help="Add a Markdown summary to this file.")
]
Commit = Annotated[str | None, _option(metavar="TEXT", help="Record a commit on the run.")]
Labels = Annotated[
    list[str] | None,
    _option("--label", metavar="NAME=VALUE", help="Add this label to the run. It may be repeated."),
]


def gates_from(
    drop: float | None,
    speedup: float | None,
    slowdown: float | None,
    baseline: str | None,
    fetch: "Callable[[int], Result] | None" = None,
) -> "Gates":
    from quantbench.analysis.gates import Gates

    if (slowdown is None) != (baseline is None):
        raise BadInput("--gate-slowdown and --baseline go together.", "Give both, or neither.")
    if baseline is None:
        return Gates(drop, speedup)
    earlier = (
        fetch(int(baseline)) if fetch and baseline.isdecimal() else read_result(Path(baseline))
    )
    return Gates(drop, speedup, slowdown, earlier)


def tags_from(commit: str | None, labels: list[str] | None) -> "Tags":
    from pydantic import ValidationError

    from quantbench.schema.options.tags import Tags

    try:
        return Tags(commit=commit or None, labels=pairs_from(labels))
    except ValidationError as error:
        raise BadInput(
            "A --commit or --label cannot be used.",
            "Give up to 20 labels as NAME=VALUE, each text one line of up to 200 characters.",
        ) from error


def check_summary_path(summary: Path | None) -> None:
    from quantbench_cli.local.runner import check_writable

    if summary and summary.is_dir():
        raise BadInput(f"'{summary}' is a folder.", "Give --summary the path of a file.")
    if summary and not summary.exists():
        check_writable(summary.parent)


def report(result: "Result", gates: "Gates", summary: Path | None, link: str | None = None) -> None:
    """Exits if a gate is missed, unless the run itself has failed, which is the graver news."""
    from quantbench.storage.disks import note_use
    from quantbench_frontend.exports.summary import markdown_summary

    checks = gates.check(result)
    if summary:
        summary.parent.mkdir(parents=True, exist_ok=True)
        note_use(summary.parent.absolute())
        with summary.open("a", encoding="utf-8") as file:  # as $GITHUB_STEP_SUMMARY wants
            file.write(markdown_summary(result, checks, link))
    for each in checks:
        print(f"Gate {'passed' if each.passed else 'missed'}: {each.words}", file=sys.stderr)
    if not (result.failure or all(each.passed for each in checks)):
        raise typer.Exit(GATE_MISSED)


def read_result(path: Path) -> "Result":
    from quantbench.schema.result import Result

    return Result.load(existing_file(path / "result.json" if path.is_dir() else path))
