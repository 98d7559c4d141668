"""Judge the predictions that are decoded from several outputs or calls, by their field's metric."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from quantbench.analysis.quality import exactly, share_interval
from quantbench.errors import Unsupported
from quantbench.inputs.decoding.base import Decoding
from quantbench.inputs.task import TaskSpec
from quantbench.schema.evidence import Figure
from quantbench.schema.options.metrics import Metric, title_of
from quantbench.schema.result import Check
from quantbench.schema.samples import ChangeCount, Difference
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.examples.base import Example
from quantbench_workers.data.samples import Batch
from quantbench_workers.metrics.base import Predictions
from quantbench_workers.metrics.counted.base import Bootstrapped, Tally
from quantbench_workers.metrics.registry import tallies_for, tally_against_fp32
from quantbench_workers.scoring.parts import lost_part

DIFFERENCES_KEPT = 6
# Of the way from a constant prediction to a perfect one. Below the first, fp32 fails the labels.
# Below the second they may be misread in part, so they do not judge alone.
_FAILING, _DOUBTFUL = 0.1, 0.25


class _Changed(NamedTuple):
    loss: float
    order: int
    example: Example[Any]
    before: Any
    after: Any


class DecodedScorer:
    def __init__(self, decoding: Decoding, spec: TaskSpec) -> None:
        assert spec.metric is not None
        self._decoding, self._spec, self._metric = decoding, spec, spec.metric
        tallies = tallies_for(decoding.task, spec.custom_metric)
        self._metrics = {name: Bootstrapped(new) for name, new in tallies.items()}
        # What a file that ignores its input would score tells whether a measure can see damage.
        self._constants = {name: new() for name, new in tallies.items()}
        self._agreement, self._constant_agreement = map(tally_against_fp32, [spec.metric] * 2)
        self._first: Any = None
        self._example: Example[Any] | None = None
        self._calls: tuple[list[Tensors], list[Tensors]] = [], []
        self._kept, self._total, self._samples_with = Counter[str](), Counter[str](), Counter[str]()
        self._changed, self._order = list[_Changed](), count()
        self.change_count: ChangeCount | None = None

    def add(self, batch: Batch, reference: Tensors, outputs: Tensors) -> None:
        is_alone = (batch.filled_to or batch.size) == 1  # and then an output need have no batch
        for row, example in enumerate(batch.examples):
            if example is not self._example:
                self.finish()
            self._example, rows = example, slice(None) if is_alone else slice(row, row + 1)
            feeds = {name: np.atleast_1d(each)[rows] for name, each in batch.feeds.items()}
            for calls, side in zip(self._calls, (reference, outputs), strict=True):
                own = {
                    x.name: np.moveaxis(np.atleast_1d(side[x.name]), x.batch_axis, 0)[rows]
                    for x in self._spec.outputs
                    if x.name in self._decoding.outputs
                }
                calls.append(example.keep(feeds, own))

    def finish(self) -> None:
        """Score the sample whose calls have all been added."""
        (wanted, got), self._calls = self._calls, ([], [])
        cases = self._example.cases(wanted, got) if self._example and wanted else ()
        try:
            for case in cases:
                self._add_case(*case)
        except (IndexError, ValueError) as error:
            shapes = ", ".join(f"'{name}' {list(each.shape)}" for name, each in got[0].items())
            raise Unsupported(
                f"Its outputs ({shapes}) cannot be read as {self._decoding.task}: {error!s:.200}.",
                "Check the spec's task and classes, or set metric: sqnr.",
            ) from error

    def figures(self) -> dict[Metric, Figure]:
        figures = {}
        for name, metric in self._metrics.items():
            if figure := metric.figure():
                lost = _score_of(metric.before) - _score_of(self._constants[name])
                figures[name] = figure.model_copy(update={"constant_drop": lost})
        return figures

    def labels_unfit(self) -> str | None:
        before, constant = self._metrics[self._metric].before, self._constants[self._metric]
        if before.value is None:
            return "they name nothing to find" if before.samples else None
        if self._beats_a_constant(by=_FAILING):
            return None
        return (
            f"fp32's {title_of(self._metric)} is {before.value:.1f}, and a file that ignores its "
            f"input would have {constant.value or 0:.1f}"
        )

    def checks(self, sqnr_db: float) -> Iterator[Check]:
        output, cases = self._decoding.outputs[0], self._agreement.samples
        if self._agreement.value is not None:
            agreement = Check(
                output=output,
                measure="agreement",
                value=share_interval(max(_score_of(self._agreement), 0) / 100, cases),
                constant=_score_of(self._constant_agreement),
                part=title_of(self._metric),
            )
            yield agreement
            if self._beats_a_constant(by=_FAILING) and not self._beats_a_constant(by=_DOUBTFUL):
                yield agreement.model_copy(update={"is_guard": True})
        yield (values := Check(output=output, measure="sqnr", value=exactly(sqnr_db)))
        if part := self._decoding.values_in_use:
            yield values.model_copy(update={"measure": "part-sqnr", "is_guard": True, "part": part})
        names = list(self._total)
        tallies = self._kept, self._total, self._samples_with
        yield from lost_part(
            output, names, *(np.array([x[name] for name in names]) for x in tallies)
        )

    def differences(self) -> tuple[Difference, ...]:
        return tuple(
            Difference(
                labels=None if example.labels is None else example.labelled(),
                before=example.shown(before, after),
                after=example.shown(after, before),
            )
            for _, _, example, before, after in sorted(self._changed, reverse=True)
        )

    def _beats_a_constant(self, *, by: float) -> bool:
        """Or else cannot, since that is perfect."""
        own = _score_of(self._metrics[self._metric].before)
        least = max(_score_of(self._constants[self._metric]), 0)
        return own > least + by * (100 - least) or least == 100

    def _add_case(self, example: Example[Any], before: Any, after: Any) -> None:
        self._first = before if self._first is None else self._first
        constant, stand_in = example.constant(self._first), example.as_labels(before)
        if example.labels is not None:
            for name, metric in self._metrics.items():
                metric.add(Predictions(before, after, example.labels))
                self._constants[name].add(constant, example.labels)
        alone = tally_against_fp32(self._metric)
        for tally, prediction in (
            (self._agreement, after),
            (alone, after),
            (self._constant_agreement, constant),
        ):
            tally.add(prediction, stand_in)
        self._count_changes(example, before, after)
        for part in example.parts(before, after):
            self._kept[part.name] += part.kept
            self._total[part.name] += part.total
            self._samples_with[part.name] += int(part.total > 0)
        if alone.value is not None and (loss := round(100 - _score_of(alone), 6)) > 0:
            heapq.heappush(
                self._changed, _Changed(loss, -next(self._order), example, before, after)
            )
            if len(self._changed) > DIFFERENCES_KEPT:
                heapq.heappop(self._changed)

    def _count_changes(self, example: Example[Any], before: Any, after: Any) -> None:
        changed, total = example.changes(before, after)
        if so_far := self.change_count:
            changed, total = changed + so_far.changed, total + so_far.total
        if total:
            self.change_count = ChangeCount(changed=changed, total=total, noun=example.noun)


def _score_of(tally: Tally[Any]) -> float:
    """So that 100 is perfect."""
    value = round(tally.value or 0, 10)
    return 100 - value if tally.lower_is_better else value
