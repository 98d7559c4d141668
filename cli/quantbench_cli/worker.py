"""quantbench worker"""

from typing import Annotated

import typer

from quantbench.errors import BadInput
from quantbench_cli.options import Home


def worker(
    home: Home = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="The device that it measures on.")
    ] = "cpu",
    crew: Annotated[
        bool, typer.Option("--crew", hidden=True, help="Started by a server, and ends with it.")
    ] = False,
) -> None:
    """Do a server's jobs, one at a time. It needs the same settings as that server."""
    if device != "cpu":
        raise BadInput(
            f"This release has no worker for the device '{device}'.", "Use --device cpu."
        )

    from quantbench.settings import load_settings
    from quantbench_cli.service.crew import leave_with_server
    from quantbench_cli.service.startup import log_to_stderr, open_installation
    from quantbench_workers.tasks.worker import Worker

    log_to_stderr()
    if crew:
        leave_with_server()
    with open_installation(load_settings(home)) as installation:
        Worker(installation, device).work()
