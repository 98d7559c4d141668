"""What a job says while it runs."""

from quantbench.record import Record
from quantbench.schema.kernel_tuning import Activity, KernelTrial


class Progress(Record):
    stage: str
    done: int = 0
    total: int | None = None
    seconds_left: float | None = None
    losses: tuple[float, ...] = ()  # of the training that is under way, oldest first
    activity: Activity | None = None  # of a slice of tuning
    trials: tuple[KernelTrial, ...] = ()  # that have just finished. They are stored apart
