"""quantbench serve"""

from typing import Annotated

import typer

from quantbench_cli.options import Home


def serve(
    host: Annotated[
        str, typer.Option(metavar="H", help="Any but a loopback address needs accounts.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free one.")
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
