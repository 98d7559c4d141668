"""Score made-up outputs as a run would, from the inference of the task to the verdict."""

import tempfile
from pathlib import Path

import numpy as np

from quantbench.analysis.judgement import judge
from quantbench.analysis.notes import notes_on, what_was_judged
from quantbench.analysis.quality import quality_of
from quantbench.planning.request import RunRequest
from quantbench.planning.splits import data_use
from quantbench.schema.assets import Dataset, Manifest, Model, ModelSummary, TensorInfo
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.sources import Source
from quantbench_workers.scoring.scorer import Scorer


def described(name, rows):
    """An axis on which the rows differ is free."""
    first = np.asarray(rows[0])
    sizes = zip(*(np.shape(row) for row in rows), strict=True)
    shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
    dtype = "str" if first.dtype.kind in "UO" else first.dtype.name
    return TensorInfo(name=name, dtype=dtype, shape=("batch", *shape))


class Scored:
    """`wanted` and `got` hold, by output, one row for each sample. A bare array is 'logits'."""

    def __init__(self, wanted, got, labels=None, *, inputs=None, model=None, **spec):
        wanted, got = (x if isinstance(x, dict) else {"logits": x} for x in (wanted, got))
        count = len(next(iter(wanted.values())))
        inputs = inputs or {"x": np.arange(count, dtype=np.float32)[:, None]}
        facts = {
            "inputs": [described(*each) for each in inputs.items()],
            "outputs": [described(*each) for each in wanted.items()],
            "unordered": (),
        }
        summary = ModelSummary(
            opset=17, operators={}, parameters=0, size_bytes=0, **facts | (model or {})
        )
        stored = Manifest(entry="", files={})
        with tempfile.TemporaryDirectory() as folder:
            np.savez(
                path := Path(folder, "data.npz"),
                **inputs,
                **({} if labels is None else {"labels": labels}),
            )
            data = Dataset(
                name="data",
                manifest=stored,
                summary=inspect_data(path, "data.npz", Path(folder)).summary,
            )
            request = RunRequest(
                spec=parse_spec({"variants": ["fp32"], **spec}),
                model=Model(name="model", manifest=stored, summary=summary),
                data=data,
            )
            samples = Samples.all_of(Source(path, summary, request.plan_for(data, scored=True)))
            baseline, self.score = (_score(samples, wanted, each) for each in (wanted, got))
        self.quality = quality_of(self.score, "t1", "cpu")
        self.verdict = judge(self.quality, request.spec.limits)
        self.kept, self.phrase = self.verdict.kept, self.verdict.phrase
        self.notes = list(notes_on(request, data_use(request), baseline, 0))
        self.judged = what_was_judged(request, baseline)
        self.baseline, self.outputs = baseline, summary.outputs


def _score(samples, wanted, got):
    scorer = Scorer(samples)
    for batch in samples.batches():
        rows = [*batch.rows, *batch.rows * (batch.filled_to or 0)][: batch.filled_to or batch.size]
        calls = (
            {name: np.stack([x[row] for row in rows]) for name, x in side.items()}
            for side in (wanted, got)
        )
        scorer.add(batch, *calls)
    return scorer.score(samples.count)


def scores_for(answers, classes, seed=0):
    """With a clear margin."""
    noise = np.random.default_rng(seed).uniform(-1, 1, (*np.shape(answers), classes))
    return 6 * np.eye(classes)[answers] + noise
