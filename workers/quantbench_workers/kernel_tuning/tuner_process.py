"""One core's share of the tuning: a process that may crash or hang, and is then replaced."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from quantbench.errors import Crashed, Unsupported
from quantbench.planning.request import RunRequest
from quantbench_workers.devices.lock import holding
from quantbench_workers.kernel_tuning.builder_runner import BuilderRunner
from quantbench_workers.measure.runtime_context import RuntimeContext, context_for
from quantbench_workers.process.child import Child, Helper
from quantbench_workers.runtimes.registry import Available, Unavailable, probe
from quantbench_workers.workspace import Workspace

P = ParamSpec("P")
R = TypeVar("R")


class TunerProcess(Helper):
    """Keep it on one thread, with which its process dies."""

    def __init__(
        self, runtime: str, context: RuntimeContext, threads: int, kernels: Path, lock_dir: Path
    ) -> None:
        self._builder = runtime, threads, kernels
        super().__init__({**context.env, "TVM_NUM_THREADS": str(threads)})
        self._lock_dir, self._cards = lock_dir, [card.uuid for card in context.cards]
        self._started = self._limit = math.inf

    def beside_others(self) -> AbstractContextManager[None]:
        """For building. It leaves a GPU free, so another tuner can measure there."""
        return holding(self._lock_dir, [], to_time=False)

    def alone(self) -> AbstractContextManager[None]:
        return holding(self._lock_dir, self._cards, to_time=True)

    def start(self) -> None:
        if self._child is None:
            self._start()

    def call_within(
        self,
        seconds: float,
        method: Callable[Concatenate[Any, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Raises Crashed if it dies or takes longer. All that it had built is then gone."""
        with self._running() as child:
            self._started, self._limit = time.monotonic(), seconds
            return child.call_hosted(method, *args, **kwargs)

    def _start(self) -> None:
        self._limit = math.inf
        imports = [BuilderRunner.__module__]
        self._child = Child(env=self._env, on_tick=self._check_the_time, imports=imports)
        self._child.host(BuilderRunner, *self._builder)

    def _check_the_time(self) -> None:
        if time.monotonic() - self._started > self._limit:
            raise Crashed(f"It was stopped after {self._limit:.0f} s.")


def tuning_context(
    runtime: str, request: RunRequest, workspace: Workspace
) -> tuple[RuntimeContext, Available]:
    planned = next(each for each in request.spec.targets if each.runtime == runtime)
    if objection := request.workload.objection_to(planned):
        raise Unsupported(objection)
    context = context_for(planned, workspace)
    with Helper(context.env) as helper:  # only a tuner may keep a GPU open
        found = helper.call(probe, runtime) if context.cards else probe(runtime)
    if isinstance(found, Unavailable):
        raise Unsupported(found.reason)
    return context, found
