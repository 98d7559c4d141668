"""Fix a model's shapes and fold what follows from them, which TVM's importer cannot do."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir
import onnxruntime

from quantbench.errors import Unsupported
from quantbench_workers.graph.editing import name_of
from quantbench_workers.graph.io import load_model
from quantbench_workers.graph.passes.prepare import flatten_and_name
from quantbench_workers.runtimes.base import Shape
from quantbench_workers.runtimes.onnxruntime.session import CPU, gist

# These would rename layers, or change what is quantized.
_UNWANTED = [
    "MatMulAddFusion",
    "QDQPropagationTransformer",
    "WeightBiasQuantization",
    "EnsureUniqueDQForNodeUnit",
    "TransposeOptimizer",
]


def simplified(path: Path, shapes: Mapping[str, Shape]) -> ir.Model:
    model = load_model(path)
    flatten_and_name(model)
    for value in model.graph.inputs:
        value.shape = ir.Shape(shapes[name_of(value)])
    for value in (each for node in model.graph for each in node.outputs):
        value.shape = None  # which may have been declared for another batch size
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/folded.onnx"
        try:
            whole = ir.to_proto(ir.external_data.load_to_model(model)).SerializeToString()
            onnxruntime.InferenceSession(whole, options, [CPU], disabled_optimizers=_UNWANTED)
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise Unsupported(f"It cannot be simplified for TVM: {gist(error)}") from error
        return load_model(Path(options.optimized_model_filepath))
