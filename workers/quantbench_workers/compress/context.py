"""What a step may use, besides its Draft and its settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from quantbench.result import Limits
from quantbench_workers.data.samples import Samples


@dataclass
class Context:
    open_samples: Callable[[], Samples]
    random_samples: bool  # whether noise stands in for real ones
    scratch: Path
    seed: int
    limits: Limits

    @cached_property
    def samples(self) -> Samples:
        """The calibration samples. They are opened late, since some steps need none."""
        return self.open_samples()
