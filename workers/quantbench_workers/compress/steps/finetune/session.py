"""What a fine-tuning step works with, whether it trains block by block or all at once."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import onnx_ir as ir
import torch

from quantbench.analysis.quality import sqnr_db
from quantbench.errors import QuantbenchError, Unsupported
from quantbench.schema.options.steps import Finetune, Piecewise
from quantbench.schema.result import FinetunedPart
from quantbench_workers.compress.affordable import affordable
from quantbench_workers.compress.calibration.activation_cache import MemoryBudget
from quantbench_workers.compress.calibration.batches import TrainingBatches, most_at_once
from quantbench_workers.compress.checkpoints import packed, unpacked, within
from quantbench_workers.compress.context import Context
from quantbench_workers.compress.draft import Draft
from quantbench_workers.compress.steps.finetune.learners import learner_for
from quantbench_workers.compress.steps.finetune.student import Student
from quantbench_workers.compress.steps.finetune.training import Objective, Training, TrainingPlan
from quantbench_workers.compress.time_budget import TimeBudget
from quantbench_workers.devices.cpu import usable_cores
from quantbench_workers.graph.blocks import Block, find_blocks
from quantbench_workers.graph.editing import name_of, operator
from quantbench_workers.graph.layers import Layer
from quantbench_workers.runtimes.base import Options
from quantbench_workers.runtimes.torch.devices import open_device
from quantbench_workers.runtimes.torch.onnx_module.calls import to_torch
from quantbench_workers.runtimes.torch.onnx_module.module import OPERATORS, OnnxModule
from quantbench_workers.runtimes.torch.onnx_module.quantizers import leaves_integers

# torch has no base class of its own for a type or a shape that it cannot take.
_TORCH_FAILURES = Unsupported, RuntimeError, TypeError, IndexError
_FEW_SAMPLES = 250
_BOLDEST = 4
_JUDGEMENTS = 2, 10  # the fewest and the most in one training. Stopping early takes the most


class FinetuneSession:
    """`draft` has what was learned so far. `parts` and `skipped` tell how each training went."""

    def __init__(
        self,
        draft: Draft,
        config: Finetune,
        context: Context,
        layers: Sequence[Layer],
        widths: Sequence[int | None],
        device_options: Options,
    ) -> None:
        torch.set_num_threads(usable_cores())
        torch.backends.cudnn.deterministic = True
        self.device = open_device(config.training_device, device_options)
        config = config.model_copy(update={"training_device": self.device.name})
        self.draft, self.config, self.context, self.widths = draft, config, context, widths
        self.seed = context.seed if config.seed is None else config.seed
        self.runner = context.runner(config.device, literal=True)
        self.memory = MemoryBudget(context.scratch)
        # Quantizing may rescale inner tensors, so only its own float graph can tell what they
        # should be. Before that, the original can.
        self.teacher: ir.Model = draft.model if draft.integers else context.open_original()
        self.samples, self.notes = affordable(
            context.samples.at_most(config.data_size or context.samples.count, self.seed),
            self.teacher,
            self.runner,
            context,
            config.seconds / len(widths),
            holds_activations=isinstance(config, Piecewise),
        )
        at_once = most_at_once(self.runner.load(self.teacher), self.samples, config.batch_size)
        self._calls_in_each = math.ceil(config.batch_size / at_once)
        self.batches = TrainingBatches(
            self.samples, at_once, self.memory, seed=self.seed, augment=config.augment
        )
        self.tests = TrainingBatches(context.set_aside, at_once, self.memory, seed=0, augment=False)
        self.lacking = self._lacking()
        self.parts: list[FinetunedPart] = []
        self.skipped = {
            layer.name: f"torch cannot run this {kind}"
            for layer in layers
            if (kind := self.lacking.get(name_of(layer.node)))
        }
        self._layers = [layer for layer in layers if layer.name not in self.skipped]
        self._model = draft.model

    def blocks(self, *, single: bool) -> list[Block]:
        return list(find_blocks(self._model, self._layers, self.lacking, single=single))

    def students(self) -> Iterator[Student]:
        """One for each width."""
        for bits in self.widths if self._layers else ():
            student = Student(self.draft, bits, self.runner)
            yield student
            self.draft = student.draft

    def schedule(self, *, rounds: int, fewest_iterations: int) -> TrainingPlan:
        """So many rounds through the samples, unless the settings give the iterations."""
        through_all = math.ceil(rounds * self.batches.per_round / self._calls_in_each)
        iterations = self.config.iterations or max(through_all, fewest_iterations)
        # Judging then takes about a tenth of the time.
        in_a_tenth = iterations * self._calls_in_each // (3 * self.tests.per_round)
        judgements = min(max(in_a_tenth, _JUDGEMENTS[self.config.early_stop]), _JUDGEMENTS[1])
        boldness = min(math.sqrt(max(self.samples.count / _FEW_SAMPLES, 1)), _BOLDEST)
        return TrainingPlan(iterations, self._calls_in_each, judgements, boldness)

    def module(
        self,
        student: Student,
        outputs: Sequence[str] | None = None,
        nodes: Sequence[ir.Node] | None = None,
    ) -> OnnxModule:
        return OnnxModule(
            student.model, self.runner.load, outputs, nodes, self.config.training_device
        )

    def fit(
        self,
        student: Student,
        layers: Iterable[Layer],
        set_objective: Callable[[], Objective],
        schedule: TrainingPlan,
        budget: TimeBudget,
    ) -> None:
        """Train these layers of the student. What torch cannot do costs only them."""
        own = [student.layers[layer.name] for layer in layers]
        torch.set_flush_denormal(True)  # they make some processors many times slower
        try:
            self.parts.append(self._taught(student, own, set_objective, schedule, budget))
        except _TORCH_FAILURES as error:
            if re.search(
                "out of memory|allocate memory|CUDA|HIP", str(error)
            ):  # may pass next time
                raise QuantbenchError(
                    f"Training failed: {error!s:.200}", "Free the device, or lower the batch_size."
                ) from error
            why = error.cause if isinstance(error, Unsupported) else f"torch failed: {error!s:.200}"
            self.skipped |= {layer.name: why for layer in own}
        finally:
            torch.set_flush_denormal(False)

    def _lacking(self) -> dict[str, str]:
        """The nodes that no gradient will pass, as in an OnnxModule. Some only show as they run."""
        graph, module = self.draft.model.graph, OnnxModule(self.draft.model, self.runner.load)
        with suppress(*_TORCH_FAILURES), torch.no_grad():
            module({name: to_torch(array) for name, array in self.tests[0].feeds.items()})
        stopping = (x for x in graph if operator(x) not in OPERATORS or leaves_integers(x))
        return {name_of(node): node.op_type for node in stopping} | module.lacking

    def _taught(
        self,
        student: Student,
        layers: Sequence[Layer],
        set_objective: Callable[[], Objective],
        schedule: TrainingPlan,
        budget: TimeBudget,
    ) -> FinetunedPart:
        checkpoints, name = self.context.checkpoints, f"{student.bits} {layers[0].name}"
        if saved := checkpoints.load(f"learned {name}"):
            budget.found_done()
        else:
            learners = [learner_for(layer, student, self.config) for layer in layers]
            training = Training(
                learners, set_objective(), schedule, self.config, budget, self.device
            )
            state = training.run(checkpoints, f"training {name}")
            assert state.ending is not None
            part = FinetunedPart(
                layers=tuple(layer.name for layer in layers),
                weight_bits=student.bits,
                iterations=state.iterations,
                before_db=sqnr_db(1, state.first_error),
                after_db=sqnr_db(1, state.best_error),
                ending=state.ending,
                losses=state.curve,
            )
            saved = {"part": packed(part)}
            for index, learner in enumerate(learners if part.improved else ()):
                saved |= {f"{index}/{key}": x for key, x in learner.learned().items()}
            checkpoints.save(f"learned {name}", saved)
        part = unpacked(FinetunedPart, saved["part"])
        for index, layer in enumerate(layers if part.improved else ()):
            student.learn(layer, within(saved, f"{index}/"))
        return part
