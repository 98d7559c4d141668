"""Choose a variant by a metric of your own, and save it.

quantbench example demo
python examples/own_metric.py demo/model.onnx demo/samples.npz
"""

import shutil
import sys

import numpy as np

import quantbench

model, samples = sys.argv[1:]
data = dict(np.load(samples))  # an array for each of the model's inputs, and "labels"


def recall_of_threes(prediction, label):
    """For one sample: how many threes were found, and how many there are."""
    is_three = label == 3
    return (is_three & (prediction == 3)).sum(), is_three.sum()


result = quantbench.run(
    model,
    data,
    variants=["int8", "int8-dynamic"],
    metric=recall_of_threes,
    spec={"max_drop": 2.0, "sweep": {"batch_sizes": [1]}, "timing": {"seconds": 1, "loads": 1}},
    out="results",
)
print(result)
print("Saved", shutil.copy(result.path(), "recommended.onnx"))
