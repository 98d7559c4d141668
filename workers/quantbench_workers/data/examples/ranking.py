"""A query, and the order of its passages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from quantbench.inputs.decoding.ranking import Ranking, grade_in
from quantbench.portable.inputs.tokens import token_inputs
from quantbench.portable.outputs.ranking import embedding, relevance
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.examples.base import Example, Line, Row, marked

_PASSAGES_SHOWN, _CHARACTERS_SHOWN = 3, 140


@dataclass(eq=False)
class Query(Example[Array]):
    """Its prediction is a score for each passage, and its labels a relevance."""

    noun = "top result"

    plan: Ranking
    name: str
    passages: Sequence[str]
    labels: Array | None

    def keep(self, feeds: Tensors, outputs: Tensors) -> Tensors:
        output = outputs[self.plan.outputs[0]]
        if self.plan.embeds:
            return {"": embedding(output, feeds.get("attention_mask"), self.plan.pooling)}
        return {"": relevance(output)}

    def predict(self, calls: Sequence[Tensors]) -> Array:
        values = np.stack([each[""] for each in calls])
        return values[1:] @ values[0] if self.plan.embeds else values

    def as_labels(self, prediction: Array) -> Array:
        return np.array(prediction == prediction.max(), float)

    def constant(self, first: Array) -> Array:
        return np.zeros(len(self.passages))

    def shown(self, prediction: Array | None, beside: Array | None = None) -> Sample:
        scores = np.zeros(len(self.passages)) if prediction is None else prediction
        text, marks = "", []
        for rank, place in enumerate(np.argsort(-scores, kind="stable")[:_PASSAGES_SHOWN], 1):
            line = f"{rank}. {self.passages[place]:.{_CHARACTERS_SHOWN}}"
            if self.labels is not None and self.labels[place] > 0:
                marks.append((len(text), len(text) + len(line), f"{self.labels[place]:g}"))
            text += line + "\n"
        return marked(self.name, text.rstrip(), marks, around=len(text))


@dataclass(eq=False)
class Search(Query):
    """All queries among all passages. Its calls are the queries', and then the passages'."""

    grades: dict[str, dict[int, float]]  # by the query's name, and the passage's place

    def cases(
        self, wanted: Sequence[Tensors], got: Sequence[Tensors]
    ) -> Iterator[tuple[Example[Array], Array, Array]]:
        before, after = (np.stack([each[""] for each in side]) for side in (wanted, got))
        count = len(self.grades)
        for place, (name, grades) in enumerate(self.grades.items()):
            labels = np.zeros(len(self.passages))
            labels[list(grades)] = list(grades.values())
            query = Query(self.plan, name, self.passages, labels)
            yield query, before[count:] @ before[place], after[count:] @ after[place]


def query_rows(plan: Ranking, lines: Iterable[Line], tokenizer: Any) -> Iterator[Row]:
    """The lines of one query come together."""
    asked, passage = plan.reading.text
    if plan.searches_all:
        yield from _search_rows(plan, list(lines), tokenizer)
        return
    for text, group in groupby(lines, lambda line: line.cells[asked]):
        own = list(group)
        labels = np.array([_grade(plan, line) for line in own]) if plan.has_labels else None
        query = Query(plan, f"{own[0].name}: {text:.300}", [x.cells[passage] for x in own], labels)
        if plan.embeds:
            yield Row(own[0].number, token_inputs(tokenizer.encode(text)), query.labelled, query)
        for number, _, cells in own:
            texts = [cells[passage]] if plan.embeds else [text, cells[passage]]
            yield Row(number, token_inputs(tokenizer.encode(*texts)), query.labelled, query)


def _search_rows(plan: Ranking, lines: list[Line], tokenizer: Any) -> Iterator[Row]:
    asked, passage = plan.reading.text
    queries, passages = dict[str, Line](), dict[str, tuple[int, Line]]()
    grades = defaultdict[str, dict[int, float]](dict)
    for line in lines:
        first = queries.setdefault(line.cells[asked], line)
        place, _ = passages.setdefault(line.cells[passage], (len(passages), line))
        grades[f"{first.name}: {line.cells[asked]:.300}"][place] = _grade(plan, line)
    search = Search(plan, "", list(passages), None, grades)
    for text, line in [*queries.items(), *((text, x) for text, (_, x) in passages.items())]:
        name = f"{line.name}: {line.cells[asked]:.300}"
        shown = partial(marked, name, line.cells[passage], [])
        yield Row(line.number, token_inputs(tokenizer.encode(text)), shown, search)


def _grade(plan: Ranking, line: Line) -> float:
    return 1 if plan.reading.label is None else grade_in(line.cells[plan.reading.label]) or 0
