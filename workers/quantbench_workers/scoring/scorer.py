"""Compare all of a variant's outputs with fp32's and with the labels, one call at a time."""

from collections.abc import Iterator
from typing import Any

from quantbench.analysis.quality import sqnr_db
from quantbench.inputs.task import OutputSpec
from quantbench.schema.evidence import Figure, Score
from quantbench.schema.options.metrics import METRICS, Metric, custom
from quantbench.schema.result import EXACT_DB, Check
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.samples import Batch, Samples
from quantbench_workers.metrics.perplexity import TokenScorer
from quantbench_workers.metrics.registry import accumulators_for
from quantbench_workers.scoring.alignment import Pair, aligned, real_tokens
from quantbench_workers.scoring.classes import Classes
from quantbench_workers.scoring.decoded import DecodedScorer
from quantbench_workers.scoring.multilabel import MultiLabel
from quantbench_workers.scoring.quantities import Embedding, Regression
from quantbench_workers.scoring.rows import RowMatcher
from quantbench_workers.scoring.task import Task

PICTURES_KEPT = 8
_TASKS: dict[str, type[Task]] = {
    "multilabel": MultiLabel,
    "regression": Regression,
    "embedding": Embedding,
}


def scorer_for(samples: Samples, *, keeps_pictures: bool = False) -> "Scorer | TokenScorer":
    return TokenScorer() if samples.are_text else Scorer(samples, keeps_pictures=keeps_pictures)


