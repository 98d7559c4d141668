"""What a spec says about tuning."""

from typing import Literal, Self

from pydantic import Field, model_validator

from quantbench.record import ConfigModel

MAX_TRIALS = 20_000


class Tune(ConfigModel):
    """Tuning ends with whichever budget runs out first, or when no task improves any more."""

    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS)
    minutes: float | None = Field(default=None, gt=0, le=24 * 60)
    search: Literal["evolutionary", "random"] = "evolutionary"
    patience: int = Field(default=96, ge=1)  # a task stops after this many trials without a gain

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.trials is None and self.minutes is None:
            raise ValueError("It has no budget. Give 'trials' or 'minutes'.")
        return self
