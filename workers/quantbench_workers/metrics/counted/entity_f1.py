"""F1 of whole entities, of all types together, as CoNLL's script and seqeval have it."""

from quantbench.portable.outputs.entities import Entity
from quantbench_workers.metrics.counted.base import Ratio


class EntityF1(Ratio[frozenset[Entity]]):
    def fraction(
        self, prediction: frozenset[Entity], labels: frozenset[Entity]
    ) -> tuple[float, float]:
        return len(prediction & labels), (len(prediction) + len(labels)) / 2
