"""What a model's outputs can mean, and the metrics that judge them."""

from typing import Annotated, Literal, NamedTuple, cast, get_args

from pydantic import Field

from quantbench.record import ConfigModel, optional

# Its prediction is decoded from all of a sample's outputs, and judged as its own field judges it.
DecodedTask = Literal["detection", "segmentation", "entities", "answers", "ranking", "speech"]
# Rows come in no fixed order or number. Values are any other numbers.
TaskName = Literal[
    "classes", "multilabel", "regression", "embedding", "rows", "values", DecodedTask, "next-token"
]
Metric = Literal[
    "top1", "top5", "f1", "multilabel-f1", "rmse", "mae", "cosine", "recall",
    "map", "miou", "entity-f1", "answer-f1", "exact-match", "ndcg", "mrr", "wer", "perplexity",
]  # fmt: skip
Pooling = Literal["mean", "cls", "max", "last"]
BoxFormat = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
CustomName = Annotated[str, Field(pattern=r"^[\w.-]{1,60}$")]

DECODED: tuple[DecodedTask, ...] = get_args(DecodedTask)
CUSTOM = "custom:"  # before the name of a team's own metric


class MetricInfo(NamedTuple):
    title: str
    task: TaskName
    needs_labels: bool = True
    is_error: bool = False  # if so, it is no percentage, and its drop is relative
    lower_is_better: bool = False


# Each task's usual one comes first.
METRICS: dict[Metric, MetricInfo] = {
    "top1": MetricInfo("top-1", "classes"),
    "top5": MetricInfo("top-5", "classes"),
    "f1": MetricInfo("F1", "classes"),
    "multilabel-f1": MetricInfo("micro F1", "multilabel"),
    "rmse": MetricInfo("RMSE", "regression", is_error=True, lower_is_better=True),
    "mae": MetricInfo("MAE", "regression", is_error=True, lower_is_better=True),
    "cosine": MetricInfo("cosine similarity", "embedding", needs_labels=False),
    "recall": MetricInfo("neighbour recall", "embedding", needs_labels=False),
    "map": MetricInfo("mAP", "detection"),
    "miou": MetricInfo("mIoU", "segmentation"),
    "entity-f1": MetricInfo("entity F1", "entities"),
    "answer-f1": MetricInfo("answer F1", "answers"),
    "exact-match": MetricInfo("exact match", "answers"),
    "ndcg": MetricInfo("nDCG@10", "ranking"),
    "mrr": MetricInfo("MRR@10", "ranking"),
    "wer": MetricInfo("WER", "speech", lower_is_better=True),
    "perplexity": MetricInfo("perplexity", "next-token", is_error=True, lower_is_better=True),
}
# A language model's distance from fp32, in nats a token: the mean, and the 99th percentile.
DIVERGENCES = {"kl": "KL", "kl-p99": "KL's 99th percentile"}
METRIC_NAMES: dict[str, str] = {name: info.title for name, info in METRICS.items()}
ERRORS = tuple(name for name, info in METRICS.items() if info.is_error)
LOWER_IS_BETTER = tuple(name for name, info in METRICS.items() if info.lower_is_better)
OF_DECODED_TASKS = tuple(name for name, info in METRICS.items() if info.task in DECODED)


def usual_metric(task: TaskName) -> Metric | None:
    return next((name for name, info in METRICS.items() if info.task == task), None)


def custom(name: str) -> Metric:
    """As a result names a team's own metric."""
    return cast(Metric, CUSTOM + name)


def title_of(metric: str) -> str:
    return (METRIC_NAMES | DIVERGENCES).get(metric, metric.removeprefix(CUSTOM))


def is_known(metric: str) -> bool:
    """A later release's may have any unit and direction."""
    return metric in METRICS or metric.startswith(CUSTOM)


class BoxOptions(ConfigModel):
    """How a detector writes its boxes."""

    layout: Literal["queries", "yolov5", "yolov8", "rows", "separate"] | None = None
    format: BoxFormat | None = None
    units: Literal["pixels", "shares"] | None = None  # of the model's input
    # For `separate` and `queries`: the outputs.
    boxes: str | None = None
    scores: str | None = None
    classes: str | None = None


class TaskOptions(ConfigModel):
    """Whatever is unset is inferred from the model and the labels."""

    output: str | None = None  # the one that the labels and the metric are for
    outputs: dict[str, TaskName] = {}  # what each means
    class_axis: int | None = Field(default=None, ge=-8, le=8)  # of `output`
    threshold: float | None = None  # above which a score of `output` means yes
    void_label: int | None = None
    mask: str | None = None  # the input that tells tokens from padding, or "none"
    batch_axis: dict[str, int | None] = {}  # by input. None: it has none
    custom_metric: CustomName | None = optional()  # an entry point on the worker. It decides
    label_names: tuple[str, ...] | None = optional()  # of tags or boxes that are only numbered
    first_label: int | None = optional()  # the number that masks or boxes give the first class
    detection: BoxOptions | None = optional()
    pooling: Pooling | None = optional()  # for an embedder that gives a vector for each token
    blank: int | None = optional()  # CTC's class for no letter
