"""How long a run will take: a rule of thumb, corrected by how earlier runs kept to it."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload, undefer

from quantbench.planning.dag import Job, plan
from quantbench.protocol.resources import Basis, Estimate
from quantbench.schema.evidence import Built
from quantbench.schema.options.steps import Step
from quantbench.schema.spec import Spec
from quantbench.server.db.tables import JobRow, ModelRow, RunRow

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
    """For one worker with nothing in its cache. Time in the queue is not counted."""
    recent = select(RunRow).filter_by(status="succeeded").order_by(RunRow.id.desc())
    recent = recent.options(undefer(RunRow.request), selectinload(RunRow.jobs))
    recent = recent.limit(_RUNS_CONSULTED)
    own = session.scalars(recent.join(RunRow.model).where(ModelRow.name == model_name)).all()
    earlier = own or session.scalars(recent).all()
    basis: Basis = "model" if own else "server" if earlier else "rule"
    megabytes = _USUAL_MEGABYTES if model_bytes is None else model_bytes / 1e6
    corrections = _corrections(session, earlier)
    seconds = sum(
        _by_rule(job, spec, megabytes) * corrections.get(job.kind, 1) for job in plan(spec)
    )
    seconds += _tuning_seconds(spec)
    margin = _MARGINS[basis]
    return Estimate(low_seconds=seconds / margin, high_seconds=seconds * margin, basis=basis)


def _by_rule(job: Job, spec: Spec, megabytes: float) -> float:
    if job.kind == "build":
        return sum(_step_seconds(step, megabytes) for step in spec.variant(job.subject).steps)
    timing = len(spec.sweep.points()) * spec.timing.seconds
    each_variant = _START_SECONDS + megabytes * _SCORING_SECONDS + timing
    return len(spec.variants) * each_variant if job.kind == "measure" else 0


def _step_seconds(step: Step, megabytes: float) -> float:
    searches = step.name not in _STEP_SECONDS or (step.prune and step.prune.method == "admm")
    needed = megabytes * (_SEARCHING_SECONDS if searches else _STEP_SECONDS[step.name])
    return _START_SECONDS + min(needed, getattr(step.config, "seconds", None) or needed)


def _tuning_seconds(spec: Spec) -> float:
    if not (budget := spec.tune):
        return 0
    limits = ((budget.minutes or 0) * 60, (budget.trials or 0) * _TRIAL_SECONDS)
    return min(filter(None, limits))


def _corrections(session: Session, runs: Sequence[RunRow]) -> dict[str, float]:
    """For each kind of job, how many times the rule's seconds it took."""
    builds = [row.id for run in runs for row in run.jobs if row.job.kind == "build"]
    outcomes = session.execute(select(JobRow.id, JobRow.outcome).where(JobRow.id.in_(builds)))
    cached = {
        job for job, x in outcomes if x and isinstance(x.output, Built) and x.output.from_cache
    }
    ratios = defaultdict(list)
    for run in runs:
        megabytes = run.request.model.summary.size_bytes / 1e6
        for row in run.jobs:
            expected = _by_rule(row.job, run.request.spec, megabytes)
            is_telling = expected and row.status == "succeeded" and row.id not in cached
            if is_telling and row.started_at and row.ended_at:
                taken = (row.ended_at - row.started_at).total_seconds()
                ratios[row.job.kind].append(taken / expected)
    return {kind: statistics.median(each) for kind, each in ratios.items()}
