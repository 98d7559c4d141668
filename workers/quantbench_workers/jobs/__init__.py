"""The entry points: whole pieces of work, each done in a child process."""

from quantbench_workers.process import fork_server

PRELOAD = f"{__name__}.preload"


def warm_up(device: str | None = None) -> None:
    """Have later children start at once, pinned to the device. The earlier, the more it saves."""
    if device:
        from quantbench_workers.devices.discovery import pin_to

        pin_to(device)
    fork_server.start(preload=PRELOAD)
