"""How a result shows itself: as text for `print`, and with its charts in a notebook."""

import io
import shutil

from rich.console import Console

from quantbench.schema.result import Result
from quantbench_cli.terminal import print_result
from quantbench_frontend.exports.notebook import chart_outputs, result_html


def as_html(result: Result) -> str:
    return result_html(result)


def as_text(result: Result) -> str:
    console = Console(
        file=(text := io.StringIO()),
        width=shutil.get_terminal_size((120, 0)).columns,
        force_jupyter=False,
        force_terminal=False,
        markup=False,
        emoji=False,
        highlight=False,
    )
    print_result(result, console=console)
    return text.getvalue().rstrip()


def show(result: Result) -> None:
    """Each output has a plain text too, for IPython in a terminal."""
    from IPython.display import publish_display_data

    table = {"text/html": as_html(result), "text/plain": as_text(result)}
    for output in (table, *chart_outputs(result)):
        publish_display_data(output)
