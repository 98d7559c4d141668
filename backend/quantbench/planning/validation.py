"""Refuse a request whose parts do not fit each other. It opens no file, so it is instant."""

import math
from urllib.parse import urlencode

from quantbench.errors import BadData, BadSpec
from quantbench.inputs.compatibility import (
    binding,
    check_axes,
    check_same_interface,
    check_takes_samples,
)
from quantbench.inputs.text import check_same_language
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use
from quantbench.schema.options.targets import FOR_GGUF

# Not in the schema, since runs and schedules that were stored with more must still open.
MAX_SWEPT_ELEMENTS = 2**28
MAX_THREADS_IN_ALL = 2**14


def check_request(request: RunRequest) -> None:
    model, scoring = request.model.summary, request.scoring_source
    request.workload.check(request.spec, has_data=scoring is not None)
    if FOR_GGUF in request.spec.runtimes and all(
        each.summary.kind != "gguf" for each in request.brought.values()
    ):
        raise BadSpec(
            f"The spec's runtimes name {FOR_GGUF}, which runs only a GGUF file, and there is none.",
            "List one: variants: [{name: theirs, file: model.gguf}].",
        )
    check_table_format(request)
    for dataset in filter(None, [request.data, request.calibration]):
        request.plan_for(dataset, scored=dataset is scoring)
    check_axes(model, request.spec.sweep.axis_names)
    _check_sweep(request)
    for name, other in request.brought.items():
        if request.workload.language:
            check_same_language(model, name, other.summary)
        else:
            check_same_interface(model, name, other.summary)
            if scoring:
                plan = request.plan_for(scoring)
                how = binding(model, plan.data, plan.batch_axes)
                check_takes_samples(name, other.summary, plan.data, how)
    if scoring and not (request.workload.language or data_use(request).scored):
        raise BadData(
            f"The one sample of '{scoring.name}' cannot both calibrate and score.",
            "Bring more samples: a few hundred give useful figures.",
        )


def _check_sweep(request: RunRequest) -> None:
    """The schema bounds each of its values, and this their products."""
    for point in request.workload.points(request.spec):
        if (threads := (point.threads or 1) * point.concurrency) > MAX_THREADS_IN_ALL:
            raise BadSpec(
                f"The spec's sweep has {point.threads:,} threads for each of {point.concurrency:,} "
                f"callers. That is {threads:,}, and the limit is {MAX_THREADS_IN_ALL:,}.",
                "Lower sweep.threads or sweep.concurrency.",
            )
        shapes = [each.shape or () for each in request.model.summary.inputs]
        if request.workload.language:  # whose tokens are no axis of its file
            shapes = [tuple(point.axes)]
        swept = max((math.prod(point.axes.get(str(x), 1) for x in y) for y in shapes), default=1)
        if (elements := point.batch_size * swept * point.concurrency) > MAX_SWEPT_ELEMENTS:
            raise BadSpec(
                f"The spec's sweep reaches {point.describe_load()}. Those multiply to "
                f"{elements:,}, and the limit is {MAX_SWEPT_ELEMENTS:,}.",
                "Every combination is timed, so give large batches and long axes a run each.",
            )


def check_table_format(request: RunRequest) -> None:
    """A server reads a table as it is uploaded, so a later spec cannot have it read otherwise."""
    asked = request.spec.table.overrides
    remedy = (
        "Upload it again with the spec's settings. quantbench submit and the form do that when "
        f"given the file; over the API, use POST /datasets?{urlencode(asked)}, and in Python "
        f"upload_dataset(…, table={asked})."
    )
    for dataset in filter(None, [request.data, request.calibration]):
        reading = dataset.summary.table_reading
        for key, wanted in asked.items():
            if reading is None and dataset.summary.kind not in ("arrays", "text"):
                how = f"with no record of its {key}"
            elif (used := getattr(reading, key, None)) not in (None, wanted):
                how = f"with the {key} {used!r}"
            else:
                continue
            raise BadData(
                f"'{dataset.name}' was read at its upload {how}, "
                f"but the spec's table.{key} is {wanted!r}.",
                remedy,
            )
