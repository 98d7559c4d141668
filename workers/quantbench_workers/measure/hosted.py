"""One variant, loaded in a child process of its own. The parent tells it when to run."""

import math
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
from pydantic import JsonValue

from quantbench.errors import Unsupported
from quantbench.record import Record
from quantbench.schema.evidence import Score, Stretch, Turn
from quantbench.schema.result import Point, Transfers
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.data.samples import Batch, Samples
from quantbench_workers.devices.energy import Meter
from quantbench_workers.measure import process_stats
from quantbench_workers.measure.reference import Reference
from quantbench_workers.metrics.perplexity import TokenScorer
from quantbench_workers.process import progress
from quantbench_workers.process.loops import loop_deadline
from quantbench_workers.runtimes.base import Runtime, Setup, Staged
from quantbench_workers.runtimes.decoding import DecodingEngine
from quantbench_workers.runtimes.rounds import calls_in
from quantbench_workers.scoring.scorer import Scorer, scorer_for

_MOST_CALLS_KEPT = 100  # of a turn; it bounds the raw timings of a very small model
_STILL_FALLING = 0.98
_MOST_WARM_UP_TURNS = 40
_VERY_SLOW_SECONDS = 0.25  # for one call
_STRETCHES = 2  # of a load, so that even one load gives an interval


class WarmedUp(Record):
    shapes: dict[str, tuple[int, ...]]
    output_shapes: dict[str, tuple[int, ...]]
    inferred_shapes: dict[str, tuple[int, ...]] | None = None
    load_ms: float
    first_call_ms: float
    peak_memory_bytes: int
    transfers_ms: Transfers | None = None
    observed: dict[str, JsonValue] = {}
    call_seconds: float = 0.0
    library: Path | None = None


