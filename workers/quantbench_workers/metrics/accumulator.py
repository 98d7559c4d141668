"""Compare a variant's outputs with fp32's and with the labels, one batch at a time."""

from collections.abc import Iterator

import numpy as np

from quantbench.inputs.task import TaskSpec
from quantbench.schema.evidence import Score
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.samples import Batch
from quantbench_workers.metrics.classification import ClassAccumulator
from quantbench_workers.metrics.regression import EmbeddingAccumulator, RegressionAccumulator
from quantbench_workers.metrics.sqnr import OutputNoise

PICTURES_KEPT = 8


class MetricAccumulator:
    """Running sums, so that memory does not grow with the samples."""

    def __init__(self, task_spec: TaskSpec, *, keeps_pictures: bool = False) -> None:
        self._room_for_pictures = PICTURES_KEPT if keeps_pictures else 0
        self._pictures: list[str] = []
        self._task_spec = task_spec
        self._classes = ClassAccumulator(task_spec.threshold)
        by_task: dict[str, ClassAccumulator | RegressionAccumulator | EmbeddingAccumulator] = {
            "classes": self._classes,
            "regression": RegressionAccumulator(),
            "embedding": EmbeddingAccumulator(),
        }
        self._task = by_task.get(task_spec.task)
        self._noises: dict[str, OutputNoise] = {}
        self._broken = False

    def add(self, batch: Batch, reference: Tensors, outputs: Tensors) -> None:
        self._classes.counts["samples"] += batch.size
        pairs = list(_pairs(batch, reference, outputs))
        if len(self._pictures) < self._room_for_pictures:
            from quantbench_workers.data.formats.pictures import shown  # only then is Pillow loaded

            self._pictures += map(shown, pairs[0][2])
        for name, wanted, got in pairs:
            if wanted.dtype.kind == "f":
                self._add_error(name, wanted, got)
        for _, wanted, got in pairs:  # the first output that suits the task
            if self._task is None or self._task.add(batch, wanted, got):
                break

    def score(self, expected: int) -> Score:
        """Sum up. Of several outputs the worst counts, so that a large one cannot hide it."""
        sums = [each.worst() for each in self._noises.values()]
        signal, noise = max(
            # An output that is all zeros in fp32 has no scale to hold an error against.
            [each for each in sums if each[0]] or sums,
            key=lambda each: each[1] / max(each[0], 1e-30),
            default=(0.0, 0.0),
        )
        counts = self._classes.counts
        return Score(
            unusable=expected - counts["samples"],
            signal=signal,
            noise=noise,
            broken=self._broken,
            metric=self._task_spec.metric,
            figures=self._task.figures() if self._task else {},
            outputs_db={name: each.sqnr_db for name, each in self._noises.items()},
            changed=tuple(self._classes.changed),
            pictures=tuple(self._pictures),
            **counts,
        )

    def _add_error(self, name: str, wanted: Array, got: Array) -> None:
        if wanted.ndim == got.ndim:
            # Outputs of varying length, such as detections: the rows that both have are compared.
            got = _fitted(got, wanted.shape)
        if wanted.ndim != got.ndim or not np.isfinite(got[np.isfinite(wanted)]).all():
            self._broken = True
            return
        # The scores of classes, or the axes of an embedding, are all of one kind.
        by_channel = self._task_spec.task in ("regression", "other")
        self._noises.setdefault(name, OutputNoise(by_channel=by_channel)).add(wanted, got)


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
