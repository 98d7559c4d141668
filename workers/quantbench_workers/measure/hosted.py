"""One variant, loaded in a child process of its own. The parent tells it when to run."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import numpy as np

from quantbench.evidence import Score, Turn
from quantbench.record import Record
from quantbench_workers import progress
from quantbench_workers.arrays import Tensors
from quantbench_workers.data.samples import Samples
from quantbench_workers.measure.scoring import Tally
from quantbench_workers.runtimes.base import Runtime

MOST_CALLS_IN_A_TURN = 100  # bounds the raw timings of a very small model
_WARM_UP_SECONDS = 0.2
_WARM_UP_CALLS = 10
_SLOW_WARM_UP_SECONDS = 1.0  # a slow model gets fewer calls


class WarmedUp(Record):
    shapes: dict[str, tuple[int, ...]]
    load_ms: float
    first_call_ms: float


class HostedVariant:
    def __init__(
        self,
        runtime: Runtime,
        model: Path,
        threads: int,
        options: Mapping[str, str],
        samples: Samples,
    ) -> None:
        runtime.probe()  # imports the vendor's library, which is no part of the load time
        started = time.perf_counter()
        self._open = ExitStack()  # never closed: the engine lives as long as the process
        self._engine = self._open.enter_context(runtime.load(model, threads, options))
        self._load_ms = (time.perf_counter() - started) * 1e3
        self._samples = samples
        self._batches: list[Tensors] = []
        self._last_call_seconds = 0.0

    def record_outputs(self, reference: Path, stage: str) -> Score:
        """Write this variant's outputs for the others to be compared with, and score it."""
        tally = Tally()
        with reference.open("wb") as file:
            for batch in progress.track(stage, self._samples.batches(), self._samples.calls):
                outputs = self._engine.run(batch.feeds)
                np.save(file, list(outputs))
                for output in outputs.values():
                    np.save(file, output.astype(str) if output.dtype == object else output)
                tally.add(batch, outputs, outputs)
        return tally.score(self._samples.count)

    def compare_outputs(self, reference: Path, stage: str) -> Score:
        tally = Tally()
        with reference.open("rb") as file:
            for batch in progress.track(stage, self._samples.batches(), self._samples.calls):
                wanted = {str(name): np.load(file) for name in np.load(file)}
                tally.add(batch, wanted, self._engine.run(batch.feeds))
        return tally.score(self._samples.count)

    def warm_up(self, batch_size: int) -> WarmedUp:
        self._batches = self._samples.for_timing(batch_size)
        batches = cycle(self._batches)
        calls = [self._timed_call(batches)]
        while sum(calls) < _SLOW_WARM_UP_SECONDS and len(calls) < 10 * MOST_CALLS_IN_A_TURN:
            if sum(calls) >= _WARM_UP_SECONDS and len(calls) >= _WARM_UP_CALLS:
                break
            calls.append(self._timed_call(batches))
        self._last_call_seconds = calls[-1]
        shapes = {name: array.shape for name, array in self._batches[0].items()}
        return WarmedUp(shapes=shapes, load_ms=self._load_ms, first_call_ms=calls[0] * 1e3)

    def take_turn(self, seconds: float, concurrency: int) -> Turn:
        # The previous variant has pushed this one out of the processor's caches.
        if self._last_call_seconds < seconds:
            self._stream(seconds / 10)
        started = time.perf_counter()
        if concurrency == 1:
            calls = self._stream(seconds)
        else:
            with ThreadPoolExecutor(concurrency) as pool:
                streams = pool.map(self._stream, [seconds] * concurrency)
                calls = [call for stream in streams for call in stream]
        elapsed = time.perf_counter() - started
        return Turn(
            calls_ms=tuple(float(f"{call * 1e3:.5g}") for call in calls),
            calls_per_second=len(calls) / elapsed,
        )

    def _stream(self, seconds: float) -> list[float]:
        deadline = time.perf_counter() + seconds
        batches = cycle(self._batches)
        calls = [self._timed_call(batches)]
        while time.perf_counter() < deadline and len(calls) < MOST_CALLS_IN_A_TURN:
            calls.append(self._timed_call(batches))
        return calls

    def _timed_call(self, batches: Iterator[Tensors]) -> float:
        feeds = next(batches)
        started = time.perf_counter()
        self._engine.run(feeds)
        return time.perf_counter() - started
