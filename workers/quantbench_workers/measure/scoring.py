"""Compare a variant's outputs with fp32's and with the labels, one batch at a time."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from quantbench.evidence import Score
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.samples import Batch


class Tally:
    """Running sums, so that memory does not grow with the samples."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._signal: dict[str, float] = {}
        self._noise: dict[str, float] = {}
        self._broken = False

    def add(self, batch: Batch, reference: Tensors, outputs: Tensors) -> None:
        self._counts["samples"] += batch.size
        pairs = list(_pairs(batch, reference, outputs))
        for name, wanted, got in pairs:
            if wanted.dtype.kind == "f":
                self._add_error(name, wanted, got)
        for _, wanted, got in pairs:
            if (wanted_answers := answers(wanted)) is not None:
                same_shape = got.shape == wanted.shape
                self._add_answers(
                    batch, wanted, wanted_answers, answers(got) if same_shape else None
                )
                break

    def score(self, expected: int) -> Score:
        """Sum up. Of several outputs the worst counts, so that a large one cannot hide it."""
        worst = max(
            # An output that is all zeros in fp32 has no scale to hold an error against.
            [name for name in self._noise if self._signal[name]] or self._noise,
            key=lambda name: self._noise[name] / max(self._signal[name], 1e-30),
            default="",
        )
        return Score(
            unusable=expected - self._counts["samples"],
            signal=self._signal.get(worst, 0.0),
            noise=self._noise.get(worst, 0.0),
            broken=self._broken,
            **self._counts,
        )

    def _add_error(self, name: str, wanted: Array, got: Array) -> None:
        if wanted.shape != got.shape:
            # Outputs of varying length, such as detections: the rows that both have are compared.
            if wanted.ndim != got.ndim:
                self._broken = True
                return
            got = _fitted(got, wanted.shape)
        finite = np.isfinite(wanted)
        wanted, got = wanted[finite].astype(np.float64), got[finite].astype(np.float64)
        if not np.isfinite(got).all():
            self._broken = True
            return
        self._signal[name] = self._signal.get(name, 0.0) + float(np.square(wanted).sum())
        self._noise[name] = self._noise.get(name, 0.0) + float(np.square(wanted - got).sum())

    def _add_answers(self, batch: Batch, output: Array, wanted: Array, got: Array | None) -> None:
        got = np.full(wanted.shape, -1) if got is None else got
        self._counts.update(answers=wanted.size, agreed=int((wanted == got).sum()))
        labels = batch.labels
        if labels is None or wanted.dtype.kind not in "iub":
            return
        if labels.size == output.size != wanted.size:  # one-hot
            if not (labels.reshape(batch.size, -1).sum(axis=1) == 1).all():
                return
            labels = labels.reshape(batch.size, -1).argmax(axis=1)
        if labels.size != wanted.size:
            return
        labels = labels.reshape(wanted.shape)
        known = labels >= 0  # a negative label marks an answer that does not count
        was_right, is_right = known & (wanted == labels), known & (got == labels)
        self._counts.update(
            labelled=int(known.sum()),
            correct=int(is_right.sum()),
            lost=int((was_right & ~is_right).sum()),
            gained=int((is_right & ~was_right).sum()),
        )


def answers(output: Array) -> Array | None:
    """Read an output as classes: itself if it is not a float, or else its highest scores."""
    if output.dtype.kind != "f":
        return output
    if output.ndim < 2 or not output.size:
        return None
    class_axis = -1 if output.ndim <= 3 else 1  # tokens have classes last, pixels first
    if output.shape[class_axis] == 1 and output.size // len(output) in output.shape[1:]:
        class_axis = 1 + int(np.argmax(output.shape[1:]))  # one row of scores, amid axes of 1
    if output.shape[class_axis] == 1:
        return None
    return np.where(np.isnan(output).any(axis=class_axis), -1, output.argmax(axis=class_axis))


def _pairs(
    batch: Batch, reference: Tensors, outputs: Tensors
) -> Iterator[tuple[str, Array, Array]]:
    fed = max((len(array) for array in batch.feeds.values() if array.ndim), default=1)
    for name, wanted in reference.items():
        got = outputs[name]
        if got.dtype == object:
            wanted, got = wanted.astype(str), got.astype(str)
        if wanted.ndim and got.ndim and len(wanted) == len(got) == fed and batch.padded:
            wanted, got = wanted[: batch.size], got[: batch.size]
        yield name, wanted, got


def _fitted(array: Array, shape: tuple[int, ...]) -> Array:
    fitted = np.zeros(shape, array.dtype)
    common = tuple(slice(min(sizes)) for sizes in zip(shape, array.shape, strict=True))
    fitted[common] = array[common]
    return fitted
