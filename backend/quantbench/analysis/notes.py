"""What a reader must know about the samples before trusting a run's figures."""

from collections.abc import Iterator, Sequence

from quantbench.jobs.request import RunRequest
from quantbench.result import Quality
from quantbench.sources import LABELS


def notes_on(request: RunRequest, baseline: Sequence[Quality]) -> Iterator[str]:
    data, source = request.data_use(), request.scoring_source
    if source is None:
        yield (
            "No data was given, so the inputs were random: the quality figures mean nothing, "
            "and calibrated variants are fit for timing only. Bring real samples."
        )
        return
    if request.shares_one_dataset:
        yield (
            f"{data.calibrated} of the {source.summary.samples} samples were set aside to "
            f"calibrate, and the other {data.scored} were scored."
        )
    for quality in baseline[:1]:
        if quality.samples < data.scored:
            left_out = data.scored - quality.samples
            yield f"{left_out} samples hold NaN or infinity, and were left out."
        if quality.value is None and any(array.name == LABELS for array in source.summary.arrays):
            yield "The labels were not used: they are not one class number for each answer."
