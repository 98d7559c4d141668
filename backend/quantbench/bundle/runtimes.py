"""The settings that a variant was measured with, in each runtime's own words."""

import re
from typing import Any

from quantbench.schema.assets import ModelSummary
from quantbench.schema.options.targets import FOR_GGUF, is_torch
from quantbench.schema.result import Measurement, Result, Target

_LEVELS = {"all": "ENABLE_ALL", "extended": "ENABLE_EXTENDED", "basic": "ENABLE_BASIC"}
_CUDA = "onnxruntime-gpu[cuda,cudnn]"
# By runtime: the key of its version in a target's environment, its package, and any others.
_PACKAGES = {
    "onnxruntime-cpu": ("onnxruntime", "onnxruntime"),
    "onnxruntime-cuda": ("onnxruntime", _CUDA),
    "onnxruntime-tensorrt": ("onnxruntime", _CUDA, "tensorrt-cu13>=10.13,<11"),
    "onnxruntime-migraphx": ("onnxruntime", "onnxruntime-migraphx"),
    "openvino-cpu": ("openvino", "openvino"),
    "tvm-cpu": ("tvm", "apache-tvm", "apache-tvm-ffi==0.1.14.post0"),
    "tvm-cuda": ("tvm", "apache-tvm", "apache-tvm-ffi==0.1.14.post0"),
    FOR_GGUF: ("llama-cpp-python", "llama-cpp-python"),
}
_LLAMA_CONTEXT = 4096  # tokens. It sets the whole cache aside as it loads


def file_to_load(timed: Measurement) -> str | None:
    return timed.library if timed.runtime.startswith("tvm-") else timed.file


def why_no_bundle(timed: Measurement) -> str | None:
    """A sentence with its remedy, where a bundle could not run the variant as it was timed."""
    if is_torch(timed.runtime):
        return (
            f"On {timed.runtime}, quantbench runs the model through code of its own, which a "
            "bundle does not have. Measure it on the runtime that you will deploy, such as "
            "onnxruntime-cpu or onnxruntime-cuda."
        )
    if timed.runtime == "tensorrt":
        return (
            "A TensorRT engine suits only the GPU and the version that built it. Measure on "
            "onnxruntime-tensorrt, whose bundle builds its engine where it runs."
        )
    if timed.runtime not in _PACKAGES:
        return f"This release does not know the runtime {timed.runtime}. Upgrade quantbench."
    if not file_to_load(timed):
        return f"{timed.runtime} keeps its compiled library only once it is tuned. Tune it first."
    return None


def requirements_of(target: Target) -> list[str]:
    """The runtime is pinned, since another version may pick other kernels."""
    key, package, *others = _PACKAGES[target.runtime]
    version = re.match(r"\d+(\.\d+)+(\.post\d+)?", str(target.environment.get(key)))
    return [f"{package}=={version[0]}" if version else package, *others]


def runtime_settings(
    result: Result, file: ModelSummary, target: Target, timed: Measurement
) -> dict[str, Any]:
    """Its "module" is one of `quantbench.portable.runtimes`, which gets the rest."""
    family, _, device = target.runtime.partition("-")
    threads = timed.threads or 0
    match family:
        case "openvino":
            return {"module": family, "properties": openvino_properties(target, timed)}
        case "llama":
            context = (result.model.decoder and result.model.decoder.context) or _LLAMA_CONTEXT
            context = min(context, _LLAMA_CONTEXT)
            return {"module": "llama_cpp", "threads": threads, "context": context}
        case "tvm":  # it goes by their order, and a file made elsewhere has its own
            shapes = {each.name: timed.shapes[each.name] for each in file.inputs}
            outputs = [each.name for each in file.outputs]
            own = {"threads": threads, "device": device, "shapes": shapes, "outputs": outputs}
            return {"module": family, **own}
    keeps_fp32 = device == "tensorrt" and not target.options.get("tf32")
    return {
        "module": "onnxruntime",
        "threads": threads,
        "optimization": optimization_level(target),
        "session": session_entries(target),
        "providers": providers(target, timed),
        "environment": {"NVIDIA_TF32_OVERRIDE": "0"} if keeps_fp32 else {},
        "custom_op_libraries": [],
    }


def optimization_level(target: Target) -> str:
    return "ORT_" + _LEVELS.get(str(target.options.get("optimization", "all")), "DISABLE_ALL")


def session_entries(target: Target) -> dict[str, str]:
    prefixes = "session.", "optimization."
    return {key: str(value) for key, value in target.options.items() if key.startswith(prefixes)}


def providers(target: Target, timed: Measurement) -> dict[str, dict[str, str]]:
    def flag(option: str) -> str:
        return str(int(bool(target.options.get(option))))

    cuda = {"CUDAExecutionProvider": {"use_tf32": flag("tf32"), "prefer_nhwc": flag("nhwc")}}
    match target.runtime:
        case "onnxruntime-cuda":
            return cuda
        case "onnxruntime-tensorrt":
            formats = timed.observed.get("formats_allowed")
            own = {f"trt_{x}_enable": "True" for x in formats} if isinstance(formats, list) else {}
            if "trt_fp16_enable" in own:
                own["trt_layer_norm_fp32_fallback"] = "True"
            own["trt_sparsity_enable"] = str(target.options.get("sparsity") == "enable")
            own["trt_builder_optimization_level"] = str(target.options.get("optimization_level"))
            return {"TensorrtExecutionProvider": own, **cuda}
        case "onnxruntime-migraphx":
            options = {"migraphx_exhaustive_tune": flag("exhaustive_tune")}
            return {"MIGraphXExecutionProvider": options}
    return {"CPUExecutionProvider": {}}


def openvino_properties(target: Target, timed: Measurement) -> dict[str, Any]:
    threads = (timed.threads or 1) + timed.concurrency - 1
    sizes = {"INFERENCE_NUM_THREADS": str(threads), "NUM_STREAMS": str(timed.concurrency)}
    return target.options | sizes
