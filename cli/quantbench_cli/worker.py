"""quantbench worker"""

from typing import Annotated

import typer

from quantbench_cli.options import Home


def worker(
    home: Home = None,
    device: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="cpu, cuda:0, rocm:0, hpu:0 or a UUID; several with commas, to train across "
            "them; or all, for one worker on the CPU and one on each accelerator.",
        ),
    ] = "cpu",
    crew: Annotated[
        bool, typer.Option("--crew", hidden=True, help="Started by another, and ends with it.")
    ] = False,
) -> None:
    """Do a server's jobs, one at a time. It needs the same settings as that server."""
    from quantbench_workers.devices import pin_to

    pinned = None if device.lower() == "all" else pin_to(device)

    from quantbench.settings import load_settings
    from quantbench_cli.service.crew import keep_until_stopped, leave_with_server
    from quantbench_cli.service.startup import begin_service, open_installation
    from quantbench_workers.tasks.worker import Worker

    begin_service(settings := load_settings(home))
    if crew:
        leave_with_server()
    with open_installation(settings) as installation:
        if pinned:
            Worker(installation, *pinned).work()
        else:
            keep_until_stopped(installation.settings.home)
