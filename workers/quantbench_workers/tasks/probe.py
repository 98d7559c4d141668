"""Find out what this machine can run, without loading a runtime into the worker itself."""

import logging

from quantbench.errors import QuantbenchError
from quantbench.resources import RuntimeReport
from quantbench_workers.child import Child

log = logging.getLogger(__name__)


def probe_runtimes() -> dict[str, RuntimeReport]:
    try:
        with Child() as child:
            return child.call(_probe)
    except QuantbenchError as error:
        log.warning("The runtimes could not be probed. %s", error)
        return {}


def _probe() -> dict[str, RuntimeReport]:
    from quantbench_workers.runtimes import Available, probe_all

    return {
        name: RuntimeReport(available=True, device=found.device)
        if isinstance(found, Available)
        else RuntimeReport(available=False, reason=found.reason)
        for name, found in probe_all().items()
    }
