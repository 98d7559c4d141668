"""What a decoded task knows of one sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from quantbench.schema.samples import Piece, Sample
from quantbench_workers.arrays import Tensors

P = TypeVar("P")  # a prediction. Labels are of the same type

_SHOWN_AROUND = 120  # characters before the first mark and after the last
_LONGEST_SHOWN = 1200


class Part(NamedTuple):
    """How many answers of one class fp32 or the variant gave, and on how many they agree."""

    name: str
    kept: int
    total: int


class Example(ABC, Generic[P]):
    """It may take several calls, as a long text does. Their outputs come with a batch of one."""

    labels: P | None
    noun: ClassVar[str]  # what `changes` counts

    def keep(self, feeds: Tensors, outputs: Tensors) -> Tensors:
        """What `predict` needs of one call."""
        return outputs

    @abstractmethod
    def predict(self, calls: Sequence[Tensors]) -> P: ...

    def cases(
        self, wanted: Sequence[Tensors], got: Sequence[Tensors]
    ) -> Iterator[tuple["Example[P]", P, P]]:
        """Each thing that counts once in a metric, with fp32's prediction and the variant's."""
        yield self, self.predict(wanted), self.predict(got)

    def as_labels(self, prediction: P) -> P:
        """For fp32's to stand in for labels."""
        return prediction

    @abstractmethod
    def constant(self, first: P) -> P:
        """What a file that ignores its input would predict. `first` is fp32's very first."""

    def changes(self, before: P, after: P) -> tuple[int, int]:
        """How many things differ from fp32's prediction, and out of how many."""
        is_same = np.array_equal(np.array(self.as_labels(before)), np.array(self.as_labels(after)))
        return int(not is_same), 1

    def parts(self, before: P, after: P) -> Iterator[Part]:
        return iter(())

    @abstractmethod
    def shown(self, prediction: P | None, beside: P | None = None) -> Sample:
        """`beside` is what a reader will compare it with."""

    def labelled(self) -> Sample:
        return self.shown(self.labels)


class Row(NamedTuple):
    """What one place in a call's batch is fed. The calls of one sample have the same number."""

    number: int
    arrays: Tensors
    shown: Callable[[], Sample]
    example: Example[Any] | None = None


class Line(NamedTuple):
    """A row of a stored table."""

    number: int
    name: str
    cells: list[str]


def marked(
    name: str, text: str, marks: Sequence[tuple[int, int, str]], around: int = _SHOWN_AROUND
) -> Sample:
    """`marks` are sorted stretches of the text. A long text is cut around them."""
    first, last = (marks[0][0], marks[-1][1]) if marks else (0, around)
    start = max(first - around, 0)
    stop = min(last + around, start + _LONGEST_SHOWN)
    pieces, done = [Piece(text="…" * bool(start))], start
    for begin, end, mark in marks:
        if done <= begin < stop:
            pieces += [Piece(text=text[done:begin]), Piece(text=text[begin:end], mark=mark)]
            done = end
    pieces.append(Piece(text=text[done:stop] + "…" * (max(stop, done) < len(text))))
    whole = "".join(each.text for each in pieces)
    return Sample(name=name, text=whole, pieces=tuple(each for each in pieces if each.text))
