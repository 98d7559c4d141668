"""A question on a passage, and the span that answers it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from quantbench.inputs.decoding.answers import Answers
from quantbench.portable.inputs.tokens import token_inputs
from quantbench.portable.outputs.answers import best_span, windows_of
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.examples.base import Example, Line, Row, marked

Texts = tuple[str, ...]  # the one that is predicted, or all that are accepted. "" is no answer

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
        plan = self.plan
        start, stop = best_span(self.windows, calls, plan.outputs, may_abstain=plan.may_abstain)
        answer = self.context[start:stop].strip()
        self.starts[answer] = start
        return (answer,)

    def constant(self, first: Texts) -> Texts:
        return ("",)

    def shown(self, prediction: Texts | None, beside: object = None) -> Sample:
        answer = prediction[0] if prediction else ""
        start = self.context.find(answer, self.starts.get(answer, 0)) if answer else -1
        sample = marked(self.name, self.context, [(start, start + len(answer), "")] * (start >= 0))
        label = (answer[:200] or "no answer") if prediction and start < 0 else None
        return sample.model_copy(update={"label": label})


def question_rows(plan: Answers, lines: Iterable[Line], tokenizer: Any) -> Iterator[Row]:
    for number, name, cells in lines:
        asked, context = (cells[place] for place in plan.reading.text)
        calls = windows_of(tokenizer, asked, context, plan.reading.max_length)
        texts = [text for place in plan.columns for text in _texts_in(cells[place])]
        labels = tuple(texts or [""]) if plan.has_labels else None
        question = Question(plan, f"{name}: {asked:.300}", context, calls, labels)
        yield from (Row(number, token_inputs(each), question.labelled, question) for each in calls)


def _texts_in(cell: str) -> list[str]:
    if not re.fullmatch(r"""\{['"].*\}|\[(['"{].*)?\]""", cell, re.DOTALL):
        return [cell] * bool(cell)
    return [
        re.sub(r"\\(.)", r"\1", text) for _, text, is_key in _QUOTED.findall(cell) if not is_key
    ]
