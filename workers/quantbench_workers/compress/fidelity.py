"""How closely a Draft follows its float model, on samples that were set aside."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from quantbench.analysis.quality import sqnr_db
from quantbench.result import EXACT_DB
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.export import realise
from quantbench_workers.compress.rig import Rig
from quantbench_workers.data.samples import Samples
from quantbench_workers.runtimes.onnxruntime_cpu import processor_form

_MOST_REFERENCE_BYTES = 2**27
_UNLIKE = 10  # channels this far apart in size, with none between, measure different things
_SILENT = 1e-4


def as_on_this_processor(draft: Draft) -> ir.Model:
    return realise(draft, processor_form().emulating())


class Fidelity:
    def __init__(self, reference: ir.Model, samples: Samples, rig: Rig) -> None:
        self._rig = rig
        self._feeds: list[Tensors] = []
        self._wanted: list[Tensors] = []
        session, held = rig.load(reference), 0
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
        session = self._rig.load(as_on_this_processor(draft))
        return self._sqnr(self._wanted, [session.run(feeds) for feeds in self._feeds[:most_calls]])

    def put_worst_first(self, draft: Draft) -> None:
        """So that a few calls show the error, even if most samples do not have it."""
        session = self._rig.load(as_on_this_processor(draft))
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
    # A list of detections may differ in length; such a call tells nothing here.
    pairs = [(wanted, got) for wanted, got in pairs if wanted.shape == got.shape and wanted.size]
    if not pairs:
        return EXACT_DB
    signals, noises = [], []
    for wanted, got in pairs:
        finite = np.isfinite(wanted)
        wanted, got = (np.where(finite, each, 0).astype(np.float64) for each in (wanted, got))
        signals.append(np.square(wanted))
        noises.append(np.square(wanted - got))
    figures = [sqnr_db(sum(each.sum() for each in signals), sum(each.sum() for each in noises))]
    for axis in (1, -1) if all(each.ndim > 1 for each in signals) else ():
        # Probabilities differ widely in size, and yet are all of one kind.
        are_shares = all(np.allclose(wanted.sum(axis), 1, atol=1e-3) for wanted, _ in pairs)
        if len({each.shape[axis] for each in signals}) == 1 and not are_shares:
            signal, noise = (_by_channel(arrays, axis).sum(axis=1) for arrays in (signals, noises))
            peaks = np.sqrt(_by_channel(signals, axis).max(axis=1))
            figures += [sqnr_db(signal[kind].sum(), noise[kind].sum()) for kind in _kinds(peaks)]
    return min(figures)


def _by_channel(arrays: Sequence[Array], axis: int) -> Array:
    return np.hstack([np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in arrays])


def _kinds(peaks: Array) -> Iterator[Array]:
    """Split channels where their sizes jump, as from a detector's boxes to its scores."""
    order = np.argsort(-peaks)
    jumps = np.flatnonzero(peaks[order][:-1] > _UNLIKE * peaks[order][1:]) + 1
    for kind in np.split(order, jumps):
        if peaks[kind].max() > _SILENT * peaks.max():
            yield kind
