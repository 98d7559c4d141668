"""Stands in for TensorRT, and computes with onnxruntime. Its logs and reports are synthetic.

It has only what quantbench uses, and a contract test holds every public name and signature here
to the real bindings. So code that runs against this uses nothing that those lack.
"""

import json
from enum import Enum, IntEnum
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from quantbench_workers.graph.layer_index import LayerIndex, is_layer
from quantbench_workers.runtimes.onnxruntime.session import Session
from tests.workers.runtimes.doubles import fake_cudart as _cudart

__version__ = "10.16.0"

NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")
BuilderFlag = Enum("BuilderFlag", "TF32 SPARSE_WEIGHTS")
ProfilingVerbosity = Enum("ProfilingVerbosity", "LAYER_NAMES_ONLY DETAILED")
LayerInformationFormat = Enum("LayerInformationFormat", "JSON")
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
DataType = Enum("DataType", {"FLOAT": 1, "INT64": 7, "BF16": 16})  # ONNX's numbers

_builds = []
_refusals = set()  # "build", "capture" or "enqueue"
_SMALLEST_CHOSEN = 256 * 256  # weights


class _Strict:
    """Like the bindings' objects, it takes no attribute that its class lacks."""

    def __setattr__(self, name, value):
        assert name.startswith("_") or hasattr(type(self), name), name
        super().__setattr__(name, value)


def init_libnvinfer_plugins(logger, namespace):
    return True


def nptype(trt_type):
    return onnx.helper.tensor_dtype_to_np_dtype(trt_type.value)


class ILogger:
    Severity = Enum("Severity", "INTERNAL_ERROR ERROR VERBOSE")

    def log(self, severity, msg):
        raise NotImplementedError


class IProfiler:
    def report_layer_time(self, layer_name, ms):
        raise NotImplementedError


class ITensor(_Strict):
    name = shape = None
    is_shape_tensor = False


class INetworkDefinition(_Strict):
    num_inputs = 0

    def get_input(self, index):
        value, tensor = self._model.graph.inputs[index], ITensor()
        tensor.name, tensor.shape = (
            value.name,
            [x if isinstance(x, int) else -1 for x in value.shape],
        )
        return tensor


class ParserError:
    def desc(self):
        return "TensorRT only supports symmetric quantization."


class OnnxParser(_Strict):
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network._path, self._network._model = model, ir.load(model, format="protobuf")
        graph = self._network._model.graph
        self._network.num_inputs = len(graph.inputs)
        self.num_errors = sum(x.dtype == ir.DataType.UINT8 for x in graph.initializers.values())
        return not self.num_errors

    def get_error(self, index):
        return ParserError()


class IOptimizationProfile(dict):
    def set_shape(self, input, min, opt, max):
        self[input] = [min, opt, max]


class ITimingCache:
    def serialize(self):
        return self._content + b"."


class IBuilderConfig(_Strict):
    builder_optimization_level = 3
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY

    def __init__(self):
        self._flags, self._profile = {BuilderFlag.TF32}, {}

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def add_optimization_profile(self, profile):
        self._profile = profile

    def create_timing_cache(self, serialized_timing_cache):
        cache = ITimingCache()
        cache._content = serialized_timing_cache
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True

    def get_timing_cache(self):
        return self._timings


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        _builds.append(config)
        if "build" in _refusals:
            self._logger.log(ILogger.Severity.ERROR, "Could not find any implementation for a node")
            return None
        layer_index, layers, eligible, chosen = LayerIndex(network._model), [], [], []
        for node in filter(is_layer, network._model.graph):
            (stored, is_sparse), weight = layer_index.weights_of(node), node.inputs[1]
            is_half = weight.dtype == ir.DataType.FLOAT16
            kind = "Int8" if stored == "integer" else "Half" if is_half else "Float"
            if is_sparse and kind != "Float":
                eligible.append(node.name)
                chosen += [node.name] * (weight.const_value.size >= _SMALLEST_CHOSEN)
            layers.append(
                {
                    "Name": f"{node.name}_myl0",
                    "LayerType": "gemm",
                    "Inputs": [{"Name": "x", "Datatype": kind}],
                    "Metadata": f"[ONNX Layer: {node.name}]",
                }
            )
        if BuilderFlag.SPARSE_WEIGHTS in config._flags:
            for verb, names in (("Found", eligible), ("Chose", chosen)):
                line = f"(Sparsity) {verb} {len(names)} layer(s) …tactics: {', '.join(names)}"
                self._logger.log(ILogger.Severity.VERBOSE, line)
        if config.profiling_verbosity is not ProfilingVerbosity.DETAILED:
            layers = [each["Name"] for each in layers]
        facts = json.dumps({"profile": config._profile, "Layers": layers})
        return facts.encode() + b"\n" + Path(network._path).read_bytes()


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        facts, _, model = serialized_engine.partition(b"\n")
        engine, graph = ICudaEngine(), ir.from_proto(onnx.load_from_string(model)).graph
        engine._facts, engine._logger = json.loads(facts), self._logger
        engine._session, engine._inputs = Session(model, 1, {}), [x.name for x in graph.inputs]
        engine._tensors = {x.name: x for x in (*graph.inputs, *graph.outputs)}
        engine.num_io_tensors = len(engine._tensors)
        return engine


class EngineInspector:
    def get_engine_information(self, format):
        return json.dumps(self._facts)


class ICudaEngine(_Strict):
    num_io_tensors = 0

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return DataType(self._tensors[name].dtype)

    def create_engine_inspector(self):
        inspector = EngineInspector()
        inspector._facts = self._facts
        return inspector

    def create_execution_context(self):
        context = IExecutionContext()
        context._engine, context._shapes, context._addresses = self, {}, {}
        return context


class IExecutionContext(_Strict):
    profiler = None

    def set_input_shape(self, name, shape):
        _cudart._calls.append("shape")
        least, _, most = self._engine._facts["profile"].get(name, [shape] * 3)
        self._shapes[name] = shape
        return all(a <= size <= b for a, size, b in zip(least, shape, most, strict=True))

    def get_tensor_shape(self, name):
        named = {
            axis.value: size
            for each, shape in self._shapes.items()
            for axis, size in zip(self._engine._tensors[each].shape, shape, strict=True)
            if not isinstance(axis, int)
        }
        axes = self._engine._tensors[name].shape
        return [x if isinstance(x, int) else named.get(x.value, -1) for x in axes]

    def set_tensor_address(self, name, memory):
        _cudart._calls.append("address")
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        _cudart._calls.append("enqueue")
        stream, engine = _cudart._held[stream_handle], self._engine
        if ("enqueue" if stream.captured is None else "capture") in _refusals:
            engine._logger.log(ILogger.Severity.ERROR, "Cask convolution execution failed")
            return False
        arrays = {name: self._array(name) for name in engine._tensors}

        def work():
            for name, got in engine._session.run({x: arrays[x] for x in engine._inputs}).items():
                arrays[name][...] = got

        stream.enqueue(work)
        for layer in engine._facts["Layers"] if self.profiler else ():
            self.profiler.report_layer_time(layer["Name"], 0.5)
        return True

    def _array(self, name):
        shape, memory = self.get_tensor_shape(name), _cudart._held[self._addresses[name]]
        dtype = self._engine._tensors[name].dtype.numpy()
        return np.frombuffer(memory, dtype, np.prod(shape)).reshape(shape)
