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
classes, counts = np.unique(data["labels"], return_counts=True)
rarest = classes[counts.argmin()]


def rare_recall(prediction, label):
    """For one sample: how many of the rarest class were found, and how many there are."""
    is_rare = label == rarest
    return (is_rare & (prediction == label)).sum(), is_rare.sum()


result = quantbench.run(
    model,
    data,
    variants=["int8", "int8-dynamic"],
    metric=rare_recall,
    spec={"max_drop": 2.0, "sweep": {"batch_sizes": [1]}, "timing": {"seconds": 1, "loads": 1}},
    out="results",
)
print(result)
print("Saved", shutil.copy(result.path(), "recommended.onnx"))
