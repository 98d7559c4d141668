"""The job before tuning: find a run's kernels, and time each as it is."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

from quantbench.errors import QuantbenchError, Unsupported
from quantbench.planning.dag import Outcome
from quantbench.planning.request import RunRequest
from quantbench.schema.kernel_tuning import ExtractedTasks, KernelTask
from quantbench_workers.compress.export.files import file_as_brought, file_from_draft
from quantbench_workers.data.splits import scoring_samples
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.kernel_tuning.builder_runner import BuilderRunner
from quantbench_workers.kernel_tuning.sketch import Found
from quantbench_workers.kernel_tuning.tuner_process import TunerProcess, tuning_context
from quantbench_workers.measure.job import built_of
from quantbench_workers.process import progress
from quantbench_workers.runtimes.base import Shape
from quantbench_workers.runtimes.forms import Form
from quantbench_workers.workspace import Workspace

_LATER_SIZES = 0.5  # how much they count. The recommendation goes by the first


class _Subject(NamedTuple):
    name: str
    worth: float
    model: Path
    shapes: dict[str, Shape]
    lowered: bool


def extract_tasks(
    runtime: str, request: RunRequest, outcomes: Mapping[str, Outcome], workspace: Workspace
) -> ExtractedTasks:
    context, found = tuning_context(runtime, request, workspace)
    threads = 1 if context.cards else request.spec.sweep.points(usable_cores())[0].threads or 1
    folder, worth, failures = workspace.new_folder(), {}, []
    kernels: dict[str, Found] = {}
    calls: dict[str, Counter[str]] = defaultdict(Counter)
    with TunerProcess(runtime, context, threads, folder, workspace.lock_dir) as tuner:
        with tuner.beside_others():
            subjects = list(_subjects(runtime, found.form, request, outcomes, workspace))
        for name, counts, model, shapes, lowered in progress.track(
            "Importing", subjects, len(subjects)
        ):
            try:
                with tuner.beside_others():
                    called = tuner.call_within(
                        math.inf, BuilderRunner.find_kernels, model, shapes, lowered
                    )
            except QuantbenchError as error:  # measuring it will fail too, and say why
                failures.append(error)
                continue
            worth[name] = counts
            for each in called:
                kernels.setdefault(each.task, each)
                calls[each.task][name] += 1
        listed = progress.track("Timing untuned kernels", kernels.values(), len(kernels))
        tasks = tuple(filter(None, (_task(tuner, each, calls[each.task]) for each in listed)))
    if not tasks:
        raise failures[0] if failures else Unsupported("It has no kernel to tune.")
    return ExtractedTasks(
        machine=found.machine or found.device,
        threads=threads,
        subjects={x: worth[x] for x in worth if any(x in task.calls for task in tasks)},
        tasks=tasks,
        kernels=workspace.store.add_all(tasks[0].key, {x.key: folder / x.key for x in tasks}),
    )


def _task(tuner: TunerProcess, kernel: Found, calls: Mapping[str, int]) -> KernelTask | None:
    with suppress(QuantbenchError):  # such as one that makes no sense of random inputs
        with tuner.beside_others():
            tuner.call_within(math.inf, BuilderRunner.build_untuned, kernel.task)
        with tuner.alone():
            timed = tuner.call_within(
                math.inf, BuilderRunner.measure, kernel.task, kernel.task, None
            )
        return KernelTask(
            key=kernel.task,
            name=kernel.name,
            flops=kernel.flops,
            untuned_ms=timed.ms,
            some_outputs=timed.outputs,
            calls=dict(calls),
        )
    return None


def _subjects(
    runtime: str,
    form: Form,
    request: RunRequest,
    outcomes: Mapping[str, Outcome],
    workspace: Workspace,
) -> Iterator[_Subject]:
    spec, samples = request.spec, scoring_samples(request, workspace)
    graphs = [x.options["graph"] for x in spec.targets if x.runtime == runtime and x.is_tuned]
    sizes = {each.describe_size(): each for each in spec.sweep.points()}
    shapes = {
        size: {
            name: x.shape for name, x in samples.for_timing(at.batch_size, at.axes, 1)[0].items()
        }
        for size, at in sizes.items()
    }
    for variant in spec.variants:
        try:
            if built := built_of(variant, runtime, outcomes):
                if built.formats_beyond(form.float_formats):
                    continue  # it is emulated, and so never timed
                file = file_from_draft(built.draft, form, workspace)
            else:
                file = file_as_brought(request.brought.get(variant.name, request.model), workspace)
        except QuantbenchError:
            continue
        path = workspace.store.checkout(file.manifest, workspace.new_folder())
        for graph, (place, size) in product(graphs, enumerate(sizes)):
            name = f"{variant.name} at {size}" + (f", {graph}" if len(graphs) > 1 else "")
            worth = _LATER_SIZES if place else 1.0
            yield _Subject(name, worth, path, shapes[size], graph == "lowered")
