"""What a model's outputs can mean, and the metrics that judge them."""

from typing import Literal, NamedTuple

from pydantic import Field

from quantbench.record import ConfigModel

# Rows come in no fixed order or number, as detections do. Values are any other numbers.
TaskName = Literal["classes", "multilabel", "regression", "embedding", "rows", "values"]
Metric = Literal["top1", "top5", "f1", "multilabel-f1", "rmse", "mae", "cosine", "recall"]


class MetricInfo(NamedTuple):
    title: str
    task: TaskName
    needs_labels: bool = True
    is_error: bool = False  # if so, lower is better, and it is in the labels' unit, not in percent


# Each task's usual one comes first.
METRICS: dict[Metric, MetricInfo] = {
    "top1": MetricInfo("top-1", "classes"),
    "top5": MetricInfo("top-5", "classes"),
    "f1": MetricInfo("F1", "classes"),
    "multilabel-f1": MetricInfo("micro F1", "multilabel"),
    "rmse": MetricInfo("RMSE", "regression", is_error=True),
    "mae": MetricInfo("MAE", "regression", is_error=True),
    "cosine": MetricInfo("cosine similarity", "embedding", needs_labels=False),
    "recall": MetricInfo("neighbour recall", "embedding", needs_labels=False),
}
METRIC_NAMES: dict[str, str] = {name: info.title for name, info in METRICS.items()}
ERRORS = tuple(name for name, info in METRICS.items() if info.is_error)


class TaskOptions(ConfigModel):
    """Whatever is unset is inferred from the model and the labels."""

    output: str | None = None  # the one that the labels and the metric are for
    outputs: dict[str, TaskName] = {}  # what each means
    class_axis: int | None = Field(default=None, ge=-8, le=8)  # of `output`
    threshold: float | None = None  # above which a score of `output` means yes
    void_label: int | None = None
    mask: str | None = None  # the input that tells tokens from padding, or "none"
    batch_axis: dict[str, int | None] = {}  # by input. None: it has none
