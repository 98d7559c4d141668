"""The build job: apply a variant's recipe, step by step, to the prepared model."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from quantbench.errors import BadData, Damaged, Unsupported
from quantbench.planning.request import RunRequest
from quantbench.schema.assets import TOKENIZER, Manifest
from quantbench.schema.evidence import Built
from quantbench.schema.options.steps import Step, in_running_order
from quantbench.schema.result import Limits, StepReport
from quantbench_workers.cache import cache_key
from quantbench_workers.compress.checkpoints import Checkpoints
from quantbench_workers.compress.checks import sensitivity
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import ENTRY, Draft, read_plans
from quantbench_workers.compress.steps.auto import auto
from quantbench_workers.compress.steps.cast.step import cast, cast_only
from quantbench_workers.compress.steps.finetune.step import finetune, finetuning_depends_on
from quantbench_workers.compress.steps.prune.step import prune, pruned_only
from quantbench_workers.compress.steps.quantize.step import quantize, quantized_only
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.splits import calibration_samples
from quantbench_workers.devices.discovery import own_cards
from quantbench_workers.devices.lock import device_lock
from quantbench_workers.graph.io import load_model
from quantbench_workers.graph.passes.prepare import prepare
from quantbench_workers.metrics.counted.custom import FUNCTION_FILE
from quantbench_workers.process import progress
from quantbench_workers.runtimes.forms import GPU_STYLE, Form, QdqStyle
from quantbench_workers.runtimes.registry import RUNTIMES
from quantbench_workers.workspace import Workspace

# A rule of thumb: most answers that change were close calls, and many were wrong before.
_CHANGED_ANSWERS_PER_LOST = 3


class StepKind(NamedTuple):
    apply: Callable[[Draft, Any, Context], Draft]
    restrict: sensitivity.Restriction | None = None  # None: it adds no error of its own
    # What its result depends on, besides its settings, the Draft, the samples and the seed.
    depends_on: Callable[[Context], object] = lambda _: None


def _search_depends_on(context: Context) -> object:
    # A function's file is new for each run, since its name does not say what it computes.
    return [context.style.model_dump(), context.limits.model_dump(), os.environ.get(FUNCTION_FILE)]


STEPS = {
    "prune": StepKind(prune, pruned_only),
    "quantize": StepKind(quantize, quantized_only, lambda context: context.style.model_dump()),
    "cast": StepKind(cast, cast_only),
    "auto": StepKind(auto, quantized_only, _search_depends_on),
    "adaround": StepKind(finetune, depends_on=finetuning_depends_on),
    "adaquant": StepKind(finetune, depends_on=finetuning_depends_on),
    "distill": StepKind(finetune, depends_on=finetuning_depends_on),
}


def build_variant(name: str, request: RunRequest, workspace: Workspace) -> Built:
    """Once for each style that the run's runtimes need. One that refuses it stops no other."""
    steps = request.spec.variant(name).steps
    samples = cache(partial(calibration_samples, request, workspace))
    builders = {
        runtime: Builder(steps, request, workspace, samples, RUNTIMES[runtime].form)
        for runtime in request.spec.all_runtimes
    }
    by_style: dict[QdqStyle, Built | str] = {}
    refusals = []
    for style, builder in {each.style: each for each in builders.values()}.items():
        try:
            by_style[style] = _explained(builder)
        except Unsupported as error:
            refusals.append(error)
            by_style[style] = str(error)
    if not (first := next((x for x in by_style.values() if isinstance(x, Built)), None)):
        raise refusals[0]
    own = {runtime: by_style[builder.style] for runtime, builder in builders.items()}
    elsewhere = {runtime: built for runtime, built in own.items() if built is not first}
    return first.model_copy(update={"elsewhere": elsewhere})


def _style_for(steps: Sequence[Step], form: Form, *, is_decoder: bool) -> QdqStyle:
    if not any((x.quantize and not x.is_blockwise) or (x.auto and not is_decoder) for x in steps):
        return QdqStyle()  # no activation is quantized, so one Draft serves every target
    # Only a GPU gains by these, so a processor shows the accuracy of a GPU's file.
    is_for_a_gpu = any(step.cast or step.is_fp8 for step in steps)
    return GPU_STYLE if is_for_a_gpu else form.style


def _explained(builder: "Builder") -> Built:
    with builder.holding_the_device():
        from_cache, built = builder.has_cached_steps(), builder.build()
        explained = {"steps": builder.explained_steps(), "earlier": builder.earlier_drafts()}
        return built.model_copy(update=explained | {"from_cache": from_cache})


