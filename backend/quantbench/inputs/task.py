"""Infer what a model's first output means, and so which metric judges it."""

import re
from dataclasses import dataclass
from typing import get_args

from quantbench.errors import BadSpec
from quantbench.schema.assets import LABELS, DataSummary, ModelSummary, Task
from quantbench.schema.result import Metric

_TASKS: dict[str, Task] = {
    **dict.fromkeys(["top1", "top5", "f1"], "classes"),
    **dict.fromkeys(["rmse", "mae"], "regression"),
    **dict.fromkeys(["cosine", "recall"], "embedding"),
    "sqnr": "other",
}
_USUAL: dict[Task, Metric] = {"classes": "top1", "regression": "rmse", "embedding": "cosine"}
_SCORES = re.compile("logit|prob|class|softmax|label|seg", re.IGNORECASE)
_EMBEDDING = re.compile("embed|feature|pool|hidden|vector", re.IGNORECASE)
_SURELY_EMBEDDING = re.compile("embed|hidden", re.IGNORECASE)
# By the operator that gives a single score: the value above which it means class 1.
_THRESHOLDS = {
    "Sigmoid": 0.5,
    "HardSigmoid": 0.5,
    **dict.fromkeys(["Add", "Conv", "Gemm", "MatMul"], 0.0),
}
_PIXEL_CLASSES = range(5, 256)  # fewer channels are a picture, and more are a map of features


@dataclass(frozen=True)
class TaskSpec:
    task: Task = "classes"
    metric: Metric | None = "top1"
    threshold: float | None = None  # above which a classifier's single score means class 1


def stated_task(model: ModelSummary, asked: str | None) -> Task | None:
    return _TASKS[asked] if asked else model.task


def infer_task(
    model: ModelSummary, data: DataSummary, asked: str | None, *, insist: bool
) -> TaskSpec:
    has_labels = any(array.name == LABELS for array in data.arrays)
    task = stated_task(model, asked) or _inferred(model, data, has_labels)
    lacks_labels = {"classes": data.label_range is None, "regression": not has_labels}
    if asked and insist and lacks_labels.get(task):
        raise BadSpec(
            f"The spec's metric {asked} needs labels, and the data has none that suit it.",
            "Bring labels, or leave the metric out.",
        )
    metric = next((each for each in get_args(Metric) if each == asked), _USUAL.get(task))
    is_binary = task == "classes" and model.values_for_each_sample == 1 and data.label_range
    return TaskSpec(task, metric, _THRESHOLDS.get(model.ends_in, 0.5) if is_binary else None)


def _inferred(model: ModelSummary, data: DataSummary, has_labels: bool) -> Task:
    output = model.outputs[0]
    if "float" not in output.dtype or output.shape is None:
        return "classes"
    if model.values_for_each_sample == 1:
        is_binary = data.label_range == (0, 1) and model.ends_in in _THRESHOLDS
        return "classes" if is_binary else "regression" if has_labels else "other"
    if data.label_range and not _SURELY_EMBEDDING.search(output.name):
        return "classes"
    if _SCORES.search(output.name) or model.ends_in.endswith("Softmax"):
        return "classes"
    shapes = [array.shape[1:] for array in data.arrays if array.name == LABELS and array.shape]
    if not data.label_range and output.shape[1:] in shapes:
        return "regression"
    axes = [axis for axis in output.shape[1:] if axis != 1]
    if _EMBEDDING.search(output.name) or model.ends_in == "LpNormalization":
        return "embedding" if len(axes) == 1 else "other"
    has_pixel_classes = len(axes) > 2 and output.shape[1] in _PIXEL_CLASSES
    return "classes" if len(axes) <= 1 or has_pixel_classes else "other"
