"""How closely a Draft follows its float model, on samples that were set aside."""

from collections.abc import Sequence

import onnx_ir as ir

from quantbench.schema.result import EXACT_DB
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.export.materialize import materialize
from quantbench_workers.data.samples import Samples
from quantbench_workers.metrics.sqnr import OutputNoise
from quantbench_workers.runtimes.onnxruntime.cpu import processor_form
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner

_MOST_REFERENCE_BYTES = 2**27


def as_on_this_processor(draft: Draft) -> ir.Model:
    return materialize(draft, processor_form().emulating())


class Fidelity:
    def __init__(self, reference: ir.Model, samples: Samples, runner: GraphRunner) -> None:
        self._runner = runner
        self._feeds: list[Tensors] = []
        self._wanted: list[Tensors] = []
        session, held = runner.load(reference), 0
        for batch in samples.batches():
            self._feeds.append(batch.feeds)
            self._wanted.append(session.run(batch.feeds))
            held += sum(
                array.nbytes for array in (*batch.feeds.values(), *self._wanted[-1].values())
            )
            if held > _MOST_REFERENCE_BYTES:
                break

    def of(self, draft: Draft, most_calls: int | None = None) -> float:
        """The SQNR, in dB, of the output that fares worst."""
        session = self._runner.load(as_on_this_processor(draft))
        return self._sqnr(self._wanted, [session.run(feeds) for feeds in self._feeds[:most_calls]])

    def put_worst_first(self, draft: Draft) -> None:
        """So that a few calls show the error, even if most samples do not have it."""
        session = self._runner.load(as_on_this_processor(draft))
        calls = sorted(
            zip(self._feeds, self._wanted, strict=True),
            key=lambda call: self._sqnr([call[1]], [session.run(call[0])]),
        )
        self._feeds, self._wanted = [feeds for feeds, _ in calls], [wanted for _, wanted in calls]

    def _sqnr(self, wanted: Sequence[Tensors], got: Sequence[Tensors]) -> float:
        names = [name for name, array in self._wanted[0].items() if array.dtype.kind in "fiub"]
        floats = [name for name in names if self._wanted[0][name].dtype.kind == "f"]
        pairs = list(zip(wanted, got, strict=False))
        by_output = (_worst([(a[name], b[name]) for a, b in pairs]) for name in floats or names)
        return min(by_output, default=EXACT_DB)


def _worst(pairs: Sequence[tuple[Array, Array]]) -> float:
    noise = OutputNoise(by_channel=True)
    for wanted, got in pairs:
        if wanted.shape == got.shape:  # a list of detections may differ, and then tells nothing
            noise.add(wanted, got)
    return noise.sqnr_db