class Builder:
    """Builds a Draft through the cache, so that recipes with a common start share its work."""

    def __init__(
        self,
        steps: Sequence[Step],
        request: RunRequest,
        workspace: Workspace,
        open_samples: Callable[[], Samples],
        form: Form,
    ) -> None:
        self.style = _style_for(steps, form, is_decoder=bool(request.workload.language))
        self._steps = in_running_order(steps)
        self._request, self._workspace = request, workspace
        self._source = request.calibration or request.data
        self._context = Context(
            open_samples=cache(open_samples),
            open_original=lambda: self._prepared.model,
            random_samples=self._source is None,
            scratch=workspace.new_folder(),
            seed=request.spec.seed,
            limits=_limits_for_searches(request),
            checkpoints=Checkpoints(workspace.new_folder()),
            finetunes=any(step.finetunes for step in steps),
            runtime_options=request.spec.sweep.options,
            style=self.style,
        )
        self._runner = self._context.runner()

    @contextmanager
    def holding_the_device(self) -> Iterator[None]:
        times_candidates = any(step.auto for step in self._steps)
        folder = self._workspace.lock_dir
        with ExitStack() as held:
            held.enter_context(device_lock(folder, exclusive=times_candidates))  # on the CPU
            for uuid in sorted(card.uuid for card in own_cards()):
                held.enter_context(device_lock(folder, uuid, exclusive=False))
            yield

    def has_cached_steps(self) -> bool:
        keys = map(self._key, range(1, len(self._steps) + 1))
        return any(map(self._workspace.cache.find, keys))

    def build(self) -> Built:
        plans = read_plans(self._folder(len(self._steps)))
        return Built(
            draft=self._stored(len(self._steps)),
            steps=plans.reports,
            float_format=plans.floats.format if plans.floats else None,
            is_fp8=bool(plans.integers and plans.integers.is_fp8),
        )

    def earlier_drafts(self) -> tuple[Manifest, ...]:
        return tuple(map(self._stored, range(1, len(self._steps))))

    def explained_steps(self) -> tuple[StepReport, ...]:
        """The steps' reports, with their layers' errors. That takes as long as building does."""
        reports = []
        for count in range(1, len(self._steps) + 1):
            key = cache_key("errors", self._key(count), self._samples_key())
            folder = self._workspace.cache.fill(key, partial(self._write_errors, count))
            reports.append(StepReport.model_validate_json((folder / "report.json").read_bytes()))
        return tuple(reports)

    def _folder(self, count: int) -> Path:
        """The folder of the Draft after the first `count` steps."""
        key, cache, step = self._key(count), self._workspace.cache, self._steps[count - 1]
        if folder := cache.find(key):
            return folder
        # In the cache, so that those of a build that nobody resumes are dropped in time.
        checkpoints = Checkpoints(cache.root / f"{key}.checkpoints")
        context = replace(self._context, checkpoints=checkpoints)
        # Not within `fill`, whose unfinished folder counts as abandoned after an hour.
        draft = STEPS[step.name].apply(self._draft(count - 1), step.config, context)
        try:
            folder = cache.fill(key, draft.save)
        except Damaged:
            checkpoints.clear()  # they came from the same damaged file
            raise
        checkpoints.clear()
        return folder

    def _stored(self, count: int) -> Manifest:
        return self._workspace.cache.stored(self._folder(count), ENTRY)

    def _draft(self, count: int) -> Draft:
        if not count:
            return self._prepared
        entry = self._workspace.store.checkout(self._stored(count), self._workspace.new_folder())
        draft = Draft.load(entry.parent)
        self._runner.pin(draft.model)
        return draft

    @cached_property
    def _prepared(self) -> Draft:
        progress.report("Reading the model")
        workspace = self._workspace
        path = workspace.store.checkout(self._request.model.manifest, workspace.new_folder())
        model = prepare(load_model(path))
        self._runner.pin(model)
        return Draft(model)

    def _write_errors(self, count: int, folder: Path) -> None:
        step, report = self._steps[count - 1], read_plans(self._folder(count)).reports[-1]
        restrict = STEPS[step.name].restrict
        # A step that chooses each layer's bits has measured them already.
        is_known = report.weight_bits and (report.errors or self._request.workload.language)
        # Layers that make up for each other mean nothing alone.
        alone = not (step.prune and step.prune.method == "admm")
        # If it cannot run, measuring it will say why.
        with suppress(BadData, Unsupported):
            if restrict and not is_known:
                samples = self._context.samples.at_most(sensitivity.SAMPLES, self._context.seed)
                before, after, samples = (
                    self._draft(count - 1),
                    self._draft(count),
                    samples.for_trials(),
                )
                errors = sensitivity.layer_errors(
                    before, after, restrict, samples, self._runner, one_by_one=alone
                )
                report = report.model_copy(update={"errors": tuple(errors)})
        (folder / "report.json").write_text(report.model_dump_json(), encoding="utf-8")

    def _key(self, count: int) -> str:
        steps, spec = self._steps[:count], self._request.spec
        return cache_key(
            "draft",
            self._request.model.manifest.files,
            [step.model_dump(mode="json") for step in steps],
            any(step.config.uses_samples for step in steps) and self._samples_key(),
            [STEPS[step.name].depends_on(self._context) for step in steps],
            self._context.finetunes,
            [card.model for card in own_cards()[:1]],
            spec.seed,
        )

    def _samples_key(self) -> object:
        # With the seed, the count tells which part of the file was held out.
        if self._source is None:
            return None
        if self._request.workload.language:  # which windows calibrate depends on which are scored
            return self._context.samples.digest()
        source = self._context.samples.source
        tokenizer = self._request.model.manifest.companions.get(TOKENIZER)
        return [
            self._source.manifest.files,
            self._context.samples.count,
            repr(source.plan),
            tokenizer,
        ]


def _limits_for_searches(request: RunRequest) -> Limits:
    """If the run is judged by labels that the calibration samples lack, agreement stands in."""
    limits = request.spec.limits
    plan = request.data and request.plan_for(request.data)
    if not (plan and (plan.decoding.has_labels if plan.decoding else plan.data.label_range)):
        return limits
    least = max(limits.min_agreement, 100 - _CHANGED_ANSWERS_PER_LOST * limits.max_drop)
    return limits.model_copy(update={"min_agreement": least})
