"""Where a target's variants run: its runtime and devices, and what each process starts with."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from quantbench.errors import Unsupported
from quantbench.schema.assets import ModelKind, ModelSummary, TensorInfo
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import PlannedTarget, device_kinds
from quantbench.schema.result import Point
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.samples import Samples
from quantbench_workers.devices.discovery import Card, cards_of, pins
from quantbench_workers.devices.energy import Meter, meter_for
from quantbench_workers.process import fork_server
from quantbench_workers.process.child import Child, Helper
from quantbench_workers.runtimes.base import Runtime, Setup, Shapes
from quantbench_workers.runtimes.registry import RUNTIMES
from quantbench_workers.workspace import Workspace

_HOSTED = "quantbench_workers.measure.hosted"


class ModelToLoad(NamedTuple):
    """What is loaded to run a variant: its own file, or the model as it came, in some precision."""

    path: Path
    kind: ModelKind = "onnx"
    precision: str = BASELINE
    inputs: tuple[TensorInfo, ...] = ()  # of a brought file, whose widths may be its own
    summary: ModelSummary | None = None  # of a language model


@dataclass(frozen=True)
class RuntimeContext:
    runtime: Runtime
    common: Setup = field(default_factory=lambda: Setup(threads=1))
    env: Mapping[str, str] = field(default_factory=dict)
    cards: tuple[Card, ...] = ()
    meter: Meter | None = None

    def for_onnx(self) -> "RuntimeContext":
        """Itself or, if it loads no ONNX, onnxruntime, which then runs fp32 and the controls."""
        if self.runtime.loads_onnx:
            return self
        return replace(self, runtime=RUNTIMES["onnxruntime-cpu"])

    def able_to_load(self, model: ModelToLoad) -> "RuntimeContext":
        return self if model.kind == "gguf" else self.for_onnx()

    def importing_once(self) -> AbstractContextManager[None]:
        """In the block, untimed children are forked from a process that has the slow imports."""
        if not (slow := self.runtime.slow_imports(self.common.workload)):
            return nullcontext()
        return fork_server.running(_HOSTED, *slow, env=self.env)

    def start_host(self, *, timed: bool) -> Child:
        """A child for a HostedVariant. The vendor's library is no part of the load time.

        Forks share one memory layout, whose luck would then be the same in every timed load.
        """
        return Child(env=self.env, imports=[_HOSTED, self.runtime.library], fresh=timed)

    def setup(
        self, model: ModelToLoad, threads: int, calls: Callable[[], Iterable[Tensors]]
    ) -> Setup:
        setup = replace(
            self.common,
            threads=threads,
            kind=model.kind,
            precision=model.precision,
            summary=model.summary,
        )
        return (
            replace(setup, shapes=Shapes.spanning(calls())) if self.runtime.fixes_shapes else setup
        )

    def setup_at(self, point: Point, model: ModelToLoad, samples: Samples) -> Setup:
        samples = samples.fed_to(model.inputs)
        setup = self.setup(
            model, point.threads or 1, lambda: samples.for_timing(point.batch_size, point.axes, 1)
        )
        return replace(setup, concurrency=point.concurrency)

    @contextmanager
    def briefly(self, helper: Helper) -> Iterator[Helper]:
        """For a call that opens the device. On an accelerator, its process must not stay."""
        if not self.cards:
            yield helper
            return
        with Helper(self.env) as own:
            yield own


def context_for(planned: PlannedTarget, workspace: Workspace) -> RuntimeContext:
    """On the first of the cards that this process sees, which for a worker are its own."""
    runtime, kinds, cards = RUNTIMES[planned.runtime], device_kinds(planned.runtime), []
    with suppress(Unsupported):  # the probe will say what is missing
        cards = [] if kinds == ("cpu",) else cards_of(*kinds)[: planned.devices]
    common = Setup(threads=1, options=planned.options, cache=workspace.cache)
    env = pins(cards) | runtime.environment(planned.options, workspace.new_folder())
    meter = meter_for(cards) if cards or runtime.is_on_host else None
    return RuntimeContext(runtime, common, env, tuple(cards), meter)
