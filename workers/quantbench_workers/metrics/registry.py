"""How each metric is computed. Its name, unit and direction are in the backend's `METRICS`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from quantbench.schema.options.metrics import METRICS, Metric, TaskName, custom
from quantbench_workers.metrics.base import Accumulator
from quantbench_workers.metrics.cosine import Cosine
from quantbench_workers.metrics.counted.answer_f1 import AnswerF1, ExactMatch
from quantbench_workers.metrics.counted.base import Bootstrapped, Tally
from quantbench_workers.metrics.counted.custom import custom_tally
from quantbench_workers.metrics.counted.entity_f1 import EntityF1
from quantbench_workers.metrics.counted.mean_ap import MeanAveragePrecision
from quantbench_workers.metrics.counted.miou import MeanIou, MeanIouWithoutSpecks
from quantbench_workers.metrics.counted.ndcg import Ndcg, ReciprocalRank
from quantbench_workers.metrics.counted.wer import WordErrors
from quantbench_workers.metrics.error import MeanError
from quantbench_workers.metrics.macro_f1 import MacroF1
from quantbench_workers.metrics.micro_f1 import MicroF1
from quantbench_workers.metrics.neighbour_recall import NeighbourRecall
from quantbench_workers.metrics.top_k import TopK

NewTally = Callable[[], Tally[Any]]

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
_TALLIES: dict[Metric, NewTally] = {
    "map": MeanAveragePrecision,
    "miou": MeanIou,
    "entity-f1": EntityF1,
    "answer-f1": AnswerF1,
    "exact-match": ExactMatch,
    "ndcg": Ndcg,
    "mrr": ReciprocalRank,
    "wer": WordErrors,
}
_AGAINST_FP32: dict[Metric, NewTally] = _TALLIES | {"miou": MeanIouWithoutSpecks}


def accumulators_for(task: TaskName, own: str | None = None) -> dict[Metric, Accumulator]:
    """`own` is the name of a team's own metric."""
    usual = {name: new() for name, new in _ACCUMULATORS.items() if METRICS[name].task == task}
    return usual | {name: Bootstrapped(new) for name, new in tallies_for(task, own).items()}


def tallies_for(task: TaskName, own: str | None = None) -> dict[Metric, NewTally]:
    usual = {name: new for name, new in _TALLIES.items() if METRICS[name].task == task}
    return usual | ({custom(own): partial(custom_tally, own)} if own else {})


def tally_against_fp32(metric: Metric) -> Tally[Any]:
    return _AGAINST_FP32[metric]()
