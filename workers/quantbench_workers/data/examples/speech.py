"""A clip, and what is said in it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

from quantbench.inputs.decoding.speech import Speech
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.examples.base import Example, marked

_SPECIAL = re.compile(r"<.*>|\[.+\]")


def normalized(transcript: str) -> str:
    """In lower case, and with no punctuation but an apostrophe within a word."""
    text = unicodedata.normalize("NFKC", transcript).casefold().replace("’", "'")
    kept = (" " if unicodedata.category(x)[0] == "P" and x != "'" else x for x in text)
    return " ".join(filter(None, (word.strip("'") for word in "".join(kept).split())))


@dataclass(eq=False)
class Clip(Example[str]):
    noun = "word"

    plan: Speech
    name: str
    labels: str | None

    def predict(self, calls: Sequence[Tensors]) -> str:
        """CTC's greedy path. Without names, each class is a word."""
        frames, letters = calls[0][self.plan.outputs[0]][0].argmax(-1), self.plan.classes
        path = [int(each) for each, _ in groupby(frames) if each != self.plan.blank]
        if not letters:
            return " ".join(map(str, path))
        spelt = (
            letters[x] for x in path if x < len(letters) and not _SPECIAL.fullmatch(letters[x])
        )
        return normalized(re.sub("[|\N{LOWER ONE EIGHTH BLOCK}]", " ", "".join(spelt)))

    def constant(self, first: str) -> str:
        return first

    def changes(self, before: str, after: str) -> tuple[int, int]:
        """Words that were replaced, dropped or added."""
        matcher = SequenceMatcher(None, before.split(), after.split(), autojunk=False)
        edits = (max(b - a, d - c) for how, a, b, c, d in matcher.get_opcodes() if how != "equal")
        changed = sum(edits)
        return changed, max(changed, len(before.split()))

    def shown(self, prediction: str | None, beside: str | None = None) -> Sample:
        text = prediction or ""
        words, marks = list(re.finditer(r"\S+", text)), []
        other = (text if beside is None else beside).split()
        matcher = SequenceMatcher(None, text.split(), other, autojunk=False)
        for how, start, stop, _, _ in matcher.get_opcodes():
            if how != "equal" and start < stop:
                marks.append((words[start].start(), words[stop - 1].end(), ""))
        return marked(self.name, text, marks, around=len(text))
