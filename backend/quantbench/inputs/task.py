"""Infer what each of a model's outputs means, and so what judges it."""

import re
from dataclasses import dataclass, replace

from quantbench.errors import BadSpec, suggest
from quantbench.inputs import axes
from quantbench.schema.assets import LABELS, SELECTING, DataSummary, ModelSummary, TensorInfo
from quantbench.schema.options.metrics import METRICS, Metric, TaskName, TaskOptions, usual_metric

BY_SPEC = "the spec says so"
_SCORES = re.compile("logit|prob|class|softmax|label|seg", re.IGNORECASE)
_EMBEDDING = re.compile("embed|feature|pool|hidden|vector", re.IGNORECASE)
_SURELY_EMBEDDING = re.compile("embed|hidden", re.IGNORECASE)
_NO_ANSWER = re.compile(
    "box|coord|keypoint|landmark|heat_?map|delta|offset|latent|present|state|attention|^num|count"
    "|length",
    re.IGNORECASE,
)
_PICKS = (*SELECTING, "Gather", "GatherElements", "GatherND")
_SIGMOIDS = ("Sigmoid", "HardSigmoid")
# By the operator that gives a score: the value above which it means yes.
_THRESHOLDS = dict.fromkeys(_SIGMOIDS, 0.5) | dict.fromkeys(["Add", "Conv", "Gemm", "MatMul"], 0.0)
_PIXEL_CLASSES = range(5, 256)  # fewer channels are an image, and more are a map of features


@dataclass(frozen=True)
class OutputSpec:
    """Axes are counted with the batch first."""

    name: str
    task: TaskName
    why: str = ""
    is_guess: bool = False  # only its shape suggests classes, so its values must hold too
    axis: int | None = None  # of the classes, or of the rows. None: by the usual layouts
    threshold: float | None = None  # above which a score means yes
    batch_axis: int = 0  # where the model puts it
    follows_mask: bool = False  # whether its second axis counts tokens
    is_ranking: bool = False  # whether its second axis holds the best few, with the best first


@dataclass(frozen=True)
class TaskSpec:
    outputs: tuple[OutputSpec, ...] = ()  # first the main one, which the labels are for
    metric: Metric | None = None
    mask: str | None = None  # an input
    void_label: int | None = None
    custom_metric: str | None = None

    @property
    def task(self) -> TaskName:
        return self.outputs[0].task if self.outputs else "values"

    def as_single_label(self) -> "TaskSpec":
        """For labels that turn out to be one-hot."""
        main = replace(
            self.outputs[0], task="classes", threshold=None, why="its labels are one-hot"
        )
        return replace(self, outputs=(main, *self.outputs[1:]), metric="top1")


def main_output(model: ModelSummary, data: DataSummary, options: TaskOptions) -> str:
    names = [output.name for output in model.outputs]
    for name in filter(None, [options.output, *options.outputs]):
        if name not in names:
            raise BadSpec(
                f"The spec's task names '{name}', which is no output.", suggest(name, names)
            )

    def objections(output: TensorInfo) -> tuple[bool, ...]:
        classes = model.leading_with(output.name).class_count
        return (
            output.dtype == "other",
            bool(data.label_range and _is_ranking(model, output) and "float" in output.dtype),
            bool(_NO_ANSWER.search(output.name)),
            bool(data.label_range and classes and classes <= data.label_range[1]),
            bool(_EMBEDDING.search(output.name) and model.task != "embedding"),
        )

    return options.output or min(model.outputs, key=objections).name


def stated_task(model: ModelSummary, asked: str | None, options: TaskOptions) -> TaskName | None:
    """Of the first output."""
    if stated := options.outputs.get(model.outputs[0].name):
        return stated
    if asked:
        return next((info.task for name, info in METRICS.items() if name == asked), "values")
    return "values" if model.task == "other" else model.task


