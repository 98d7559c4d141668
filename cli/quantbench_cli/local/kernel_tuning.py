"""Tuning with no server. Its records are a file under the home, one for each kind of machine."""

import fcntl
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from quantbench.planning.dag import Job
from quantbench.planning.tuning_budget import Slice, TuningBudget
from quantbench.protocol.progress import Progress
from quantbench.schema.kernel_tuning import (
    BUCKETS,
    Activity,
    Assignment,
    ExtractedTasks,
    KernelTrial,
    TuningHistory,
)
from quantbench.schema.options.kernel_tuning import Tune
from quantbench.storage.checked_lines import checked, with_checksum

_AS_FIRST_RELEASED = b'{"task":'  # such a line has no checksum


class LocalTuning:
    """With one worker, the whole budget is one slice."""

    def __init__(
        self, runtime: str, settings: Tune | None, survey: ExtractedTasks, home: Path
    ) -> None:
        self._runtime, self._settings, self._survey = runtime, settings, survey
        name = hashlib.sha256(survey.target.encode()).hexdigest()[:16]
        self._file = home / "tuning" / f"{name}.jsonl"
        tasks = {task.key for task in survey.tasks}
        self._earlier = [each for each in self._stored() if each.task in tasks]
        self._own: list[KernelTrial] = []
        self._slices: list[Slice] = []

    def start(self, job: Job) -> Job:
        budget = self.budget()
        assignment = Assignment(
            trials=budget.trials_left,
            seconds=budget.seconds_left,
            buckets=tuple(range(BUCKETS)),
        )
        self._slices = [Slice("this machine", assignment, Activity(), 0, datetime.now(UTC))]
        return job.model_copy(update={"assignment": assignment})

    def note(self, progress: Progress) -> None:
        if progress.activity:
            self._store(progress.trials)
            self._own += progress.trials
            self._slices = [
                self._slices[0]._replace(activity=progress.activity, trials=len(self._own))
            ]

    def end(self) -> None:
        self._slices = [self._slices[0]._replace(ended_at=datetime.now(UTC))]

    def budget(self) -> TuningBudget:
        known = self._survey, self._earlier, self._own, self._slices
        return TuningBudget(self._runtime, self._settings, *known, datetime.now(UTC))

    def history(self) -> TuningHistory:
        status = self.budget().status()
        return TuningHistory(status=status, earlier=tuple(self._earlier), own=tuple(self._own))

    def _stored(self) -> Iterator[KernelTrial]:
        with suppress(FileNotFoundError), self._file.open("rb") as lines:
            for line in lines:
                text = line if line.startswith(_AS_FIRST_RELEASED) else checked(line)
                with suppress(ValueError):  # a damaged trial is made again
                    trial = KernelTrial.model_validate_json(text or b"")
                    json.loads(trial.trace or "null")
                    yield trial

    def _store(self, trials: Sequence[KernelTrial]) -> None:
        if trials:
            self._file.parent.mkdir(exist_ok=True)
            with self._file.open("ab") as lines:
                fcntl.flock(lines, fcntl.LOCK_EX)
                # The line break comes first, so that an unfinished line spoils no other.
                texts = (each.model_dump_json().encode() for each in trials)
                lines.writelines(b"\n" + with_checksum(each) for each in texts)
