"""Small models and data sets."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from quantbench_workers.runtimes.onnxruntime.session import Session

QUICK_TIMING = {"seconds": 0.1, "loads": 1}


class Net:
    """Builds a graph one operator at a time. An array given as an input becomes a weight."""

    def __init__(self, seed=0, opset=17, prefix=""):
        self.rng = np.random.default_rng(seed)
        self.opset, self.prefix = opset, prefix
        self.nodes, self.weights, self.inputs = [], [], []

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def input(self, name, *shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weight(self, values):
        array = np.asarray(values)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        self.weights.append(numpy_helper.from_array(array, f"{self.prefix}w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op_type, *inputs, name=None, **attributes):
        name = name or f"{self.prefix}{op_type.lower()}{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self.weight(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(self, x, inputs, outputs, size=3, group=1, **attributes):
        fan_in = inputs // group * size * size
        weight = self.random(outputs, inputs // group, size, size, scale=(2 / fan_in) ** 0.5)
        bias = self.random(outputs, scale=0.1)
        return self.op("Conv", x, weight, bias, group=group, pads=[size // 2] * 4, **attributes)

    def gemm(self, x, inputs, outputs, **attributes):
        weight = self.random(outputs, inputs, scale=inputs**-0.5)
        return self.op("Gemm", x, weight, self.random(outputs, scale=0.1), transB=1, **attributes)

    def linear(self, x, inputs, outputs, name=None):
        product = self.op("MatMul", x, self.random(inputs, outputs, scale=inputs**-0.5), name=name)
        return self.op("Add", product, self.random(outputs, scale=0.1))

    def relu(self, x):
        return self.op("Relu", x)

    def graph(self, *outputs):
        untyped = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(
            self.nodes, f"{self.prefix}net", self.inputs, untyped, self.weights
        )

    def model(self, *outputs, functions=()):
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        model = helper.make_model(
            self.graph(*outputs), opset_imports=opsets, ir_version=8, functions=functions
        )
        return onnx.shape_inference.infer_shapes(model)


def run_model(model, feeds):
    """Give the outputs, in order, of a model or of the file at a path."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return list(Session(source, 1, {}).run(feeds).values())


def classifier(batch="batch", seed=0):
    """A residual network from 'image' [batch, 3, 8, 8] to the scores of 10 classes."""
    net = Net(seed)
    stem = net.relu(net.conv(net.input("image", batch, 3, 8, 8), 3, 16, name="stem"))
    stem = net.op("MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2])
    block = net.conv(net.relu(net.conv(stem, 16, 16, name="inner")), 16, 16, name="outer")
    features = net.op("AveragePool", net.relu(net.op("Add", block, stem)), kernel_shape=[3, 3])
    return net.model(net.gemm(net.op("Flatten", features), 64, 10, name="head"))


def images(count, seed=1):
    """Smooth pictures, whose pixels are correlated as real ones are."""
    rng = np.random.default_rng(seed)
    coarse = rng.standard_normal((count, 3, 2, 2)).repeat(4, axis=2).repeat(4, axis=3)
    return (coarse + 0.2 * rng.standard_normal(coarse.shape)).astype(np.float32)


def write_workload(folder, batch="batch"):
    """Write model.onnx, evaluation.npz and calibration.npz. The labels are fp32's own answers."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(classifier(batch), folder / "model.onnx")
    for name, count, seed in (("evaluation", 120, 1), ("calibration", 64, 2)):
        pictures = images(count, seed)
        labels = run_model(classifier(), {"image": pictures})[0].argmax(axis=1)
        np.savez(folder / f"{name}.npz", image=pictures, labels=labels)
    return folder
