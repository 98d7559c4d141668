"""Affinity or a quota leaves fewer cores than threads."""

from quantbench.analysis.findings.case import Case, FindingKind
from quantbench.analysis.findings.remedies import with_settings
from quantbench.schema.result import Finding

KIND = FindingKind("restricted-cores", "There are fewer cores than threads", is_cause=False)


def find(case: Case) -> Finding | None:
    environment = case.target.environment
    cores, threads = (
        environment.get("usable_cores"),
        max((x.threads or 0 for x in case.measurements if x.status == "ok"), default=0),
    )
    if not isinstance(cores, int) or threads <= cores or not case.is_on_cpu:
        return None
    limited_by = environment.get("cores_limited_by")
    return case.finding(
        KIND,
        f"It was given {threads} threads, but {limited_by or 'this machine'} leaves only {cores} "
        f"{'core' if cores == 1 else 'cores'}, so they could not all work at once.",
        f"Set threads: [{cores}]" + (f", or lift {limited_by}." if limited_by else "."),
        {"threads": threads, "usable_cores": cores, "limited_by": limited_by},
        spec=with_settings(case, "sweep", threads=[cores]),
    )
