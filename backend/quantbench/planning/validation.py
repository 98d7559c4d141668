"""Refuse a request whose parts do not fit each other. It opens no file, so it is instant."""

from quantbench.errors import BadData
from quantbench.inputs.compatibility import check_axes, check_same_interface
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use


def check_request(request: RunRequest) -> None:
    model, scoring = request.model.summary, request.scoring_source
    request.workload.check(request.spec, has_data=scoring is not None)
    for dataset in filter(None, [request.data, request.calibration]):
        request.plan_for(dataset, scored=dataset is scoring)
    check_axes(model, request.spec.sweep.axis_names)
    for name, other in request.brought.items():
        check_same_interface(model, name, other.summary)
    if scoring and not data_use(request).scored:
        raise BadData(
            f"The one sample of '{scoring.name}' cannot both calibrate and score.",
            "Bring more samples: a few hundred give useful figures.",
        )
