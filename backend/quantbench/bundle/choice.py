"""Pick the measurement that a bundle is made of, and say what speaks against deploying it."""

from collections.abc import Iterator
from dataclasses import dataclass

from quantbench.analysis.judgement import judge
from quantbench.bundle.runtimes import file_to_load, why_no_bundle
from quantbench.errors import BadInput, suggest
from quantbench.planning.deployment import for_arrays, for_token_ids
from quantbench.schema.assets import PAST, ModelSummary, TensorInfo
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Deployment, Measurement, Result, Target, VariantResult
from quantbench.schema.workloads import workload_named


@dataclass(frozen=True)
class Choice:
    result: Result
    variant: VariantResult
    timed: Measurement

    @property
    def target(self) -> Target:
        return self.result.target(self.timed.target)

    @property
    def file(self) -> str:
        return file_to_load(self.timed) or ""

    @property
    def deployment(self) -> Deployment:
        if kept := self.result.deployment:
            return kept
        return for_token_ids() if self.timed.phase else for_arrays(self.result.model)

    @property
    def summary(self) -> ModelSummary:
        """Of the variant's own file, whose inputs may have other types than the model's."""
        own = self.deployment.brought.get(self.variant.name, self.result.model)
        if not (cache := self.timed.observed.get("cache_type")):
            return own

        def typed(tensor: TensorInfo) -> TensorInfo:
            is_cache = tensor.name.startswith((PAST, "present"))
            return tensor.model_copy(update={"dtype": cache}) if is_cache else tensor

        inputs, outputs = tuple(map(typed, own.inputs)), tuple(map(typed, own.outputs))
        return own.model_copy(update={"inputs": inputs, "outputs": outputs})

    @property
    def classes(self) -> list[str]:
        stated = self.result.spec.get("classes")
        named = stated if isinstance(stated, list) else ()
        return [str(each) for each in self.result.classes or named or self.result.model.classes]

    @property
    def is_recommended(self) -> bool:
        best = self.result.recommendation
        return bool(best and (best.variant, best.target) == (self.variant.name, self.target.id))

    def warnings(self) -> Iterator[str]:
        result, name = self.result, self.variant.name
        quality = self.variant.quality_on(self.target.id)
        verdict = judge(quality, result.limits) if quality and name != BASELINE else None
        if result.data.random and name != BASELINE:
            yield f"The accuracy of {name} is unknown: the run had no real samples."
        elif verdict is None and name != BASELINE:
            yield f"The accuracy of {name} is unknown: it was not scored on {self.target.label}."
        elif verdict and not verdict.is_measured:
            yield f"The accuracy of {name} {verdict.phrase}."
        elif verdict and not verdict.kept:
            yield f"{name} was rejected: it {verdict.phrase}, which misses {verdict.limit}."
        if self.timed.verdict == "slower":
            yield f"{name} is slower than {BASELINE} at {self.timed.describe_size()}."
        if (best := result.recommendation) and not self.is_recommended:
            yield f"The run recommends {best.variant} on {result.target(best.target).label}."
        if result.deployment is None:
            takes = "token ids" if self.timed.phase else "an .npz of the model's own inputs"
            yield (
                "This run is from an earlier release, which kept no tokenizer, preprocessing or "
                f"postprocessing. So predict.py takes {takes}. Run it again to get them."
            )


def choose(
    result: Result,
    variant: str | None = None,
    runtime: str | None = None,
    batch_size: int | None = None,
) -> Choice:
    """What is left out is the recommendation's, as far as the variant was timed there."""
    if result.imported_from or not workload_named(result.workload).runs_graph:
        raise BadInput(
            "This run has no model file to deploy.",
            "A bundle needs a run of inference or text generation that quantbench measured itself.",
        )
    best, chosen = result.recommendation, _variant_named(result, variant)
    timed = [each for each in chosen.measurements if each.status == "ok"]
    if not timed:
        reasons = filter(None, [chosen.reason, *(each.reason for each in chosen.measurements)])
        cause = f"'{chosen.name}' was not timed. {next(reasons, '')}"
        raise BadInput(cause.strip(), "Export another variant.")
    if runtime:
        timed = _on_runtime(result, chosen.name, timed, runtime)
    if batch_size:
        timed = _at_batch_size(chosen.name, timed, batch_size)

    def preference(each: Measurement) -> tuple[bool, ...]:
        if best is None:
            return (bool(why_no_bundle(each)),)
        # The recommendation itself is never quietly moved to another runtime.
        is_refused = bool(why_no_bundle(each)) and chosen.name != best.variant
        differs = each.batch_size != best.batch_size, each.point != best.point
        return is_refused, each.target != best.target, *differs

    picked = min(timed, key=preference)
    if why := why_no_bundle(picked):
        usable = (each for each in chosen.measurements if each.status == "ok")
        others = [result.target(x.target).label for x in usable if not why_no_bundle(x)]
        raise BadInput(
            why, f"Or export it as measured on --runtime '{others[0]}'." if others else ""
        )
    return Choice(result, chosen, picked)


def _variant_named(result: Result, name: str | None) -> VariantResult:
    if not name and result.recommendation is None:
        raise BadInput("This run recommends no variant.", "Name one with --variant.")
    wanted = name or (result.recommendation.variant if result.recommendation else "")
    variants = {each.name.lower(): each for each in result.variants}
    if wanted.lower() not in variants:
        raise BadInput(f"This run has no variant '{wanted}'.", suggest(wanted, variants))
    return variants[wanted.lower()]


def _on_runtime(
    result: Result, name: str, timed: list[Measurement], wanted: str
) -> list[Measurement]:
    """`wanted` is a runtime, or a target's label or id."""
    labels = {each.target: result.target(each.target).label for each in timed}
    asked = wanted.lower()
    if found := [x for x in timed if asked in (labels[x.target].lower(), x.target, x.runtime)]:
        return found
    raise BadInput(f"'{name}' was not timed on '{wanted}'.", suggest(wanted, labels.values()))


def _at_batch_size(name: str, timed: list[Measurement], size: int) -> list[Measurement]:
    if found := [each for each in timed if each.batch_size == size]:
        return found
    sizes = ", ".join(map(str, sorted({each.batch_size for each in timed})))
    raise BadInput(f"'{name}' was not timed at batch size {size}.", f"Choose from: {sizes}.")
