"""What a user notes on a run, to know it again."""

from typing import Annotated

from pydantic import Field

from quantbench.record import ConfigModel

Line = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
Labels = Annotated[dict[Line, Line], Field(max_length=20)]


class Tags(ConfigModel):
    commit: Line | None = None
    labels: Labels = {}


class Annotations(ConfigModel):
    """What is left out stays as it is. `labels` replaces all of them."""

    labels: Labels | None = None
    note: str | None = Field(default=None, max_length=4000, pattern=r"^[^\x00]*$")


def keywords_of(tags: Tags, note: str) -> str:
    """The text that a search looks in. Tabs, which no part holds, mark where each label ends."""
    words = " ".join(f"{tags.commit or ''} {note}".split())
    labels = (f"{name}={value}" for name, value in tags.labels.items())
    return "\t".join([words, *labels, ""]).lower()
