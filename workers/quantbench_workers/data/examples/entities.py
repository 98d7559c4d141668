"""A sentence, and the entities in it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantbench.inputs.decoding.entities import Entities
from quantbench.portable.inputs.tokens import token_inputs
from quantbench.portable.outputs.entities import (
    Entity,
    entities_in,
    first_pieces,
    tags_of,
    words_in,
)
from quantbench.portable.plans import OUTSIDE
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.examples.base import Example, Line, Part, Row, marked


@dataclass(eq=False)
class Sentence(Example[frozenset[Entity]]):
    noun = "entity"

    plan: Entities
    name: str
    text: str
    words: Sequence[tuple[int, int]]  # stretches of the text
    firsts: Sequence[tuple[int, int] | None]  # each word's first piece: its call, and its place
    tags: Sequence[str] | None

    def __post_init__(self) -> None:
        self.labels = None if self.tags is None else self._entities(self.tags)

    def predict(self, calls: Sequence[Tensors]) -> frozenset[Entity]:
        scores = [each[self.plan.outputs[0]] for each in calls]
        return self._entities(tags_of(self.firsts, scores, self.plan.classes))

    def constant(self, first: frozenset[Entity]) -> frozenset[Entity]:
        return frozenset()

    def changes(self, before: frozenset[Entity], after: frozenset[Entity]) -> tuple[int, int]:
        """One with another type or span counts once, and not as one lost and one added."""
        total = max(len(before), len(after))
        return total - len(before & after), total

    def parts(self, before: frozenset[Entity], after: frozenset[Entity]) -> Iterator[Part]:
        kept = Counter(each.type for each in before & after)
        for kind, total in Counter(each.type for each in before).items():
            yield Part(f"'{kind:.60}'", kept[kind], total)

    def shown(self, prediction: frozenset[Entity] | None, beside: object = None) -> Sample:
        marks = [
            (self.words[start][0], self.words[stop - 1][1], kind)
            for start, stop, kind in sorted(prediction or ())
        ]
        return marked(self.name, self.text, marks)

    def _entities(self, tags: Sequence[str]) -> frozenset[Entity]:
        """With no tag for outside, as for parts of speech, each word counts by itself."""
        return entities_in(tags, joins_plain_tags=OUTSIDE in self.plan.classes)


def sentence_rows(plan: Entities, lines: Iterable[Line], tokenizer: Any) -> Iterator[Row]:
    assert plan.reading is not None
    for number, name, cells in lines:
        encoding = tokenizer.encode(text := cells[plan.reading.text[0]])
        calls, tags = [encoding, *encoding.overflowing], None
        if plan.has_labels:
            lengths = np.array([len(word) + 1 for word in text.split(" ")])
            starts = (lengths.cumsum() - lengths).tolist()
            tagged = [
                ((start, start + int(length) - 1), plan.tags[tag])
                for start, length, tag in zip(starts, lengths, cells[1].split(" "), strict=True)
                if tag in plan.tags
            ]
            words, tags = [word for word, _ in tagged], [tag for _, tag in tagged]
        else:
            words = words_in(text)
        firsts = first_pieces(words, calls)
        sentence = Sentence(plan, name, text, words, firsts, tags)
        yield from (Row(number, token_inputs(each), sentence.labelled, sentence) for each in calls)


def sentence_of_arrays(
    plan: Entities, name: str, arrays: Tensors, labels: Array | None
) -> Sentence:
    """Each token with a label is a word or, without labels, each that is no padding."""
    if labels is None:
        counts = np.ravel(arrays.get("attention_mask", np.ones_like(next(iter(arrays.values())))))
    else:
        counts = ((labels >= 0) & (labels < len(plan.classes))).ravel()
    places = np.flatnonzero(counts).tolist()
    tags = None if labels is None else [plan.classes[int(labels.flat[x])] for x in places]
    text = " ".join(map(str, places))
    words = [found.span() for found in re.finditer(r"\d+", text)]
    return Sentence(
        plan, f"{name}, by its tokens' places", text, words, [(0, x) for x in places], tags
    )