def infer_task(
    model: ModelSummary,
    data: DataSummary,
    asked: str | None = None,
    options: TaskOptions | None = None,
    *,
    insist: bool = False,
) -> TaskSpec:
    """The model's first output is taken for the main one."""
    options = options or TaskOptions()
    labels = next((array for array in data.arrays if array.name == LABELS), None)
    mask = axes.mask_input(model, options.mask)
    outputs: list[OutputSpec] = []
    for output in model.outputs:
        own, is_main = model.leading_with(output.name), not outputs
        found = _inferred(own, data, labels if is_main else None)
        stated = stated_task(model, asked, options) if is_main else options.outputs.get(output.name)
        by_spec = output.name in options.outputs or asked
        refines = stated == "classes" and found.task in ("multilabel", "rows") and not by_spec
        if stated and not refines:
            why = BY_SPEC if by_spec else "the model's settings say so"
            found = OutputSpec(output.name, stated, why)
        settings = options if is_main else TaskOptions()
        outputs.append(_with_axes(found, own, data, labels if is_main else None, mask, settings))
    usual = usual_metric(outputs[0].task)
    metric = next((name for name in METRICS if name == asked), None if asked else usual)
    if asked and metric and insist:
        _check_metric(metric, outputs[0], labels is not None, data)
    mask_name = mask.name if mask else None
    return TaskSpec(tuple(outputs), metric, mask_name, options.void_label, options.custom_metric)


def _check_metric(metric: Metric, main: OutputSpec, has_labels: bool, data: DataSummary) -> None:
    info = METRICS[metric]
    if info.task != main.task:
        raise BadSpec(
            f"The spec's metric {metric} is for {info.task}, but its task takes '{main.name}' for "
            f"{main.task}.",
            "Leave one of the two out.",
        )
    if info.needs_labels and not (has_labels and (data.label_range or info.is_error)):
        raise BadSpec(
            f"The spec's metric {metric} needs labels, and the data has none that suit it.",
            "Bring labels, or leave the metric out.",
        )


def _inferred(model: ModelSummary, data: DataSummary, labels: TensorInfo | None) -> OutputSpec:
    """Of the model's first output. The surest evidence first."""
    output, label_range = model.outputs[0], data.label_range if labels else None
    shape = axes.batch_first(output, model)
    if _is_ranking(model, output) and data.label_range:
        if "float" in output.dtype:
            return OutputSpec(output.name, "values", "it holds top-k scores")
        return OutputSpec(output.name, "classes", "it holds top-k classes")
    # A model may pick some of its tokens or experts on the way, and still be a classifier.
    classifies = label_range and model.class_count and model.ends_in not in SELECTING
    if _is_unordered(model, shape) and not classifies:
        return OutputSpec(output.name, "rows", "the model picks or sorts them by their values")
    if "float" not in output.dtype:
        return _by_type(output, model.ends_in)
    by_labels = labels and _by_labels(model, shape, labels, label_range)
    return by_labels or _by_looks(model, shape)


def _by_type(output: TensorInfo, ending: str) -> OutputSpec:
    name = output.name
    if output.dtype == "other":
        return OutputSpec(name, "values", "it is a sequence or a map")
    is_signal = output.dtype in ("uint8", "int8", "int16") and len(output.shape or ()) > 1
    if (is_signal and ending != "ArgMax" and not _SCORES.search(name)) or _NO_ANSWER.search(name):
        return OutputSpec(name, "values", "it holds whole numbers that name no class")
    return OutputSpec(name, "classes", "it holds names or whole numbers")


def _by_labels(
    model: ModelSummary,
    shape: axes.Shape | None,
    labels: TensorInfo,
    label_range: tuple[int, int] | None,
) -> OutputSpec | None:
    name, ending = model.outputs[0].name, model.ends_in
    is_binary = label_range is not None and set(label_range) <= {0, 1}
    if model.values_for_each_sample == 1:
        if is_binary and ending in _THRESHOLDS:
            return OutputSpec(name, "classes", "it is one score, and the labels are 0 and 1")
        return OutputSpec(name, "regression", "it is one number, like each label")
    if axes.fit(shape, labels.shape) and len(shape or ()) > 1 and not ending.endswith("Softmax"):
        if is_binary:
            return OutputSpec(name, "multilabel", "the labels hold a 0 or a 1 for each score")
        return OutputSpec(name, "regression", "the labels are numbers of its shape")
    if label_range and not (_SURELY_EMBEDDING.search(name) or _NO_ANSWER.search(name)):
        return OutputSpec(name, "classes", "the labels are classes")
    return None


