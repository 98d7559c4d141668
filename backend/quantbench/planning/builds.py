"""Whether a target runs each variant's own file, or the model as it came under autocast."""

from quantbench.planning.request import RunRequest
from quantbench.schema.options.targets import PlannedTarget, is_torch


def autocasts(request: RunRequest, target: PlannedTarget) -> bool:
    """Only if every variant can be had that way, since all must run alike to be compared."""
    if not is_torch(target.runtime) or "autocast" in target.options or request.workload.language:
        return bool(target.options.get("autocast"))
    is_preferred = request.model.summary.kind == "transformers" or target.runtime == "torch-hpu"
    all_plain = all(variant.plain_precision for variant in request.spec.variants)
    return not request.workload.runs_graph or (is_preferred and all_plain)


def runs_files(request: RunRequest, target: PlannedTarget) -> bool:
    return request.workload.runs_graph and not autocasts(request, target)


def needs_builds(request: RunRequest) -> bool:
    return any(runs_files(request, target) for target in request.spec.targets)


def needs_calibration(request: RunRequest) -> bool:
    return request.spec.needs_calibration and needs_builds(request)
