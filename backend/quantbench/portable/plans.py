"""What is settled before any sample is read. Planning a run imports it, so it needs no numpy."""

import re
from dataclasses import dataclass

TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
LONGEST_ANSWER = 30  # tokens
OUTSIDE = "O"  # the tag of a word that is in no entity
PREFIXED = re.compile("([BIESLU])[-_](.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Framing:
    """How an image becomes a model's input."""

    resize: tuple[int, ...]  # the short side, or height and width
    crop: tuple[int, int] | None  # None: all of it, so that images differ in size
    interpolation: str
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels: str
    layout: str
    longest: int | None = None
    pad: int | None = None  # if set, the image keeps its shape within the crop
    rounds_crop: bool = False  # torchvision rounds an odd margin to even; transformers, down


@dataclass(frozen=True)
class BoxLayout:
    """How a detector's outputs hold its boxes."""

    kind: str
    format: str
    boxes: str  # outputs
    scores: str | None = None
    classes: str | None = None
    count: str | None = None  # of the rows that are no padding
    units: str | None = None  # None until fp32's values have told
    background: int | None = None  # the class for no object, likewise
    class_count: int | None = None  # None if the model gives the classes' numbers
    transposed: bool = False  # whether each box is a column

    @property
    def outputs(self) -> tuple[str, ...]:
        names = self.scores, self.boxes, self.classes, self.count
        return tuple(dict.fromkeys(filter(None, names)))
