"""Export a variant for a target, score it there, and find a file for each point of the sweep."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from quantbench.errors import Crashed, QuantbenchError
from quantbench.planning.request import RunRequest
from quantbench.schema.assets import Manifest, Model
from quantbench.schema.evidence import Built, FixedBatch, Observed, Retrial, Score
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Point
from quantbench.schema.spec import Variant
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.export.files import DecoderFile, file_as_brought, file_from_draft
from quantbench_workers.data.samples import Samples
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.graph.random_ops import RANDOM, seeded_copy
from quantbench_workers.measure.hosted import HostedVariant
from quantbench_workers.measure.reference import Reference
from quantbench_workers.measure.runtime_context import ModelToLoad, RuntimeContext
from quantbench_workers.models.companions import CONFIG
from quantbench_workers.process import progress
from quantbench_workers.process.child import Child, Helper
from quantbench_workers.runtimes.base import Available, Runtime, Setup
from quantbench_workers.runtimes.registry import RUNTIMES
from quantbench_workers.workspace import Workspace


@dataclass(frozen=True)
class Evaluated:
    observed: Observed
    files: dict[Point, ModelToLoad]  # for the points at which it can be timed
    why_untimed: str | None  # at the others


class Evaluator:
    """fp32 must come first: the others are scored against its outputs."""

    def __init__(
        self,
        context: RuntimeContext,
        found: Available,
        request: RunRequest,
        samples: Samples,
        workspace: Workspace,
        helper: Helper,
    ) -> None:
        self._context, self._found, self._request = context, found, request
        self._samples, self._workspace, self._helper = samples, workspace, helper
        self._reference: Reference | None = None
        self._hosted: tuple[Runtime, Path, Setup, Samples] | None = None  # most recently
        self._of_baseline: FixedBatch | None = None
        self._scores: dict[str, Score] = {}  # by file
        self._is_random = any(name in RANDOM for name in request.model.summary.operators)

    def objection_to(self, variant: Variant) -> str | None:
        """Why this target cannot load the variant's file."""
        return None

    def evaluate(
        self, variant: Variant, built: Built | None, points: Collection[Point]
    ) -> Evaluated:
        """The variant's own file."""
        form, name, at = self._found.form, variant.name, (self._workspace, self._helper)
        brought = self._request.brought.get(name)
        decoder = self._file_options(variant)
        if built:
            progress.report(f"Exporting {name}")
            file = file_from_draft(built.draft, form, *at, decoder)
        else:
            file = file_as_brought(brought or self._request.model, *at, decoder)
        to_load = self._to_load(file.manifest, brought)
        earlier = tuple(self._score_step(name, each) for each in (built.earlier if built else ()))
        observed = Observed(file=file.manifest, size_bytes=file.size_bytes, earlier_scores=earlier)
        if built and (lacking := built.formats_beyond(form.float_formats)):
            why = (
                f"This target cannot compute in {lacking[0]}, so the format was emulated: "
                "its accuracy is real, but a timing would not be its speed."
            )
            score = self._score_draft(name, built.draft)
            return Evaluated(observed.model_copy(update={"score": score}), {}, why)
        score, takes_any_batch = self._try(name, to_load, points)
        self._scores[str(file.manifest)] = score
        observed = observed.model_copy(update={"score": score})
        if (exact := self._found.against_saturation) and self._may_saturate(variant):
            with suppress(QuantbenchError), self._hosting(to_load, exact) as child:  # a diagnosis
                retrial = Retrial(options=exact, score=self._score(name, child))
                observed = observed.model_copy(update={"without_saturation": retrial})
        return self._for_each_point(name, to_load, observed, points, takes_any_batch)

    def evaluate_as_it_came(
        self, name: str, precision: str, points: Collection[Point]
    ) -> Evaluated:
        """The model itself, which the runtime gives that precision. No file stands for that."""
        model, observed = self._request.model, Observed()
        if name == BASELINE and model.summary.kind != "diffusers":
            file = file_as_brought(model, self._workspace, self._helper)
            observed = Observed(file=file.manifest, size_bytes=file.size_bytes)
        to_load = ModelToLoad(self._source, model.summary.kind, precision)
        score, takes_any_batch = self._try(name, to_load, points)
        observed = observed.model_copy(update={"score": score})
        return self._for_each_point(name, to_load, observed, points, takes_any_batch)

    def _file_options(self, variant: Variant) -> DecoderFile | None:
        return None

    def _to_load(self, manifest: Manifest, brought: Model | None = None) -> ModelToLoad:
        return ModelToLoad(
            self._checkout(manifest), inputs=brought.summary.inputs if brought else ()
        )

    @cached_property
    def _source(self) -> Path:
        manifest = self._request.model.manifest
        if self._request.model.summary.kind == "transformers":
            manifest = Manifest(entry=CONFIG, files=manifest.companions)
        return self._checkout(manifest)

    def _try(
        self, name: str, to_load: ModelToLoad, points: Collection[Point]
    ) -> tuple[Score, bool]:
        """Its score, and whether it takes the other batch sizes that are asked for."""
        own_size = self._samples.binding.natural_batch
        others_asked = any(point.batch_size != own_size for point in points)
        with self._hosting(to_load) as child:
            score = self._score(name, child)
            if not self._context.runtime.fixes_shapes:
                return score, others_asked and _takes_any_batch(child)
        if name == BASELINE and score.rationed:
            # So that the faster variants are scored on all. Its outputs were held against these.
            with self._hosting(
                to_load, context=RuntimeContext(RUNTIMES["onnxruntime-cpu"])
            ) as child:
                self._score(name, child)
        return score, others_asked and (to_load.kind != "onnx" or self._model_takes_any_batch)

    @cached_property
    def _model_takes_any_batch(self) -> bool:
        """By onnxruntime on the CPU, where another size does not cost another build."""
        to_load = ModelToLoad(self._checkout(self._request.model.manifest))
        context = RuntimeContext(RUNTIMES["onnxruntime-cpu"])
        with suppress(QuantbenchError), self._hosting(to_load, context=context) as child:
            return _takes_any_batch(child)
        return not self._samples.binding.fixed_batch

    def _for_each_point(
        self,
        name: str,
        to_load: ModelToLoad,
        observed: Observed,
        points: Collection[Point],
        takes_any_batch: bool,
    ) -> Evaluated:
        own_size = self._samples.binding.natural_batch
        files = {x: to_load for x in points if takes_any_batch or x.batch_size == own_size}
        if len(files) == len(points):
            return Evaluated(observed, files, None)
        fixed = self._of_baseline if observed.file is None else None
        if fixed is None:
            fixed = self._free_the_batch(name, to_load)
            observed = observed.model_copy(update={"fixed_batch": fixed})
        if fixed.copy_file:
            copy = to_load._replace(path=self._checkout(fixed.copy_file))
            files = dict.fromkeys(points, copy) | files
        why = f"It only takes a batch of {own_size}, and {fixed.obstacle}."
        return Evaluated(observed, files, why)

    def _score_step(self, name: str, draft: Manifest) -> Score | None:
        with suppress(QuantbenchError):  # the variant itself may still be sound
            return self._score_draft(f"an earlier step of {name}", draft)
        return None

    def _score_draft(self, name: str, draft: Manifest) -> Score:
        """Recipes that start alike have the same Drafts, which are scored once."""
        form = self._found.form.emulating()
        decoder = self._file_options(Variant(name=BASELINE))  # it is scored, and never handed over
        file = file_from_draft(draft, form, self._workspace, self._helper, decoder).manifest
        if str(file) not in self._scores:
            with self._hosting(self._to_load(file)) as child:
                self._scores[str(file)] = self._score(name, child)
        return self._scores[str(file)]

    def _may_saturate(self, variant: Variant) -> bool:
        if brought := self._request.brought.get(variant.name):
            return any(
                "Quant" in name or name.startswith("Q") or "Integer" in name
                for name in brought.summary.operators
            )
        return any(
            step.quantize and step.quantize.stated_bits == 8 and not step.is_blockwise
            for step in variant.steps
        )

    def _checkout(self, manifest: Manifest) -> Path:
        return self._workspace.store.checkout(manifest, self._workspace.new_folder())

    @contextmanager
    def _hosting(
        self,
        to_load: ModelToLoad,
        config: Mapping[str, str] | None = None,
        context: RuntimeContext | None = None,
    ) -> Iterator[Child]:
        context = context or self._context.able_to_load(to_load)
        setup = replace(context.setup(to_load, usable_cores(), self._calls), config=config or {})
        path, samples = to_load.path, self._samples.fed_to(to_load.inputs)
        if self._is_random and to_load.kind == "onnx":
            path = self._helper.call(seeded_copy, path, self._workspace.new_folder())
        with context.start_host(timed=False) as child:
            self._hosted = context.runtime, path, setup, samples
            child.host(HostedVariant, *self._hosted)
            yield child

    def _calls(self) -> Iterable[Tensors]:
        """Enough of them to tell the range of shapes."""
        sizes_differ = any(None in (array.shape or ()) for array in self._samples.data.arrays)
        return (each.feeds for each in islice(self._samples.batches(), None if sizes_differ else 1))

    def _score(self, name: str, child: Child) -> Score:
        how = HostedVariant.record_outputs if name == BASELINE else HostedVariant.compare_outputs
        if name == BASELINE and self._hosted:
            self._reference = Reference(self._workspace.new_folder() / "outputs", *self._hosted)
        assert self._reference is not None
        seconds = self._request.spec.timing.seconds
        score = child.call_hosted(how, self._reference, f"Scoring {name}", seconds)
        return score.model_copy(update={"same_noise": self._is_random})

    def _free_the_batch(self, name: str, model: ModelToLoad) -> FixedBatch:
        from quantbench_workers.measure.any_batch import copy_for_any_batch

        # Only fp32 can be held to the very same outputs, so the others need its proof as well.
        if self._of_baseline and self._of_baseline.obstacle:
            return self._of_baseline
        progress.report(f"Freeing the batch size of {name}")
        try:
            fixed = self._helper.call(
                copy_for_any_batch,
                model.path,
                self._samples.fed_to(model.inputs),
                self._workspace,
                rounded=name != BASELINE,
            )
        except QuantbenchError as error:
            obstacle = f"rewriting it failed: {error.cause.rstrip('.')}"
            fixed = FixedBatch(size=self._samples.binding.natural_batch, obstacle=obstacle)
        if name == BASELINE:
            self._of_baseline = fixed
        return fixed


def _takes_any_batch(child: Child) -> bool:
    try:
        return child.call_hosted(HostedVariant.takes_other_batch_sizes)
    except Crashed:  # such as memory running out, which the timing will meet and report by size
        return True
