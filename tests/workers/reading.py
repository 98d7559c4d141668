"""Read a data set for a model, as a run would."""

import tempfile
from pathlib import Path

import numpy as np

from quantbench.inputs.plan import plan_dataset
from quantbench.schema.assets import Dataset, Manifest, ModelSummary, TensorInfo
from quantbench.schema.spec_reader import parse_spec
from quantbench_workers.data.checks.detect import inspect_data
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.sources import Source


def summary(inputs, output=("batch", 2), name="logits", dtype="float32", **facts):
    return ModelSummary(
        inputs=[TensorInfo(name=key, dtype=dtype, shape=shape) for key, shape in inputs.items()],
        outputs=[TensorInfo(name=name, dtype="float32", shape=output)],
        opset=17,
        operators={},
        parameters=0,
        size_bytes=0,
        **facts,
    )


class Read:
    def __init__(self, path, model, tokenizer=None, **spec):
        self._scratch = tempfile.TemporaryDirectory()
        checked = parse_spec(spec)
        found = inspect_data(path, path.name, Path(self._scratch.name), checked.table)
        self.summary = found.summary
        dataset = Dataset(
            name=path.name, manifest=Manifest(entry="", files={}), summary=found.summary
        )
        self.plan = plan_dataset(model, dataset, checked, scored=True)
        self.samples = Samples.all_of(Source(found.files[found.entry], model, self.plan, tokenizer))
        batches = list(self.samples.batches())
        self.rows = [next(iter(each.feeds.values()))[0] for each in batches]
        self.labels = [None if x.labels is None else x.labels[0].tolist() for x in batches]
        self.notes = " ".join(self.plan.notes)

    @property
    def values(self):
        return np.stack(self.rows)
