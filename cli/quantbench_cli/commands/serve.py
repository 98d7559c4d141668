"""quantbench serve and worker"""

from pathlib import Path
from typing import Annotated

import typer

from quantbench.errors import QuantbenchError
from quantbench_cli.options import Home


def serve(
    host: Annotated[
        str, typer.Option(metavar="H", help="Addresses other than loopback need a login.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free port.")
    ] = 8000,
    home: Home = None,
    workers: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=256,
            help="Workers on the CPU. Unless 0, each accelerator gets one too.",
        ),
    ] = 1,
    example: Annotated[
        bool, typer.Option("--example", help="Queue the built-in example, unless it has run here.")
    ] = False,
) -> None:
    """Start the dashboard, the API and workers, all in one."""
    from quantbench.settings import load_settings
    from quantbench_cli.service.server import run_server
    from quantbench_cli.service.startup import begin_service

    begin_service(settings := load_settings(home))
    run_server(settings, host, port, workers, example)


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
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Start nothing. Exit with 1 unless this host has a worker online."
        ),
    ] = False,
    in_pool: Annotated[
        bool, typer.Option("--crew", hidden=True, help="Started by another, and ends with it.")
    ] = False,
) -> None:
    """Do a server's jobs, one at a time. It needs the same settings as that server."""
    if check:
        _check(home)
        return

    from quantbench_workers.devices.discovery import pin_to

    pinned = None if device.lower() == "all" else pin_to(device)

    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import begin_service, open_installation
    from quantbench_cli.service.worker_pool import keep_until_stopped, leave_with_server
    from quantbench_workers.jobs import warm_up
    from quantbench_workers.tasks.worker import Worker

    begin_service(settings := load_settings(home))
    if in_pool:
        leave_with_server()
    with open_installation(settings) as installation:
        if pinned:
            warm_up()
            Worker(installation, *pinned).work()
        else:
            keep_until_stopped(installation.settings.home)


def _check(home: Path | None) -> None:
    import socket

    from quantbench.server.queue.matching import KnownWorkers
    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import open_installation

    with (
        open_installation(load_settings(home), migrate=False) as installation,
        installation.database.reading() as session,
    ):
        online, host = KnownWorkers.read(session).online_with(None), socket.gethostname()
    if not any(name.rpartition(":")[0] == host for name in online):
        raise QuantbenchError(f"No worker on {host} is online.", "Its log says why.")
