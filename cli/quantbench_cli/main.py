"""The `quantbench` command. Each command imports its machinery late, so that --help is quick."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperGroup

from quantbench.errors import BadInput, QuantbenchError
from quantbench.version import __version__
from quantbench_cli.commands import importing, monitoring, runs, upkeep, users
from quantbench_cli.commands.compress import compress
from quantbench_cli.commands.getting_started import doctor, example, schema
from quantbench_cli.commands.run import run, tune
from quantbench_cli.commands.serve import serve, worker
from quantbench_cli.commands.submit import submit
from quantbench_cli.epilogs import add_examples


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Typer's own flags default to None, and to check that it imports pydantic, which takes
        # a quarter of the time of a command's --help.
        for flag in self.get_params(ctx):
            flag.default = False
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    epilog="Example: quantbench run model.onnx --data samples.npz --out results",
)
_command: Callable[..., None]
for _command in (run, tune, compress, submit):
    app.command(rich_help_panel="Measure")(_command)
app.command("list", rich_help_panel="Runs")(runs.list_runs)
for _command in (runs.show, runs.compare, runs.download, runs.export, runs.note, runs.cancel):
    app.command(rich_help_panel="Runs")(_command)
for _command in (
    serve,
    worker,
    upkeep.migrate,
    upkeep.cleanup,
    upkeep.verify,
    upkeep.backup,
    upkeep.restore,
):
    app.command(rich_help_panel="Service")(_command)
for _command in (example, doctor, schema):
    app.command(rich_help_panel="Getting started")(_command)
app.add_typer(importing.app, name="import", rich_help_panel="Measure")
app.add_typer(monitoring.schedules, name="schedule", rich_help_panel="Runs")
app.add_typer(monitoring.alerts, name="alert", rich_help_panel="Runs")
app.add_typer(users.app, name="user", rich_help_panel="Service")
add_examples(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"quantbench {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Find the fastest variant of a model that keeps its accuracy, on your hardware."""


def main() -> None:
    """Exit with 0 when done, 1 on failure and 2 on bad input. Only debugging shows a traceback."""
    # Otherwise a quarter of a start and an end goes to looking for garbage among the libraries.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    debugging = bool(os.environ.get("QUANTBENCH_DEBUG"))
    if debugging:
        logging.basicConfig()
        logging.getLogger("quantbench_workers").setLevel(logging.DEBUG)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every encoding has × and –
        sys.stdout.reconfigure(errors="replace")
    # As an exception, so that children are ended and scratch files removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except Exception as error:
        if debugging:
            raise
        from quantbench.storage.disks import full_disk

        reason = full_disk(error) or error
        print(f"Error: {_in_words(reason)}", file=sys.stderr)
        sys.exit(2 if isinstance(reason, BadInput) else 1)


def _in_words(error: Exception) -> str:
    if isinstance(error, QuantbenchError | OSError):
        return str(error)
    return (
        f"Unexpected {type(error).__name__}: {error}. This is a fault in quantbench; "
        "please report it, with the output under QUANTBENCH_DEBUG=1."
    )
