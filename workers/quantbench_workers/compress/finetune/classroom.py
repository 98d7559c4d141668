"""What a tuning step works with, whether it trains block by block or all at once."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import onnx_ir as ir
import torch

from quantbench.analysis.quality import sqnr_db
from quantbench.errors import Unsupported
from quantbench.result import TunedPart
from quantbench.steps import Tuning
from quantbench_workers.bridge.calls import to_torch
from quantbench_workers.bridge.module import OPERATORS, Bridge
from quantbench_workers.compress.checkpoints import packed, unpacked, within
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.finetune.learners import learner_for
from quantbench_workers.compress.finetune.student import Student
from quantbench_workers.compress.finetune.training import Exercise, Schedule, Training
from quantbench_workers.compress.lessons import Lessons, most_at_once
from quantbench_workers.compress.pace import Pace
from quantbench_workers.compress.rig import Rig
from quantbench_workers.compress.spool import Room
from quantbench_workers.graph.editing import name_of, operator
from quantbench_workers.graph.layers import Layer
from quantbench_workers.runtimes.host import usable_cores

# torch has no base class of its own for a type or a shape that it cannot take.
TORCH_FAILURES = Unsupported, RuntimeError, TypeError, IndexError
_FEW_SAMPLES = 250
_BOLDEST = 4
_JUDGEMENTS = 2, 10  # the fewest and the most in one training


@dataclass
class Tuned:
    draft: Draft
    parts: list[TunedPart] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    lacking: dict[str, str] = field(default_factory=dict)  # as in a Bridge

    def skip(self, layers: Sequence[Layer], error: Exception) -> None:
        reason = error.cause if isinstance(error, Unsupported) else f"torch failed: {error!s:.200}"
        self.skipped |= {layer.name: reason for layer in layers}


class Classroom:
    def __init__(self, draft: Draft, config: Tuning, context: Context) -> None:
        _start_torch(config.training_device)
        self.config, self.context = config, context
        self.seed = context.seed if config.seed is None else config.seed
        self.rig, self.room = (
            Rig(context.scratch, config.device, literal=True),
            Room(context.scratch),
        )
        # Quantizing may rescale inner tensors, so only its own float graph can tell what they
        # should be. Before that, the original can.
        self.teacher: ir.Model = draft.model if draft.integers else context.open_original()
        self.samples = context.samples.at_most(config.data_size or context.samples.count, self.seed)
        at_once = most_at_once(self.rig.load(self.teacher), self.samples, config.batch_size)
        self._calls_in_each = math.ceil(config.batch_size / at_once)
        self.lessons = Lessons(
            self.samples, at_once, self.room, seed=self.seed, augment=config.augment
        )
        self.tests = Lessons(context.set_aside, at_once, self.room, seed=0, augment=False)

    def schedule(self, usual_iterations: int) -> Schedule:
        iterations = self.config.iterations or usual_iterations
        # Judging then takes about a tenth of the time.
        affordable = iterations * self._calls_in_each // (3 * self.tests.per_round)
        judgements = min(max(affordable, _JUDGEMENTS[0]), _JUDGEMENTS[1])
        boldness = min(math.sqrt(max(self.samples.count / _FEW_SAMPLES, 1)), _BOLDEST)
        return Schedule(iterations, self._calls_in_each, judgements, boldness)

    def bridge(
        self,
        student: Student,
        outputs: Sequence[str] | None = None,
        nodes: Sequence[ir.Node] | None = None,
    ) -> Bridge:
        return Bridge(student.model, self.rig.load, outputs, nodes, self.config.training_device)

    def lacking(self, model: ir.Model) -> dict[str, str]:
        """The nodes that no gradient will pass. Some only show when they run."""
        bridge = Bridge(model, self.rig.load)
        with suppress(*TORCH_FAILURES), torch.no_grad():
            bridge({name: to_torch(array) for name, array in self.tests[0].feeds.items()})
        unknown = {name_of(x): x.op_type for x in model.graph if operator(x) not in OPERATORS}
        return unknown | bridge.lacking

    def teach(
        self,
        student: Student,
        layers: Sequence[Layer],
        set_exercise: Callable[[], Exercise],
        schedule: Schedule,
        pace: Pace,
    ) -> TunedPart:
        """Train these layers of the student, unless a checkpoint has them already."""
        checkpoints, name = self.context.checkpoints, f"{student.bits} {layers[0].name}"
        if saved := checkpoints.load(f"learned {name}"):
            pace.found_done()
        else:
            learners = [learner_for(layer, student, self.config) for layer in layers]
            training = Training(learners, set_exercise(), schedule, self.config, pace)
            standing = training.run(checkpoints, f"training {name}")
            assert standing.ending is not None
            part = TunedPart(
                layers=tuple(layer.name for layer in layers),
                weight_bits=student.bits,
                iterations=standing.iterations,
                before_db=sqnr_db(1, standing.first_error),
                after_db=sqnr_db(1, standing.best_error),
                ending=standing.ending,
                losses=standing.curve,
            )
            saved = {"part": packed(part)}
            for index, learner in enumerate(learners if part.improved else ()):
                saved |= {f"{index}/{key}": x for key, x in learner.learned().items()}
            checkpoints.save(f"learned {name}", saved)
        part = unpacked(TunedPart, saved["part"])
        for index, layer in enumerate(layers if part.improved else ()):
            student.learn(layer, within(saved, f"{index}/"))
        return part


def _start_torch(device: str) -> None:
    torch.set_num_threads(usable_cores())
    torch.set_flush_denormal(True)  # they make a processor many times slower, and change nothing
    torch.backends.cudnn.deterministic = True
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise Unsupported(
            f"torch {torch.__version__} finds no device '{device}' to train on.",
            "Install a build of torch for your GPU, or set training_device: cpu.",
        )
