"""A few samples, as a person would recognise them and as the model would get them."""

import tempfile
from pathlib import Path

import numpy as np

from quantbench.inputs.plan import DatasetPlan
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import shares_one_dataset
from quantbench.protocol.resources import Preview, PreviewedInput
from quantbench.schema.assets import LABELS, TensorInfo
from quantbench.schema.samples import Sample
from quantbench.storage.local import Store
from quantbench_workers.arrays import Array, is_finite
from quantbench_workers.data.examples.base import Row
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.splits import stored_samples
from quantbench_workers.data.windows import open_windows

_SAMPLES = 8
_MOST_LABEL_VALUES = 12
_SMALLEST_SIDE = 4


def preview(request: RunRequest, store: Store) -> Preview:
    assert request.data is not None
    if request.workload.language:
        with tempfile.TemporaryDirectory() as folder:
            is_shared = shares_one_dataset(request)
            _, scored = open_windows(
                request.data, request, store, Path(folder), is_shared=is_shared
            )
            return Preview(samples=tuple(scored.shown(_spread(scored)).values()), notes=())
    samples = stored_samples(request.data, request, store)
    rows = {row.number: row for row in samples.numbered(_spread(samples))}.values()
    feeding = samples.binding.arrays
    return Preview(
        samples=tuple(_shown(row, samples.source.plan) for row in rows),
        inputs=tuple(
            tuple(
                _described(x, np.asarray(row.arrays[feeding[x.name]])) for x in samples.model.inputs
            )
            for row in rows
        ),
        notes=(),
    )


def _spread(samples: Samples) -> list[int]:
    """Not the first few, since files are often sorted by class."""
    numbers: list[int] = samples.chosen.nonzero()[0].tolist()
    return numbers[:: max(len(numbers) // _SAMPLES, 1)][:_SAMPLES]


def _shown(row: Row, plan: DatasetPlan) -> Sample:
    sample = row.shown()
    if not row.example:  # with no boxes or masks to draw, the input's own picture says more
        sample = sample.model_copy(update={"picture": None})
    if sample.label is not None or row.example or LABELS not in row.arrays:
        return sample
    values = np.ravel(row.arrays[LABELS]).tolist()
    words = [f"{each:g}" for each in values[:_MOST_LABEL_VALUES]]
    label = ", ".join(words + ["…"] * (len(values) > len(words)))
    if len(values) == 1 and values[0] in range(len(plan.classes)):
        label += f" ({plan.classes[int(values[0])]})"
    return sample.model_copy(update={"label": label})


def _described(wanted: TensorInfo, array: Array) -> PreviewedInput:
    numbers = array[np.isfinite(array)] if array.dtype.kind in "biuf" else np.empty(0)
    return PreviewedInput(
        name=wanted.name,
        dtype=wanted.dtype,
        shape=array.shape,
        range=(float(numbers.min()), float(numbers.max())) if numbers.size else None,
        is_finite=is_finite(array),
        picture=_drawn(array) if numbers.size and len(wanted.shape or ()) >= 3 else None,
    )


def _drawn(array: Array) -> str | None:
    """The channels are red, green and blue in the order that they have, so BGR looks swapped."""
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim == 3 and len(array) in (1, 3):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3) or min(array.shape[:2]) < _SMALLEST_SIDE:
        return None
    from PIL import Image

    from quantbench_workers.data.formats.pictures import thumbnail

    values = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
    pixels = np.rint(127.5 + 127.5 * (values / (np.abs(values).max() or 1))).astype(np.uint8)
    return thumbnail(Image.fromarray(pixels.squeeze()))
