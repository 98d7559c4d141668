"""The progress of a long step, and its time budget."""

import time
from collections.abc import Sequence

from quantbench.protocol.progress import Progress
from quantbench_workers.process import progress

_SECONDS_BETWEEN_REPORTS = 0.5


class TimeBudget:
    """A step's parts, each weighted by the time that it is expected to take."""

    def __init__(self, verb: str, weights: Sequence[float], seconds: float) -> None:
        self._verb, self._weights, self._deadline = verb, weights, time.monotonic() + seconds
        self._stage, self._part, self._due = verb, 0, 0.0
        self._share, self._losses = 0.0, tuple[float, ...]()
        self._timed_from = time.monotonic(), 0  # when, and from which part

    @property
    def seconds_to_spare(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def seconds_for_this_part(self) -> float:
        return self.seconds_to_spare * self._weights[self._part] / sum(self._weights[self._part :])

    def begin(self, part: int, name: str) -> None:
        self._part, self._stage, self._due = part, f"{self._verb} {name}", 0.0
        self.tell(0.0, ())

    def found_done(self) -> None:
        """The part came from a checkpoint, so its time says nothing of the others'."""
        self._timed_from = time.monotonic(), self._part + 1

    def tell(self, share: float, losses: tuple[float, ...]) -> None:
        """Say how much of this part is done."""
        self._share, self._losses = share, losses
        self.beat()

    def beat(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _SECONDS_BETWEEN_REPORTS
        (started, first), own = self._timed_from, self._share * self._weights[self._part]
        done, to_do = sum(self._weights[first : self._part]) + own, sum(self._weights[self._part :])
        left = (
            max(min((now - started) * (to_do - own) / done, self.seconds_to_spare), 0)
            if done
            else None
        )
        several = len(self._weights) > 1
        progress.send(
            Progress(
                stage=self._stage,
                done=self._part if several else int(100 * self._share),
                total=len(self._weights) if several else 100,
                seconds_left=left,
                losses=self._losses,
            )
        )
