"""A pipeline's prompts as samples: one for each image, with the seed of its noise."""

from pathlib import Path

import numpy as np

from quantbench.inputs.plan import DatasetPlan
from quantbench.inputs.task import OutputSpec, TaskSpec
from quantbench.schema.assets import DataSummary, ModelSummary
from quantbench.schema.options.preprocessing import Generation
from quantbench_workers.data.samples import Samples
from quantbench_workers.data.sources import Source


def prompt_samples(model: ModelSummary, asked: Generation, seed: int, path: Path) -> Samples:
    prompt, noise = model.inputs
    arrays = {
        prompt.name: np.repeat(asked.prompts, asked.images_per_prompt),
        noise.name: seed + np.arange(asked.images),
    }
    np.savez(path, allow_pickle=False, **arrays)
    described = tuple(each.model_copy(update={"shape": (asked.images,)}) for each in model.inputs)
    summary = DataSummary(samples=asked.images, arrays=described, size_bytes=path.stat().st_size)
    task = TaskSpec(tuple(OutputSpec(each.name, "values") for each in model.outputs))
    return Samples.all_of(Source(path, model, DatasetPlan(summary, task_spec=task)))
