"""How far a student's tensors are from its teacher's."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from quantbench.errors import Unsupported
from quantbench_workers.arrays import Array, Tensors
from quantbench_workers.compress.calibration.moments import LARGEST_USABLE
from quantbench_workers.runtimes.torch.onnx_module.calls import to_torch


class RelativeError:
    """Each tensor's error counts against its own power, so that none outweighs another."""

    def __init__(self, examples: Iterable[Tensors], device: str) -> None:
        self._device = device
        sums: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for tensors in examples:
            for name, array in tensors.items():
                if array.dtype.kind == "f":
                    sums[name] += np.square(array, dtype=float).sum()
                    sizes[name] += array.size
        # This leaves out a tensor that an attention mask has been added to.
        self.powers = {
            name: float(sums[name] / sizes[name])
            for name in sums
            if 0 < sums[name] < LARGEST_USABLE * sizes[name]
        }
        if not self.powers:
            raise Unsupported("it gives no float tensor to compare")

    def to_device(self, tensors: Tensors) -> dict[str, Tensor]:
        return {name: to_torch(array).to(self._device) for name, array in tensors.items()}

    def noise(self, got: Mapping[str, Tensor], wanted: Tensors) -> Tensor | None:
        """The mean, over the tensors that can be compared, of their noise-to-signal ratios."""
        ratios = []
        for name, array in wanted.items():
            if (
                name in self.powers
                and name in got
                and array.size
                and array.shape == got[name].shape
            ):
                target = to_torch(array).to(self._device)
                if target.sum().isfinite():
                    error = torch.nn.functional.mse_loss(got[name].float(), target.float())
                    ratios.append(error / self.powers[name])
        return torch.stack(ratios).mean() if ratios else None


def mean_of(errors: Iterable[Tensor | None], sizes: Iterable[int]) -> float:
    known = [(x.item(), size) for x, size in zip(errors, sizes, strict=True) if x is not None]
    return sum(error * size for error, size in known) / max(sum(size for _, size in known), 1)


def label_regret(got: Tensor, wanted: Array, labels: Array | None) -> Tensor | float:
    """By how much the student is less sure of the right class than the teacher.

    Unlike plain cross-entropy, it is least at the teacher's own output, so labels never pull the
    student away from the model that it has to stand in for.
    """
    if labels is None or wanted.ndim < 2 or labels.size * wanted.shape[-1] != wanted.size:
        return 0.0
    classes = to_torch(labels.reshape(-1).astype(np.int64)).to(got.device)
    known = (classes >= 0) & (classes < wanted.shape[-1])
    if wanted.shape[-1] == 1 or not known.any():
        return 0.0
    are_shares = wanted.min() >= 0 and np.allclose(wanted.sum(axis=-1), 1, atol=1e-3)
    surprises = []
    for scores in (got, to_torch(wanted).to(got.device)):
        scores = scores.reshape(len(classes), -1)[known].float()
        logits = (scores + 1e-12).log() if are_shares else scores
        surprises.append(
            torch.nn.functional.cross_entropy(logits, classes[known], reduction="none")
        )
    return (surprises[0] - surprises[1]).relu().mean()
