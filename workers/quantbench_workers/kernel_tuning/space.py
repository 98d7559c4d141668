"""The schedules that a kernel can have: ours for integer kernels, MetaSchedule's for others."""

import json
import math
from typing import Any, NamedTuple

from tvm.s_tir import Schedule, meta_schedule
from tvm.s_tir.schedule import Trace

from quantbench.schema.kernel_tuning import Decisions
from quantbench_workers.kernel_tuning.sketch import Decision, Knob, Sketch, short_hash
from quantbench_workers.runtimes.tvm.relax.integers.schedule import (
    integer_schedules,
    is_integer_kernel,
)
from quantbench_workers.runtimes.tvm.relax.machine import Machine

_PLACES = 16  # at which a block may be computed. TVM takes the nearest that there is
_FIRST_PLACE = -2  # inlined; then at the root, and then in each loop
_SHAPING = ("CacheRead", "CacheWrite", "ComputeAt", "ReverseComputeAt", "Reorder", "RFactor")


class Scheduled(NamedTuple):
    module: Any
    decisions: Decisions  # as TVM took them
    trace: str


class Space:
    def __init__(self, kernel: Any, machine: Machine) -> None:
        self._kernel, self._finishing = kernel, []
        if not machine.is_gpu and is_integer_kernel(kernel):
            schedules = integer_schedules(kernel, sampled=True)
        else:
            # By kind and not by target, whose own rules ask for intrinsics that do not compile.
            kind = machine.description["kind"]
            self._finishing = meta_schedule.Postproc.create(kind)
            generator = meta_schedule.space_generator.PostOrderApply(
                sch_rules=meta_schedule.ScheduleRule.create(kind),
                postprocs=self._finishing,
                mutator_probs={},
            )
            context = meta_schedule.TuneContext(
                kernel, target=machine.target, space_generator=generator, num_threads=1
            )
            schedules = context.generate_design_space()
        traces = [json.loads(_as_json(each.trace.simplified(True))) for each in schedules]
        self.sketches = [_sketch(number, *trace) for number, trace in enumerate(traces)]
        self._traces = dict(zip((each.name for each in self.sketches), traces, strict=True))

    def scheduled(self, sketch: str, decisions: Decisions) -> Scheduled | None:
        """None if these decisions make no valid kernel, as when it needs too many threads."""
        steps, sampled = self._traces[sketch]
        given = [
            [place, _for_tvm(steps[place][0], decision)]
            for (place, _), decision in zip(sampled, decisions, strict=True)
        ]
        schedule = Schedule(self._kernel, error_render_level="none", seed=1)
        try:
            Trace.apply_json_to_schedule([steps, given], schedule)
            _, taken = json.loads(_as_json(schedule.trace))
            schedule.enter_postproc()
            if not all(each.apply(schedule) for each in self._finishing):
                return None
        except Exception:  # TVM raises errors of every built-in type
            return None
        decided = tuple(_from_tvm(steps[place][0], value) for place, value in taken)
        return Scheduled(schedule.mod, decided, _as_json(schedule.trace))


def _as_json(trace: Any) -> str:
    return json.dumps(trace.as_json(False), default=lambda number: number.value)


def _sketch(number: int, steps: list[Any], sampled: list[Any]) -> Sketch:
    knobs = tuple(_knob(steps[place], value) for place, value in sampled)
    shaping = [kind for kind, *_ in steps if kind in _SHAPING]
    family = short_hash([number, shaping, [(each.kind, each.parts) for each in knobs]])
    return Sketch(name=f"{family:.8}-{short_hash(steps):.8}", knobs=knobs)


def _knob(step: list[Any], value: Any) -> Knob:
    kind, _, attributes, _ = step
    if kind == "SamplePerfectTile":
        parts, most = attributes
        size = math.prod(value)
        return Knob(kind="tile", size=size, parts=parts, most_innermost=most if most > 0 else None)
    return Knob(kind="choice", size=len(attributes[0]) if kind == "SampleCategorical" else _PLACES)


def _for_tvm(kind: str, decision: Decision) -> list[int] | int:
    if kind == "SamplePerfectTile":
        return list(decision)
    return decision[0] + (_FIRST_PLACE if kind == "SampleComputeLocation" else 0)


def _from_tvm(kind: str, value: Any) -> Decision:
    if kind == "SamplePerfectTile":
        return tuple(value)
    return (value - (_FIRST_PLACE if kind == "SampleComputeLocation" else 0),)
