"""Run the conformance suite on one target, as a measurement would run there."""

from dataclasses import replace

from quantbench.errors import QuantbenchError
from quantbench.schema.options.targets import PlannedTarget
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.devices.lock import holding
from quantbench_workers.jobs.conformance import Check, conform
from quantbench_workers.measure.runtime_context import venue_for
from quantbench_workers.process.child import Child
from quantbench_workers.runtimes.base import Available
from quantbench_workers.workspace import Workspace


def self_test(planned: PlannedTarget, found: Available, workspace: Workspace) -> list[Check]:
    venue = venue_for(planned, workspace)
    setup = replace(venue.common, threads=usable_cores())
    uuids = [card.uuid for card in venue.cards]
    try:
        with holding(workspace.lock_dir, uuids, to_time=True), Child(env=venue.env) as child:
            return child.call(conform, venue.runtime, found, setup, not venue.cards, workspace)
    except QuantbenchError as error:
        return [Check(name="it runs", status="failed", detail=str(error))]
