"""A question on a passage, and the span that answers it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from quantbench.inputs.decoding.answers import LONGEST_ANSWER, Answers
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.examples.base import Example, Line, Row, marked
from quantbench_workers.data.formats.tokens import as_inputs

Texts = tuple[str, ...]  # the one that is predicted, or all that are accepted. "" is no answer

_LONGEST_QUESTION, _OVERLAP = 64, 128  # tokens
# In a list or a dict that was printed into a cell: a text in quotes, unless it is a key.
_QUOTED = re.compile(r"""(['"])((?:\\.|(?!\1).)*)\1(\s*:)?""")


@dataclass(eq=False)
class Question(Example[Texts]):
    noun = "answer"

    plan: Answers
    name: str
    context: str
    windows: Sequence[Any]  # the tokenizer's encodings
    labels: Texts | None
    starts: dict[str, int] = field(default_factory=dict)  # of answers, whose words may recur

    def predict(self, calls: Sequence[Tensors]) -> Texts:
        best, answer, abstaining = -np.inf, "", np.inf
        for window, outputs in zip(self.windows, calls, strict=True):
            starts, ends = (outputs[name].astype(float).ravel() for name in self.plan.outputs)
            abstaining = min(abstaining, starts[0] + ends[0])
            places = np.flatnonzero([each == 1 for each in window.sequence_ids])
            lengths = places - places[:, None]
            is_span = (lengths >= 0) & (lengths < LONGEST_ANSWER)
            scores = np.where(is_span, starts[places, None] + ends[places], -np.inf)
            if scores.size and scores.max() > best:
                first, last = places[list(np.unravel_index(scores.argmax(), scores.shape))]
                best = scores.max()
                answer = self.context[window.offsets[first][0] : window.offsets[last][1]]
                self.starts[answer.strip()] = window.offsets[first][0]
        return ("" if self.plan.may_abstain and abstaining > best else answer.strip(),)

    def constant(self, first: Texts) -> Texts:
        return ("",)

    def shown(self, prediction: Texts | None, beside: object = None) -> Sample:
        answer = prediction[0] if prediction else ""
        start = self.context.find(answer, self.starts.get(answer, 0)) if answer else -1
        sample = marked(self.name, self.context, [(start, start + len(answer), "")] * (start >= 0))
        label = (answer[:200] or "no answer") if prediction and start < 0 else None
        return sample.model_copy(update={"label": label})


def question_rows(plan: Answers, lines: Iterable[Line], tokenizer: Any) -> Iterator[Row]:
    most = plan.reading.max_length
    tokenizer.enable_truncation(most, stride=min(_OVERLAP, most // 4), strategy="only_second")
    for number, name, cells in lines:
        asked, context = (cells[place] for place in plan.reading.text)
        calls = _windows(tokenizer, asked, context, min(_LONGEST_QUESTION, most // 3))
        texts = [text for place in plan.columns for text in _texts_in(cells[place])]
        labels = tuple(texts or [""]) if plan.has_labels else None
        question = Question(plan, f"{name}: {asked:.300}", context, calls, labels)
        yield from (Row(number, as_inputs(each), question.labelled, question) for each in calls)


def _windows(tokenizer: Any, asked: str, context: str, longest_question: int) -> list[Any]:
    alone = tokenizer.encode("", asked)  # as the second, so that it may be cut
    offsets = [x for x, part in zip(alone.offsets, alone.sequence_ids, strict=True) if part == 1]
    if len(offsets) > longest_question:
        asked = asked[: offsets[longest_question][0]]
    encoding = tokenizer.encode(asked, context)
    return [encoding, *encoding.overflowing]


def _texts_in(cell: str) -> list[str]:
    if not re.fullmatch(r"""\{['"].*\}|\[(['"{].*)?\]""", cell, re.DOTALL):
        return [cell] * bool(cell)
    return [
        re.sub(r"\\(.)", r"\1", text) for _, text, is_key in _QUOTED.findall(cell) if not is_key
    ]
