"""SQuAD's F1 of an answer's words, and its exact match. The best of the accepted answers counts."""

import re
import string
from collections import Counter

from quantbench_workers.data.examples.answers import Texts
from quantbench_workers.metrics.counted.base import Ratio

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class AnswerF1(Ratio[Texts]):
    def fraction(self, prediction: Texts, labels: Texts) -> tuple[float, float]:
        given = Counter(_words(prediction[0]))
        return max(_f1(given, Counter(_words(each))) for each in labels), 1


class ExactMatch(Ratio[Texts]):
    def fraction(self, prediction: Texts, labels: Texts) -> tuple[float, float]:
        return _words(prediction[0]) in map(_words, labels), 1


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(given: Counter[str], wanted: Counter[str]) -> float:
    return 2 * (given & wanted).total() / total if (total := (given + wanted).total()) else 1
