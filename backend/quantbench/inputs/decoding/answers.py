"""Answers: an extractive model, and questions on passages."""

import re
from dataclasses import dataclass, replace

from quantbench.errors import BadSpec
from quantbench.inputs.decoding.base import Brought, Decoding
from quantbench.inputs.labels import plain_name
from quantbench.inputs.tables import TablePlan, find_column, takes_text, text_plan
from quantbench.portable.plans import LONGEST_ANSWER

_SHORTEST_WINDOW = 16
# A list in a row of JSON or Parquet has become a column for each of its items.
_ANSWERS = re.compile(r"answers?([. ]text)?(\[\d+\])?")


@dataclass(frozen=True, kw_only=True)
class Answers(Decoding):
    task = "answers"
    needs = "start and end scores, and SQuAD's JSON or a table with question, context and answers"

    reading: TablePlan
    columns: tuple[int, ...]  # of the accepted answers
    may_abstain: bool  # whether some questions have no answer


def recognise(brought: Brought) -> Answers | None:
    model, columns, asked = brought.model, brought.data.columns, brought.table
    ends = [
        next((each.name for each in model.outputs if word in each.name.lower()), None)
        for word in ("start", "end")
    ]
    if brought.is_stated and None in ends and len(model.outputs) == 2:
        ends = [each.name for each in model.outputs]
    question = find_column(columns, asked.text[:1] if asked.text else ["question", "query"])
    context = find_column(
        columns, asked.text[1:] if asked.text else ["context", "passage", "paragraph", "text"]
    )
    if None in ends or question is None or context is None or not takes_text(model):
        return None
    answers = [
        place
        for place, name in enumerate(plain_name(each.name) for each in columns)
        if (name == plain_name(asked.label) if asked.label else _ANSWERS.fullmatch(name))
    ]
    reading = text_plan(model, columns, asked, [question, context])
    if reading.max_length < _SHORTEST_WINDOW:
        raise BadSpec(
            f"{reading.max_length} tokens cannot hold a question and a part of its passage.",
            f"Allow at least {_SHORTEST_WINDOW}, as table.max_length.",
        )
    unanswerable = min((columns[place].empty for place in answers), default=0)
    words = (
        f"An answer is the best span of up to {LONGEST_ANSWER} tokens. A passage that does not "
        f"fit {reading.max_length} tokens is read in overlapping parts."
    )
    if has_labels := bool(answers) and unanswerable < brought.data.samples:
        words += f" {unanswerable:,} questions have no answer, so the model may give none." * bool(
            unanswerable
        )
    return Answers(
        outputs=tuple(filter(None, ends)),
        why="they score where an answer starts and ends",
        has_labels=has_labels,
        reading=replace(reading, in_words=words),
        columns=tuple(answers),
        may_abstain=has_labels and bool(unanswerable),
    )
