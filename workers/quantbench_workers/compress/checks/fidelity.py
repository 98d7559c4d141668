"""How closely a Draft follows its float model."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from quantbench.analysis.quality import quality_of
from quantbench.schema.result import EXACT_DB, Quality
from quantbench_workers.arrays import Tensors
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.export.materialize import materialize
from quantbench_workers.data.samples import Batch, Samples
from quantbench_workers.graph.random_ops import RANDOM
from quantbench_workers.runtimes.forms import CPU_WITH_DOT_PRODUCTS
from quantbench_workers.runtimes.onnxruntime.cpu import processor_form
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner
from quantbench_workers.runtimes.onnxruntime.session import Session
from quantbench_workers.scoring.scorer import scorer_for

_MOST_REFERENCE_BYTES = 2**27

Outputs = Mapping[int, Tensors]  # by the number of the call


def as_on_this_processor(draft: Draft) -> ir.Model:
    """With the roundings of the Draft's own target."""
    style = draft.integers.style if draft.integers else None
    # Dynamic layers run on this processor's integer kernels, where 8-bit weights may saturate.
    is_for_a_gpu = style is not None and style.symmetric and not style.dynamic_activations
    form = CPU_WITH_DOT_PRODUCTS if is_for_a_gpu else processor_form()
    return materialize(draft, form.emulating())


def quality_against(reference: Session, session: Session, samples: Samples) -> Quality:
    """As the final score would have it."""
    scorer = scorer_for(samples)
    for batch in samples.batches():
        scorer.add(batch, reference.run_all(batch.feeds), session.run_all(batch.feeds))
    return quality_of(scorer.score(samples.count), target="", runtime="")


class Fidelity:
    def __init__(
        self,
        reference: ir.Model,
        samples: Samples,
        runner: GraphRunner,
        fitted: Samples | None = None,
    ) -> None:
        """`fitted` are further samples, which the Drafts were made from."""
        self._runner, session = runner, runner.load(reference)
        self._samples = samples
        self._references = _recorded(session, samples)
        self._unseen = len(self._references)
        self._references += _recorded(session, fitted) if fitted else []

    @property
    def count(self) -> int:
        """Of the samples, which are fewer than those given if their outputs are very large."""
        return sum(batch.size for batch, _ in self._references)

    def of(self, draft: Draft) -> float:
        return self.overall(self.run(draft))

    def run(self, draft: Draft, calls: Iterable[int] | None = None) -> Outputs:
        session = self._runner.load(as_on_this_processor(draft))
        calls = range(len(self._references)) if calls is None else calls
        calls = list(calls)
        # Random operators draw what fp32's did only if no earlier call is left out.
        is_random = any(name in RANDOM for name in self._samples.model.operators)
        made = range(max(calls, default=-1) + 1) if is_random else calls
        outputs = {call: session.run_all(self._references[call][0].feeds) for call in made}
        return {call: outputs[call] for call in calls}

    def overall(self, outputs: Outputs) -> float:
        """Fitted samples flatter a Draft, so they may lower the figure but not raise it."""
        counts = {self._unseen, len(self._references)} - {0}
        return min((self.on(range(count), outputs) for count in counts), default=EXACT_DB)

    def on(self, calls: Iterable[int], outputs: Outputs) -> float:
        """The SQNR, in dB, of the output that fares worst, as the final score reads them."""
        scorer = scorer_for(self._samples)
        for call in calls:
            scorer.add_for_sqnr(*self._references[call], outputs[call])
        return scorer.sqnr_db

    def worst_calls(self, outputs: Outputs, count: int) -> list[int]:
        """So that a few calls show the error, even if most samples do not have it."""
        return sorted(outputs, key=lambda call: self.on([call], outputs))[:count]


def _recorded(session: Session, samples: Samples) -> list[tuple[Batch, Tensors]]:
    references, held = [], 0
    for batch in samples.for_trials().batches():
        wanted = session.run_all(batch.feeds)
        references.append((batch, wanted))
        held += sum(array.nbytes for array in (*batch.feeds.values(), *wanted.values()))
        if held > _MOST_REFERENCE_BYTES:
            break
    return references