class HostedVariant:
    def __init__(self, runtime: Runtime, model: Path, setup: Setup, samples: Samples) -> None:
        if (sound := samples.source.plan.sound) and sound.spectrogram:
            next(samples.batches())  # it loads transformers, which is none of the model's memory
        self._resident_before = process_stats.resident_bytes()
        started = time.perf_counter()
        self._open = ExitStack()  # never closed: the engine lives as long as the process
        self._engine = self._open.enter_context(runtime.load(model, setup))
        self._load_ms = (time.perf_counter() - started) * 1e3
        self._setup, self._samples = setup, samples
        self._callers = ThreadPoolExecutor(setup.concurrency)
        self._staged: list[Staged] = []
        self._ranks: list[psutil.Process] = []
        self._may_limit_memory = runtime.is_on_host  # a GPU's driver maps far more than it uses
        self._may_be_very_slow = runtime.may_be_very_slow
        # On an accelerator, a call may have to compile the model first.
        self._may_never_end = runtime.is_on_host and "Loop" in samples.model.operators
        self._last_call_seconds = 0.0

    def record_outputs(self, reference: Reference, stage: str, seconds: float = math.inf) -> Score:
        """Keep this variant's outputs for the others to be compared with, and score it."""
        scorer = self._new_scorer()
        with reference.recording() as record:
            for batch in (batches := self._rationed(stage, seconds)):
                outputs = record(self._outputs(batch))
                scorer.add(batch, outputs, outputs)
        return self._score(scorer, batches)

    def compare_outputs(self, reference: Reference, stage: str, seconds: float = math.inf) -> Score:
        scorer = self._new_scorer()
        with closing(reference.outputs()) as wanted:
            for batch in (batches := self._rationed(stage, seconds)):
                scorer.add(batch, next(wanted), self._outputs(batch))
        return self._score(scorer, batches)

    def continuations(self, prompts: Array, count: int) -> list[list[int]]:
        assert isinstance(self._engine, DecodingEngine)
        return [self._engine.greedy(prompt, count) for prompt in prompts]

    def takes_other_batch_sizes(self) -> bool:
        """Try one, since a model may declare a free batch and still have the size written in."""
        if self._samples.binding.fixed_batch:
            return False
        process_stats.keep_within_free_memory()
        try:
            self._engine.run(self._samples.for_timing(3, most=1)[0])
        except Unsupported:
            return False
        return True

    def warm_up(self, point: Point, turn_seconds: float) -> WarmedUp:
        """Call it until two turns in a row have brought no more gain."""
        if self._may_limit_memory:
            process_stats.keep_within_free_memory()
        self._staged, batches = [], self._samples.for_timing(point.batch_size, point.axes)
        started = time.perf_counter()
        outputs = self._engine.run(batches[0])
        first_call_ms = (time.perf_counter() - started) * 1e3
        output_shapes = {
            each.name: outputs[each.name].shape
            for each in self._samples.model.outputs
            if each.name in outputs
        }
        del outputs
        self._staged = [self._engine.stage(batches) for _ in range(self._setup.concurrency)]
        if self._setup.workload.trains:  # `run` was only the forward pass
            first_call_ms = self._staged[0].seconds() * 1e3
            self._ranks = psutil.Process().children()
        best, steady_turns = first_call_ms / 1e3, 0
        for _ in range(_MOST_WARM_UP_TURNS):
            self._last_call_seconds = statistics.median(self._streams(turn_seconds))
            steady_turns = (
                0 if self._last_call_seconds < _STILL_FALLING * best else steady_turns + 1
            )
            best = min(best, self._last_call_seconds)
            # A call that outlasts a turn has warmed every cache by itself.
            is_very_slow = self._may_be_very_slow and best > _VERY_SLOW_SECONDS
            if steady_turns == 2 or (steady_turns and best > turn_seconds) or is_very_slow:
                break
        return WarmedUp(
            shapes={name: array.shape for name, array in batches[0].items()},
            output_shapes=output_shapes,
            inferred_shapes=self._engine.inferred_shapes(),
            load_ms=self._load_ms,
            first_call_ms=first_call_ms,
            peak_memory_bytes=max(process_stats.peak_bytes() - self._resident_before, 0),
            transfers_ms=self._staged[0].transfers_ms,
            observed=self._engine.observed(),
            call_seconds=best,
            library=self._engine.compiled_file(),
        )

    def take_turn(self, seconds: float) -> Turn:
        # The previous variant has pushed this one out of the processor's caches.
        if self._last_call_seconds < seconds:
            calls_in(seconds / 10, self._staged[0])
        before, started = process_stats.Clocks.read(self._ranks), time.perf_counter()
        calls = self._streams(seconds)
        elapsed = time.perf_counter() - started
        kept = calls[:: math.ceil(len(calls) / _MOST_CALLS_KEPT)]
        return Turn(
            calls_ms=tuple(float(f"{call * 1e3:.5g}") for call in kept),
            calls_per_second=len(calls) / elapsed,
            noise=process_stats.Clocks.read(self._ranks).noise_since(
                before, self._setup.all_threads
            ),
        )

    def _outputs(self, batch: Batch) -> Tensors:
        size = self._samples.model.size_bytes
        with loop_deadline(size) if self._may_never_end else nullcontext():
            return self._engine.run_all(batch.feeds)

    def draw_energy(self, meter: Meter) -> tuple[Stretch, ...]:
        """Apart from the rounds, whose turns are shorter than a counter's steps. May give none."""
        meter.read()  # the first may take long
        # Until the draw is steady, and a reading holds nothing from before.
        self._streams(meter.lag_seconds + meter.stretch_seconds / 5)
        stretches, reading, started = [], meter.read(), time.perf_counter()
        for _ in range(_STRETCHES):
            calls = len(self._streams(meter.stretch_seconds))
            later, ended = meter.read(), time.perf_counter()
            if (joules := meter.joules_between(reading, later)) is None:
                return ()
            stretches.append(Stretch(calls=calls, seconds=ended - started, joules=joules))
            reading, started = later, ended
        return tuple(stretches)

    def _rationed(self, stage: str, seconds: float) -> "_Ration":
        batches = progress.track(stage, self._samples.batches(), self._samples.calls)
        return _Ration(batches, seconds if self._may_be_very_slow else math.inf)

    def _score(self, scorer: Scorer | TokenScorer, batches: "_Ration") -> Score:
        score = scorer.score(self._samples.count)
        return (
            score.model_copy(update={"rationed": True, "unusable": 0}) if batches.ran_out else score
        )

    def _new_scorer(self) -> Scorer | TokenScorer:
        return scorer_for(self._samples, keeps_pictures=self._setup.workload.makes_images)

    def _streams(self, seconds: float) -> list[float]:
        if len(self._staged) == 1:
            return calls_in(seconds, self._staged[0])
        streams = self._callers.map(partial(calls_in, seconds), self._staged)
        return [call for stream in streams for call in stream]


@dataclass
class _Ration:
    """The batches, unless the calls on them are very slow and have used up their time."""

    batches: Iterator[Batch]
    seconds: float
    ran_out: bool = False

    def __iter__(self) -> Iterator[Batch]:
        started = time.monotonic()
        for calls, batch in enumerate(self.batches):
            if calls == 1:  # the first may have compiled and checked the model
                started = time.monotonic()
            allowed = max(self.seconds, calls * _VERY_SLOW_SECONDS)
            if calls and time.monotonic() - started > allowed:
                self.ran_out = True
                return
            yield batch
