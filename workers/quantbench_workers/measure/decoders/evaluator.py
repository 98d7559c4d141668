"""The evaluator of a language model, which also has each variant write a few continuations."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from operator import eq

from quantbench.schema.assets import PAST, Manifest, Model
from quantbench.schema.evidence import Built, Score, WeightBytes
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import FOR_GGUF
from quantbench.schema.result import Point
from quantbench.schema.samples import Difference, Piece, Sample
from quantbench.schema.spec import Variant
from quantbench_workers.arrays import Array
from quantbench_workers.compress.export.files import DecoderFile
from quantbench_workers.data.windows import Windows
from quantbench_workers.graph.decoders.weight_bytes import weight_bytes
from quantbench_workers.measure.evaluator import Evaluated, Evaluator
from quantbench_workers.measure.hosted import HostedVariant
from quantbench_workers.measure.runtime_context import ModelToLoad
from quantbench_workers.process import progress

_PROMPTS, _TOKENS = 3, 32  # of each prompt, and of what follows it


class DecoderEvaluator(Evaluator):
    _by_baseline: list[list[int]]

    def objection_to(self, variant: Variant) -> str | None:
        brought = self._request.brought.get(variant.name)
        if brought and brought.summary.kind == "gguf":
            return (
                f"Only {FOR_GGUF} loads a GGUF file." if self._context.runtime.loads_onnx else None
            )
        is_loaded = self._context.runtime.loads_onnx or variant.name == BASELINE
        return None if is_loaded else f"{FOR_GGUF} loads only GGUF files."

    def evaluate(
        self, variant: Variant, built: Built | None, points: Collection[Point]
    ) -> Evaluated:
        evaluated = super().evaluate(variant, built, points)
        if not (file := next(iter(evaluated.files.values()), None)):
            return evaluated
        if file.kind == "gguf" and file.summary and file.summary.decoder:
            weights = WeightBytes(by_type=file.summary.decoder.bytes_by_type)
        else:
            weights = self._helper.call(weight_bytes, file.path)
        return replace(
            evaluated, observed=evaluated.observed.model_copy(update={"weights": weights})
        )

    def _file_options(self, variant: Variant) -> DecoderFile:
        summary = self._request.model.summary
        return DecoderFile.of(f"{variant.name}.onnx", summary, variant, self._found.form)

    def _to_load(self, manifest: Manifest, brought: Model | None = None) -> ModelToLoad:
        summary = (brought or self._request.model).summary
        if (
            self._found.form.half_cache
            and not brought
            and "GroupQueryAttention" in summary.operators
        ):
            inputs = (
                x.model_copy(update={"dtype": "float16"}) if x.name.startswith(PAST) else x
                for x in summary.inputs
            )
            summary = summary.model_copy(update={"inputs": tuple(inputs)})
        kind = summary.kind if summary.kind == "gguf" else "onnx"
        return ModelToLoad(self._checkout(manifest), kind, summary=summary)

    def _try(
        self, name: str, to_load: ModelToLoad, points: Collection[Point]
    ) -> tuple[Score, bool]:
        """A batch size that it does not take fails alone, when it is timed."""
        with self._hosting(to_load) as child:
            score = self._score(name, child)
            if score.broken or not self._request.scoring_source:
                return score, True
            progress.report(f"Writing with {name}")
            written = child.call_hosted(HostedVariant.continuations, self._prompts, self._length)
        if name == BASELINE:
            self._by_baseline = written
            return score, True
        pairs = zip(self._prompts, self._by_baseline, written, strict=True)
        differences = tuple(self._side_by_side(*each) for each in pairs)
        return score.model_copy(update={"differences": differences}), True

    @property
    def _windows(self) -> Windows:
        assert isinstance(self._samples, Windows)
        return self._samples

    @cached_property
    def _length(self) -> int:
        return min(_TOKENS, int(self._windows.ids.shape[1]) // 2)

    @cached_property
    def _prompts(self) -> Array:
        return self._windows.at_most(_PROMPTS, self._request.spec.seed).ids[:, : self._length]

    def _side_by_side(self, prompt: Array, before: list[int], after: list[int]) -> Difference:
        alike, text = _shared_start(before, after), self._windows.text
        label = f"differs from token {alike + 1} on" if before != after else "the same"

        def shown(ids: list[int], label: str | None) -> Sample:
            # Each start is decoded with the prompt, since a token's text depends on its neighbours.
            start, shared, marked, whole = (
                text([*prompt, *ids[:end]]) for end in (0, alike, alike + 1, len(ids))
            )
            cuts = [_shared_start(each, whole) for each in (start, shared, marked)]
            pieces = (
                Piece(text=whole[cuts[0] : cuts[1]]),
                Piece(text=whole[cuts[1] : cuts[2]], mark=""),
                Piece(text=whole[cuts[2] :]),
            )
            filled = tuple(each for each in pieces if each.text)
            return Sample(name=start, text=whole[cuts[0] :], pieces=filled, label=label)

        return Difference(labels=None, before=shown(before, None), after=shown(after, label))


def _shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))