class Scorer:
    def __init__(self, samples: Samples, *, keeps_pictures: bool = False) -> None:
        self._spec, self._plan = samples.task_spec, samples.source.plan
        tokenizing = samples.model.tokenizing
        self._special_ids = tokenizing.special_ids if tokenizing else ()
        self._room_for_pictures = PICTURES_KEPT if keeps_pictures else 0
        self._tasks = {each.name: self._new_task(each) for each in self._spec.outputs}
        unordered = [each for each in self._spec.outputs if each.task == "rows"]
        self._matcher = RowMatcher(unordered) if unordered else None
        decoding = self._plan.decoding
        self._decoded = decoding and DecodedScorer(decoding, self._spec)
        self._decoded_outputs = decoding.outputs if decoding else ()
        self._rows = samples.rows if decoding and self._plan.table else 0
        self._pictures: list[str] = []
        self._seen: set[str] = set()
        self._samples, self._is_broken = 0, False
        self._answers = self._changed = 0  # of outputs that name a class, for `add_for_sqnr`

    def add(self, batch: Batch, reference: Tensors, outputs: Tensors) -> None:
        main = self._spec.outputs[0].name
        for name, pair in self._add_values(batch, reference, outputs):
            if name not in self._decoded_outputs:
                self._tasks[name].add(batch, pair, batch.labels if name == main else None)
            if name == main and len(self._pictures) < self._room_for_pictures:
                from quantbench_workers.data.formats.pictures import shown  # it loads Pillow

                self._pictures += map(shown, pair.got)
        if self._decoded and not self._has_broken_output():
            self._decoded.add(batch, reference, outputs)

    def add_for_sqnr(self, batch: Batch, reference: Tensors, outputs: Tensors) -> None:
        """Quicker than `add`, for a caller that asks for nothing else."""
        for name, (wanted, got, _) in self._add_values(batch, reference, outputs):
            if not self._tasks[name].has_numbers:
                self._answers += wanted.size
                self._changed += int((wanted != got).sum())

    @property
    def sqnr_db(self) -> float:
        """Of the output that fares worst, as one figure to rank candidates by."""
        figures = [sqnr_db(*self._worst())]
        # A few answers change at any cut-off, so the usual limits are equated: 90% is 20 dB.
        if not any(task.has_numbers for task in self._tasks.values()):
            figures.append(2 * sqnr_db(self._answers, self._changed))
        if matcher := self._matcher:
            figures.append(2 * sqnr_db(matcher.rows, matcher.rows - matcher.matched))
        return -EXACT_DB if self._has_broken_output() else min(figures)

    def score(self, expected: int) -> Score:
        tasks = [task for name, task in self._tasks.items() if name in self._seen]
        main = tasks[0] if tasks and tasks[0].spec == self._spec.outputs[0] else None
        figures, labels_unfit, counts = self._of_the_main_task(main)
        metric, (signal, noise) = self._spec.metric, self._worst()
        if (own := self._spec.custom_metric) and custom(own) in figures:
            metric = custom(own)
        deciding: list[Metric | None] = [metric, self._spec.metric, "f1"]  # F1 sees a rare class
        of_metrics = (
            Check(
                output=self._spec.outputs[0].name,
                measure=name,
                value=figure.drop,
                constant=figure.constant_drop,
            )
            for name in dict.fromkeys(deciding)
            if name
            and (figure := figures.get(name))
            and not (labels_unfit and (name not in METRICS or METRICS[name].needs_labels))
        )
        decoding = self._plan.decoding
        kinds = dict.fromkeys(decoding.outputs, decoding.task) if decoding else {}
        # A text may take several calls, or none if it only repeats others.
        samples = round(expected * self._samples / self._rows) if self._rows else self._samples
        return Score(
            samples=samples,
            unusable=expected - samples,
            signal=signal,
            noise=noise,
            broken=self._has_broken_output(),
            metric=metric,
            figures=figures,
            outputs_db={task.spec.name: task.noise.sqnr_db for task in tasks if task.has_numbers},
            pictures=tuple(self._pictures),
            checks=(*of_metrics, *self._checks(tasks)),
            tasks={x.spec.name: kinds.get(x.spec.name, x.spec.task) for x in tasks},
            labels_unfit=labels_unfit,
            **counts,
        )

    def _of_the_main_task(
        self, main: Task | None
    ) -> tuple[dict[Metric, Figure], str | None, dict[str, Any]]:
        """Its figures, why its labels cannot judge, and further fields of a Score."""
        if decoded := self._decoded:
            if not self._has_broken_output():
                decoded.finish()
                return (
                    decoded.figures(),
                    decoded.labels_unfit(),
                    {"differences": decoded.differences(), "change_count": decoded.change_count},
                )
        elif main:
            counts = main.counts()
            if self._matcher and main.spec.task == "rows":
                counts["change_count"] = self._matcher.change_count
            return main.figures(), main.labels_unfit, counts
        return {}, None, {}

    def _checks(self, tasks: list[Task]) -> Iterator[Check]:
        if self._decoded:
            worst = min(self._tasks[name].noise.sqnr_db for name in self._decoded_outputs)
            yield from self._decoded.checks(worst)
            tasks = [task for task in tasks if task.spec.name not in self._decoded_outputs]
        for task in tasks:
            if task.spec.task != "rows":
                yield from task.checks()
                continue
            if self._matcher and task is next(x for x in tasks if x.spec.task == "rows"):
                yield from self._matcher.checks()
            of_values = (check for check in task.checks() if check.measure == "sqnr")
            yield from (check.model_copy(update={"is_guard": True}) for check in of_values)

    def _add_values(
        self, batch: Batch, reference: Tensors, outputs: Tensors
    ) -> Iterator[tuple[str, Pair]]:
        self._samples += batch.size
        names = [name for name in self._tasks if name in reference]
        self._seen.update(names)
        if any(name not in outputs for name in names):
            self._is_broken = True
            return
        tokens = real_tokens(batch.feeds, self._spec.mask, self._special_ids)
        for task in (self._tasks[name] for name in names if self._tasks[name].spec.task != "rows"):
            name = task.spec.name
            if pair := aligned(task.spec, batch, reference[name], outputs[name], tokens):
                task.add_values(pair)
                yield name, pair
            else:
                self._is_broken = True
        for name, pair in self._matcher.match(batch, reference, outputs) if self._matcher else ():
            self._tasks[name].add_values(pair)

    def _worst(self) -> tuple[float, float]:
        """Signal and noise. Of several outputs the worst counts, so that a large one hides none."""
        sums = [task.noise.worst() for task in self._tasks.values()]
        return max(
            # An output that is all zeros in fp32 has no scale to hold an error against.
            [each for each in sums if each[0]] or sums,
            key=lambda each: each[1] / max(each[0], 1e-30),
            default=(0.0, 0.0),
        )

    def _has_broken_output(self) -> bool:
        return self._is_broken or any(task.is_broken for task in self._tasks.values())

    def _new_task(self, spec: OutputSpec) -> Task:
        is_main = spec == self._spec.outputs[0]
        metrics = accumulators_for(spec.task, self._spec.custom_metric) if is_main else {}
        if spec.task != "classes":
            return _TASKS.get(spec.task, Task)(spec, metrics)
        names = self._plan.classes if is_main else ()
        return Classes(spec, metrics, names=names, void_label=self._spec.void_label)
