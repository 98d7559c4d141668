"""How long a run will take: a rule of thumb, corrected by how earlier runs kept to it."""

import statistics
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload, undefer

from quantbench.db.tables import ModelRow, RunRow
from quantbench.resources import Basis, Estimate
from quantbench.spec import Spec
from quantbench.steps import Step

_RUNS_CONSULTED = 10
_USUAL_MEGABYTES = 100  # for a model that has not been downloaded yet
_START_SECONDS = 2  # of a process
# For each megabyte of the model, on two cores and a few hundred samples.
_STEP_SECONDS = {"quantize": 0.6, "prune": 1.5, "cast": 0.1}
_SEARCHING_SECONDS, _SCORING_SECONDS = 8.0, 0.3
_TRIAL_SECONDS = 0.5
# The answer may be off by this factor either way. A cached build alone can halve a run.
_MARGINS = {"model": 1.7, "server": 2.0, "rule": 2.5}


def estimate(
    session: Session, spec: Spec, model_bytes: int | None, model_name: str | None
) -> Estimate:
    """For one worker. Time in the queue is not counted."""
    recent = select(RunRow).filter_by(status="succeeded").order_by(RunRow.id.desc())
    recent = recent.options(undefer(RunRow.request), selectinload(RunRow.jobs))
    recent = recent.limit(_RUNS_CONSULTED)
    own = session.scalars(recent.join(RunRow.model).where(ModelRow.name == model_name)).all()
    earlier = own or session.scalars(recent).all()
    basis: Basis = "model" if own else "server" if earlier else "rule"
    by_kind = _by_rule(spec, _USUAL_MEGABYTES * 1e6 if model_bytes is None else model_bytes)
    seconds = sum(each * _correction(earlier, kind) for kind, each in by_kind.items())
    seconds += _tuning_seconds(spec)
    margin = _MARGINS[basis]
    return Estimate(low_seconds=seconds / margin, high_seconds=seconds * margin, basis=basis)


def _by_rule(spec: Spec, model_bytes: float) -> dict[str, float]:
    """Seconds for all the jobs of each kind."""
    megabytes = model_bytes / 1e6
    builds = (_step_seconds(step, megabytes) for x in spec.variants for step in x.steps)
    timing = len(spec.sweep.points()) * spec.timing.seconds
    each_variant = _START_SECONDS + megabytes * _SCORING_SECONDS + timing
    return {"build": sum(builds), "measure": len(spec.targets) * len(spec.variants) * each_variant}


def _step_seconds(step: Step, megabytes: float) -> float:
    searches = step.name not in _STEP_SECONDS or (step.prune and step.prune.method == "admm")
    needed = megabytes * (_SEARCHING_SECONDS if searches else _STEP_SECONDS[step.name])
    return _START_SECONDS + min(needed, getattr(step.config, "seconds", None) or needed)


def _tuning_seconds(spec: Spec) -> float:
    if not (budget := spec.tune):
        return 0
    limits = ((budget.minutes or 0) * 60, (budget.trials or 0) * _TRIAL_SECONDS)
    return min(filter(None, limits))


def _correction(runs: Sequence[RunRow], kind: str) -> float:
    ratios = []
    for run in runs:
        expected = _by_rule(run.request.spec, run.request.model.summary.size_bytes)[kind]
        spans = ((x.started_at, x.ended_at) for x in run.jobs if x.job.kind == kind)
        taken = sum((end - start).total_seconds() for start, end in spans if start and end)
        if expected and taken:
            ratios.append(taken / expected)
    return statistics.median(ratios or [1])
