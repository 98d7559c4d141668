"""A clip, and what is said in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from quantbench.inputs.decoding.speech import Speech
from quantbench.portable.outputs.ctc import transcript_in
from quantbench.schema.samples import Sample
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.examples.base import Example, marked


@dataclass(eq=False)
class Clip(Example[str]):
    noun = "word"

    plan: Speech
    name: str
    labels: str | None

    def predict(self, calls: Sequence[Tensors]) -> str:
        return transcript_in(calls[0][self.plan.outputs[0]], self.plan.classes, self.plan.blank)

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
