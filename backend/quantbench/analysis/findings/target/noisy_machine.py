"""Other load or throttling widened the interval."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_settings
from quantbench.analysis.speed import SAME_WITHIN, relative_margin
from quantbench.schema.result import DeviceState, Finding, Measurement, Noise

KIND = FindingKind("noisy-machine", "The machine was busy", is_cause=False)

_BUSY_CORES = 0.25
_LOST_SHARE = 0.05
_STEADY_CLOCK = 0.95  # its lowest, as a share of its highest


def find(case: Case) -> Finding | None:
    for measurement in case.measurements:
        if (state := measurement.device_state) and (cause := _on_the_device(state)):
            return case.finding(
                KIND,
                f"{cause} while it was timed, so the latency may be too high and the speed-up "
                "less certain.",
                "Lock its clocks at a rate that it can hold, and leave it to quantbench alone.",
                {**state.model_dump(mode="json"), "margin": _margin(measurement)},
            )
        if (noise := measurement.noise) and (cause := _cause(noise, _margin(measurement))):
            return case.finding(
                KIND,
                f"{cause} while it was timed, so the latency may be too high and the speed-up "
                "less certain.",
                "Run it again on a quiet machine, or on one thread, which is disturbed far less.",
                {**noise.model_dump(), "margin": _margin(measurement)},
                spec=with_settings(case, "sweep", threads=[1])
                if measurement.threads != 1 and case.is_on_cpu
                else None,
            )
    return None


def _on_the_device(state: DeviceState) -> str | None:
    if state.other_processes:
        return "Other programs were using the device"
    # A busy card sits at its power cap, as it will in use. That is no noise while its clock holds.
    low, high = state.lowest_clock_mhz, state.highest_clock_mhz
    holds = low and high and low >= _STEADY_CLOCK * high
    if not state.throttled or (state.throttled == ("power cap",) and holds):
        return None
    return f"The device was throttled ({', '.join(state.throttled)})"


def _margin(measurement: Measurement) -> float:
    intervals = filter(None, [measurement.speedup, measurement.latency_interval_ms])
    return max(map(relative_margin, intervals), default=0.0)


def _cause(noise: Noise, margin: float) -> str | None:
    if noise.stolen >= _LOST_SHARE:
        return "A hypervisor or a CPU quota took the cores away"
    # On a large machine, other work may well go on without harm.
    if noise.other_cores >= _BUSY_CORES and (noise.waiting >= _LOST_SHARE or margin > SAME_WITHIN):
        return "Other programs kept the processor busy"
    return None
