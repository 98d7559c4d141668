"""How each metric is computed. Its name, unit and direction are in the backend's `METRICS`."""

from collections.abc import Callable

from quantbench.schema.options.metrics import METRICS, Metric, TaskName
from quantbench_workers.metrics.base import Accumulator
from quantbench_workers.metrics.cosine import Cosine
from quantbench_workers.metrics.error import MeanError
from quantbench_workers.metrics.macro_f1 import MacroF1
from quantbench_workers.metrics.micro_f1 import MicroF1
from quantbench_workers.metrics.neighbour_recall import NeighbourRecall
from quantbench_workers.metrics.top_k import TopK

_ACCUMULATORS: dict[Metric, Callable[[], Accumulator]] = {
    "top1": lambda: TopK(1),
    "top5": lambda: TopK(5),
    "f1": MacroF1,
    "multilabel-f1": MicroF1,
    "rmse": lambda: MeanError(power=2),
    "mae": lambda: MeanError(power=1),
    "cosine": Cosine,
    "recall": NeighbourRecall,
}


def accumulators_for(task: TaskName) -> dict[Metric, Accumulator]:
    return {name: new() for name, new in _ACCUMULATORS.items() if METRICS[name].task == task}
