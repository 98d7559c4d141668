"""What a user notes on a run, to know it again."""

from typing import Annotated

from pydantic import Field

from quantbench.record import Written

Line = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]


class Tags(Written):
    commit: Line | None = None
    labels: dict[Line, Line] = Field(default={}, max_length=20)
