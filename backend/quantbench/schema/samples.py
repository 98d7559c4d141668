"""Samples and predictions as a person would look at them."""

from quantbench.record import Record
from quantbench.text import plural


class Piece(Record):
    """A stretch of a sample's text."""

    text: str
    mark: str | None = None  # what it is marked as, such as an entity's type; "" only highlights


class Sample(Record):
    name: str  # its file, or its line
    text: str | None = None
    picture: str | None = None  # a small JPEG in base 64, with any boxes or masks drawn on it
    label: str | None = None
    pieces: tuple[Piece, ...] = ()  # `text` again, if some of it is marked


class Change(Record):
    """A sample whose answer is not fp32's. Answers and labels are class numbers."""

    sample: int  # its place in the data set, from 0, and its key in the result's `samples`
    label: int | None
    before: int
    after: int


class ChangeCount(Record):
    """How many of the things that a task predicts are not as fp32 predicts them."""

    changed: int
    total: int
    noun: str  # in the singular: prediction, box, entity, pixel, word, token and so on

    @property
    def in_words(self) -> str:
        """Such as '3 of 500 predictions'."""
        return f"{self.changed:,} of {plural(self.total, self.noun)}"


class Difference(Record):
    """A sample whose boxes, mask, entities, answer, ranking or transcript are not fp32's."""

    labels: Sample | None
    before: Sample
    after: Sample
