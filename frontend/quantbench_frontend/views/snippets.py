"""Python that loads a variant with the settings that it was measured with."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from quantbench.bundle.runtimes import (
    file_to_load,
    openvino_properties,
    optimization_level,
    providers,
    session_entries,
)
from quantbench.schema.assets import PAST, Decoder, TensorInfo
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import FOR_GGUF, is_torch
from quantbench.schema.result import Measurement, Result, Target, VariantResult
from quantbench.schema.spec_reader import parse_spec
from quantbench.schema.workloads import workload_named


def snippet(result: Result, variant: VariantResult, timed: Measurement) -> str | None:
    """None where only quantbench can run it that way: untuned on TVM, or as a graph in torch."""
    target = result.target(timed.target)
    if (
        timed.status != "ok"
        or result.imported_from
        or not workload_named(result.workload).runs_graph
    ):
        return None
    if is_torch(target.runtime):
        is_plain = target.options.get("autocast") and target.runtime != "torch-hpu"
        return _text(_torch(result, variant, timed, target)) if is_plain else None
    if not (path := file_to_load(timed)):
        return None
    if timed.phase and not variant.steps and variant.name != BASELINE and timed.runtime != FOR_GGUF:
        return None  # a file made elsewhere has inputs of its own
    file, inputs = PurePosixPath(path).name, _inputs(result, timed)
    match target.runtime.partition("-")[0]:
        case "llama":
            return _text(_llama_cpp(file, timed))
        case "onnxruntime":
            return _text(_onnxruntime(file, timed, target, inputs))
        case "openvino":
            return _text(_openvino(file, timed, target, inputs))
        case "tvm":
            return _text(_tvm(file, timed, target, inputs))
        case "tensorrt":
            return _text(_tensorrt(file, timed, target))
    return None


def export_command(result: Result, variant: VariantResult, timed: Measurement) -> str:
    """For the results folder, in which a report lies."""
    where = ["--runtime", result.target(timed.target).label] * (len(result.targets) > 1)
    flags = "--variant", variant.name, *where, "--out", "bundle"
    return shlex.join(["quantbench", "export", ".", *flags])


def _text(lines: Iterator[str]) -> str:
    return "\n".join(lines) + "\n"


def _inputs(result: Result, timed: Measurement) -> str:
    if decoder := timed.phase and result.model.decoder:
        return "\n".join(_first_step(result.model.inputs, decoder))
    given = (each for each in result.model.inputs if each.name in timed.shapes)
    lines = (f"    {x.name!r}: np.zeros({timed.shapes[x.name]}, {x.dtype!r})," for x in given)
    return "\n".join(["inputs = {  # put your samples here", *lines, "}"])


def _first_step(inputs: Sequence[TensorInfo], decoder: Decoder) -> Iterator[str]:
    names, past = {x.name for x in inputs}, [x for x in inputs if x.name.startswith(PAST)]
    yield "ids = np.zeros((1, 8), 'int64')  # put your prompt's tokens here"
    yield "inputs = {'input_ids': ids, 'attention_mask': np.ones_like(ids)}"
    if "position_ids" in names:
        yield "inputs['position_ids'] = np.arange(ids.shape[1])[None]"
    yield f"empty = np.zeros((1, {decoder.heads}, 0, {decoder.head_size}), {past[0].dtype!r})"
    yield f"for layer in range({len(past) // 2}):  # each step's `present` is the next one's past"
    yield f"    inputs[f'{PAST}.{{layer}}.key'] = inputs[f'{PAST}.{{layer}}.value'] = empty"


def _llama_cpp(file: str, timed: Measurement) -> Iterator[str]:
    yield "from llama_cpp import Llama\n"
    yield f"model = Llama({file!r}, n_threads={timed.threads}, n_threads_batch={timed.threads})"
    yield "print(model('Once upon a time', max_tokens=32)['choices'][0]['text'])"


def _autocast_format(result: Result, variant: VariantResult) -> str | None:
    recipes = parse_spec({"variants": result.spec.get("variants", [])})
    plain = recipes.variant(variant.name).plain_precision
    return {"fp16": "float16", "bf16": "bfloat16"}.get(plain or "")


def _onnxruntime(file: str, timed: Measurement, target: Target, inputs: str) -> Iterator[str]:
    level = optimization_level(target)
    yield "import numpy as np\nimport onnxruntime as ort\n"
    if target.runtime == "onnxruntime-tensorrt" and not target.options.get("tf32"):
        yield "# Start Python with NVIDIA_TF32_OVERRIDE=0."
    yield "options = ort.SessionOptions()"
    yield f"options.intra_op_num_threads = {timed.threads}"
    yield f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}"
    for key, value in session_entries(target).items():
        yield f"options.add_session_config_entry({key!r}, {value!r})"
    yield f"providers = {list(providers(target, timed).items())!r}"
    yield f"session = ort.InferenceSession({file!r}, options, providers=providers)\n"
    yield inputs
    if timed.observed.get("cache") == "in place":
        yield "# It was timed with IO binding, and one full-length buffer as both past and present."
    elif target.runtime != "onnxruntime-cpu":
        graph = " and a CUDA graph" if timed.observed.get("cuda_graph") else ""
        yield f"# It was timed with IO binding{graph}. This call also copies to and from the GPU."
    yield "outputs = session.run(None, inputs)"


def _openvino(file: str, timed: Measurement, target: Target, inputs: str) -> Iterator[str]:
    yield "import numpy as np\nimport openvino as ov\n\nconfig = {"
    yield from (
        f"    {key!r}: {value!r}," for key, value in openvino_properties(target, timed).items()
    )
    yield f"}}\nmodel = ov.Core().compile_model({file!r}, 'CPU', config)\n"
    yield f"{inputs}\noutputs = model(inputs).to_tuple()"
    if timed.observed.get("cache") == "in place":
        yield "# It was timed as a stateful model. This call copies the cache in and out."


def _tvm(file: str, timed: Measurement, target: Target, inputs: str) -> Iterator[str]:
    yield "import os\n"
    yield f"os.environ.update(TVM_NUM_THREADS='{timed.threads}', TVM_BIND_THREADS='0')\n"
    yield "import numpy as np\nimport tvm\nfrom tvm import relax\n"
    yield f"device = tvm.{target.runtime.removeprefix('tvm-')}()"
    yield f"model = relax.VirtualMachine(tvm.runtime.load_module({f'./{file}'!r}), device)\n"
    yield inputs
    yield "outputs = model['main'](*(tvm.runtime.tensor(x, device) for x in inputs.values()))"


def _tensorrt(file: str, timed: Measurement, target: Target) -> Iterator[str]:
    yield "import tensorrt as trt\n\nlogger = trt.Logger()\nbuilder = trt.Builder(logger)"
    yield "strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)"
    yield "network = builder.create_network(strongly_typed)"
    yield "parser = trt.OnnxParser(network, logger)"
    yield f"assert parser.parse_from_file({file!r}), parser.get_error(0).desc()\n"
    yield "config = builder.create_builder_config()"
    yield f"config.builder_optimization_level = {target.options.get('optimization_level')!r}"
    if not target.options.get("tf32"):
        yield "config.clear_flag(trt.BuilderFlag.TF32)"
    if target.options.get("sparsity") == "enable":
        yield "config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)"
    yield "profile = builder.create_optimization_profile()"
    for name, shape in timed.shapes.items():
        yield f"profile.set_shape({name!r}, {shape}, {shape}, {shape})"
    yield "config.add_optimization_profile(profile)"
    yield "plan = builder.build_serialized_network(network, config)"
    yield "engine = trt.Runtime(logger).deserialize_cuda_engine(plan)"


def _torch(
    result: Result, variant: VariantResult, timed: Measurement, target: Target
) -> Iterator[str]:
    device, half = target.runtime.removeprefix("torch-"), _autocast_format(result, variant)
    yield f"import torch\n\ntorch.set_num_threads({timed.threads})"
    if device == "cuda":
        tf32 = bool(target.options.get("tf32"))
        yield f"torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {tf32}"
    yield f"model = model.eval().to({device!r})  # your own module; `inputs` are its arguments"
    if target.options.get("mode") == "compile":
        yield "model = torch.compile(model, dynamic=False)"
    if target.options.get("cuda_graph"):
        yield "# It was timed as a captured CUDA graph."
    yield f"with torch.no_grad(){f', torch.autocast({device!r}, torch.{half})' if half else ''}:"
    yield "    outputs = model(**inputs)"
