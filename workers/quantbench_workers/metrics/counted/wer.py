"""The word error rate: words changed, dropped or added, over the words that were said."""

from quantbench.extras import needing
from quantbench_workers.metrics.counted.base import Ratio


class WordErrors(Ratio[str]):
    lower_is_better = True

    def fraction(self, prediction: str, labels: str) -> tuple[float, float]:
        with needing("sound", "The word error rate"):
            import jiwer
        edits = jiwer.process_words(labels, prediction)
        return edits.substitutions + edits.deletions + edits.insertions, len(labels.split())
