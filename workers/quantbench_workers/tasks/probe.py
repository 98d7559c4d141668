"""Find out what this worker can run, without loading a runtime into the worker itself."""

import logging

from quantbench.errors import QuantbenchError
from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.options.targets import RUNTIME_NAMES, DeviceKind, device_kinds
from quantbench_workers.process.child import Helper

log = logging.getLogger(__name__)


def probe_runtimes(kind: DeviceKind) -> dict[str, RuntimeReport]:
    """A library that crashes costs only its own runtime."""
    reports = {}
    with Helper() as helper:
        for name in RUNTIME_NAMES:
            try:
                reports[name] = helper.call(_probe, name, kind)
            except QuantbenchError as error:
                log.warning("%s could not be probed. %s", name, error)
                reports[name] = RuntimeReport(available=False, reason=str(error))
    return reports


def _probe(name: str, kind: DeviceKind) -> RuntimeReport:
    from quantbench_workers.devices.discovery import every_card
    from quantbench_workers.runtimes.registry import Available, probe

    kinds = device_kinds(name)
    if kind not in kinds:
        # Without opening a device that belongs to another worker.
        others = (device for device, card in every_card().items() if card.kind in kinds)
        if other := "cpu" if kinds == ("cpu",) else next(others, None):
            reason = f"It needs a worker with --device {other}."
            return RuntimeReport(available=False, reason=reason)
    if isinstance(found := probe(name), Available):
        return RuntimeReport(available=True, device=found.device, machine=found.machine)
    return RuntimeReport(available=False, reason=found.reason)
