"""What is settled for any decoded task."""

from dataclasses import dataclass
from typing import ClassVar

from quantbench.inputs.pictures import PicturePlan
from quantbench.inputs.sound import SoundPlan
from quantbench.inputs.tables import TablePlan
from quantbench.schema.assets import DataSummary, ModelSummary
from quantbench.schema.options.metrics import DecodedTask, TaskOptions
from quantbench.schema.options.preprocessing import Pictures, Sound, Table


@dataclass(frozen=True)
class Brought:
    """All that a task is recognised from."""

    model: ModelSummary  # with the spec's class names
    data: DataSummary
    options: TaskOptions
    pictures: Pictures
    sound: Sound
    table: Table
    is_stated: bool  # whether the spec names this task

    def has(self, annotations: str) -> bool:
        return bool(self.data.annotations and self.data.annotations.kind == annotations)


@dataclass(frozen=True, kw_only=True)
class Decoding:
    task: ClassVar[DecodedTask]
    needs: ClassVar[str]  # in words, for a user who names the task in vain

    outputs: tuple[str, ...]  # that the prediction is made of
    why: str
    has_labels: bool
    reading: PicturePlan | SoundPlan | TablePlan | None  # None for arrays
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def values_in_use(self) -> str | None:
        """In words, the outputs' own values, if they matter beside the prediction."""
        return None