def _by_looks(model: ModelSummary, shape: axes.Shape | None) -> OutputSpec:
    name, ending = model.outputs[0].name, model.ends_in
    sizes = [axis for axis in (shape or ())[1:] if axis != 1]
    if model.values_for_each_sample == 1:
        if ending in _SIGMOIDS and not _NO_ANSWER.search(name):
            return OutputSpec(name, "classes", "it is one score from a Sigmoid", is_guess=True)
        return OutputSpec(name, "values", "it is one number")
    if shape and len(shape) > 3 and len(sizes) > 1 and 1 in (shape[1], shape[-1]):
        return OutputSpec(name, "values", "it is a map of one channel")
    if ending in _SIGMOIDS and len(shape or ()) == 2 and not _NO_ANSWER.search(name):
        return OutputSpec(name, "multilabel", "it ends in a Sigmoid", is_guess=True)
    if ending.endswith("Softmax") and "attention" not in name.lower():
        return OutputSpec(name, "classes", "it ends in a Softmax")
    if _SCORES.search(name) and ending not in _SIGMOIDS:
        return OutputSpec(name, "classes", "of its name")
    if _EMBEDDING.search(name) or ending == "LpNormalization":
        return OutputSpec(name, "embedding" if len(sizes) == 1 else "values", "of its name")
    has_pixel_classes = len(sizes) > 2 and (shape or ())[1] in _PIXEL_CLASSES
    if (len(sizes) <= 1 or has_pixel_classes) and not _NO_ANSWER.search(name):
        return OutputSpec(name, "classes", "its shape suggests it", is_guess=True)
    return OutputSpec(name, "values", "nothing says what it means")


def _is_unordered(model: ModelSummary, shape: axes.Shape | None) -> bool:
    output = model.outputs[0]
    if model.unordered is None:
        is_picked = any(name in model.operators for name in SELECTING)
    else:
        is_picked = output.name in model.unordered
    # An axis that it shares with an input, such as the tokens', keeps that input's order.
    named = {axis for each in model.inputs for axis in each.shape or () if isinstance(axis, str)}
    follows_an_input = len(shape or ()) > 1 and (shape or ())[1] in named
    is_a_count = re.search("^num|count|valid", output.name, re.IGNORECASE)
    is_one_answer = shape is not None and axes.has_batch(output, model) and set(shape[1:]) <= {1}
    # A mixture of experts picks on the way, and computes its scores from what it picked.
    is_scores = len(shape or ()) == 2 and (
        model.ends_in.endswith("Softmax") or "logit" in output.name.lower()
    )
    is_scores = is_scores and axes.has_batch(output, model) and model.ends_in not in _PICKS
    return is_picked and not (follows_an_input or is_a_count or is_one_answer or is_scores)


def _is_ranking(model: ModelSummary, output: TensorInfo) -> bool:
    """TopK's own outputs, with nothing gathered by them, as a detector's boxes would be."""
    picked = [each for each in model.outputs if each.name in (model.unordered or ())]
    return output in picked and all(
        model.ending(each.name) == "TopK"
        and len(each.shape or ()) == 2
        and axes.has_batch(each, model)
        for each in picked
    )


def _with_axes(
    found: OutputSpec,
    model: ModelSummary,
    data: DataSummary,
    labels: TensorInfo | None,
    mask: TensorInfo | None,
    options: TaskOptions,
) -> OutputSpec:
    output = model.outputs[0]
    batch_axis, shape = axes.batch_axis_of(output, model), axes.batch_first(output, model)
    found = replace(found, is_ranking=_is_ranking(model, output))
    if found.task == "rows":
        return replace(found, axis=axes.row_axis(output, model))
    axis, threshold = axes.class_axis(shape, labels, data), options.threshold
    if (stated := options.class_axis) is not None:
        if shape is not None and not -len(shape) <= stated < len(shape):
            raise BadSpec(
                f"The spec's task.class_axis is {stated}, but '{output.name}' is "
                f"{output.describe_shape()}.",
                "Count the axes from 0, with the batch.",
            )
        axis = stated % len(shape) if shape else stated
        axis += 0 <= axis < batch_axis
    is_one_score = found.task == "classes" and model.values_for_each_sample == 1
    if threshold is None and (found.task == "multilabel" or is_one_score):
        threshold = _THRESHOLDS.get(model.ends_in, 0.5)
    return replace(
        found,
        axis=axis,
        threshold=threshold if found.task == "multilabel" or is_one_score else None,
        batch_axis=batch_axis,
        follows_mask=mask is not None and axes.follows(output.name, shape, mask),
    )
