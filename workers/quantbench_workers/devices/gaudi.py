"""Intel's Gaudi cards, through hl-smi, which does not take hold of them."""

import csv
import subprocess

from quantbench.errors import Unsupported
from quantbench_workers.devices.card import Card, Gauges, Vendor


def _cards() -> list[Card]:
    try:
        rows = _query("uuid", "module_id", "name", "driver_version", "memory.total")
        # The module's id is its place in the machine, which unlike its index outlasts a reboot.
        return [
            Card("hpu", uuid, module, name, driver, _bytes(memory))
            for uuid, module, name, driver, memory in rows
        ]
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise Unsupported(
            "There is no Gaudi accelerator here, or hl-smi does not list it.",
            "Install Intel's Gaudi software; a container also needs --runtime=habana.",
        ) from error


def _gauges(card: Card) -> Gauges:
    """A process takes all the memory that is free, so hl-smi's figure says nothing of a model."""
    return Gauges()


def _query(*fields: str) -> list[list[str]]:
    command = ["hl-smi", "-Q", ",".join(fields), "-f", "csv,noheader,nounits"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    return [row for row in csv.reader(printed.splitlines(), skipinitialspace=True) if row]


def _bytes(mebibytes: str) -> int | None:
    return int(mebibytes) * 2**20 if mebibytes.isdigit() else None


GAUDI = Vendor("HABANA_VISIBLE_MODULES", _cards, _gauges)
