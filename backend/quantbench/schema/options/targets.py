"""The runtimes, their options as a spec sweeps them, and the targets that those add up to."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue

from quantbench.record import ConfigModel, Distinct, Record

RuntimeName = Literal[
    "onnxruntime-cpu",
    "onnxruntime-cuda",
    "onnxruntime-tensorrt",
    "onnxruntime-migraphx",
    "tensorrt",
    "openvino-cpu",
    "torch-cpu",
    "torch-cuda",
    "torch-hpu",
    "tvm-cpu",
    "tvm-cuda",
    "llama-cpp",
]
RUNTIME_NAMES: tuple[str, ...] = get_args(RuntimeName)
WITH_SPARSE_KERNELS = ("tensorrt", "onnxruntime-tensorrt", "torch-cuda")

WITH_DECODERS = ("onnxruntime-cpu", "onnxruntime-cuda", "openvino-cpu", "torch-cpu", "torch-cuda")
FOR_GGUF = "llama-cpp"  # it runs nothing else

DeviceKind = Literal["cpu", "cuda", "rocm", "hpu"]
_ACCELERATORS: dict[str, tuple[DeviceKind, ...]] = {
    **dict.fromkeys(["onnxruntime-cuda", "onnxruntime-tensorrt", "tensorrt"], ("cuda",)),
    "onnxruntime-migraphx": ("rocm",),
    "torch-cuda": ("cuda", "rocm"),  # torch's ROCm builds call their devices cuda
    "torch-hpu": ("hpu",),
    "tvm-cuda": ("cuda",),
}

Switch = Distinct[bool]
Sparsity = Distinct[Literal["disable", "enable", "force"]]
BuilderEffort = Distinct[Annotated[int, Field(ge=0, le=5)]]
OperatorName = Annotated[str, Field(pattern=r"^[\w.:]+$", max_length=100)]


def device_kinds(runtime: str) -> tuple[DeviceKind, ...]:
    return _ACCELERATORS.get(runtime, ("cpu",))


def is_for_gpus(runtime: str) -> bool:
    return not {"cuda", "rocm"}.isdisjoint(device_kinds(runtime))


def is_torch(runtime: str) -> bool:
    return runtime.startswith("torch-")


def is_tunable(runtime: str) -> bool:
    return runtime.startswith("tvm-")


class OnnxRuntimeCpuOptions(ConfigModel):
    optimization: Distinct[Literal["all", "extended", "basic", "none"]] = ("all",)


class ProviderOptions(ConfigModel):
    strict: Switch = (False,)  # whether to refuse a model of which any node would run on the CPU


class NvidiaOptions(ConfigModel):
    cuda_graph: Switch = (False,)
    tf32: Switch = (False,)  # NVIDIA's default is on, which would make fp32 no true baseline


class CudaProviderOptions(ProviderOptions, NvidiaOptions):
    nhwc: Switch = (False,)


class MigraphxOptions(ProviderOptions):
    exhaustive_tune: Switch = (False,)


class TensorRtOptions(NvidiaOptions):
    sparsity: Sparsity = ("enable",)
    optimization_level: BuilderEffort = (3,)


class TensorRtProviderOptions(ProviderOptions, TensorRtOptions):
    pass


class TorchOptions(ConfigModel):
    # On: the model itself, with fp16 and bf16 by autocast. Off: each variant's own weights.
    autocast: Switch | None = None  # None: whichever suits the run
    devices: Distinct[Annotated[int, Field(ge=1, le=64)]] = (1,)  # that share a training step


class TorchCpuOptions(TorchOptions):
    mode: Distinct[Literal["eager", "compile"]] = ("eager",)


class TorchCudaOptions(TorchCpuOptions, NvidiaOptions):
    sparsity: Sparsity = ("enable",)


class OperatorLists(ConfigModel):
    """What autocast runs in each format. A list replaces Gaudi's own; an empty one leaves it."""

    bf16: tuple[OperatorName, ...] = ()
    fp32: tuple[OperatorName, ...] = ()

    @property
    def contradiction(self) -> str | None:
        """Gaudi looks in the bf16 list first. Stored specs may have either, so both validate."""
        if self.fp32 and not self.bf16:
            return (
                "An fp32 list of operators needs a bf16 list beside it. Gaudi's own would "
                "overrule it for softmax, layer_norm and others."
            )
        if both := [name for name in self.fp32 if name in self.bf16]:
            return f"Both lists of operators have {', '.join(both)}, which Gaudi would run in bf16."
        return None


def _as_list(written: Any) -> Any:
    return [written] if isinstance(written, dict) else written


class TorchHpuOptions(TorchOptions):
    mode: Distinct[Literal["lazy", "eager", "compile"]] = ("lazy",)
    graphs: Switch = (False,)
    operators: Annotated[Distinct[OperatorLists], BeforeValidator(_as_list)] = (OperatorLists(),)
    fused_adam: Switch = (False,)
    fused_clip_norm: Switch = (False,)


class TvmOptions(ConfigModel):
    # Lowered: integer kernels, with channels last. Naive: the model as TVM itself imports it.
    graph: Distinct[Literal["lowered", "naive"]] = ("lowered",)
    tuned: Switch | None = None  # whether to use tuning records. None: both, if the spec tunes


class PlannedTarget(Record):
    """A runtime with one value for each of its options. A worker adds the device."""

    runtime: str
    options: dict[str, JsonValue] = {}
    swept: dict[str, str] = {}  # in words, the options that tell it from its runtime's others

    @property
    def label(self) -> str:
        return label_of(self.runtime, self.swept)

    @property
    def devices(self) -> int:
        count = self.options.get("devices", 1)
        assert isinstance(count, int)
        return count

    @property
    def is_tuned(self) -> bool:
        return bool(self.options.get("tuned"))

    @property
    def contradiction(self) -> str | None:
        """Why its options cannot hold together. Others of the same sweep still may."""
        if self.options.get("graphs") and self.options["mode"] != "lazy":
            return "HPU graphs need lazy mode."
        return OperatorLists.model_validate(self.options.get("operators", {})).contradiction

    @property
    def need(self) -> str:
        """What a worker must offer. On a CPU, processes stand in for devices."""
        return need_of(self.runtime, 1 if self.runtime not in _ACCELERATORS else self.devices)


def label_of(runtime: str, swept: dict[str, str]) -> str:
    words = ", ".join(f"{name}: {value}" for name, value in swept.items())
    return f"{runtime} ({words})" if words else runtime


def need_of_machine(runtime: str, machine: str) -> str:
    return f"{runtime} on {machine}"


def need_of(runtime: str, devices: int) -> str:
    return runtime if devices == 1 else f"{runtime} on {devices} devices"


class RuntimeOptions(ConfigModel):
    """By runtime. Each option takes one value, or a list of values to compare."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    onnxruntime_cpu: OnnxRuntimeCpuOptions | None = None
    onnxruntime_cuda: CudaProviderOptions | None = None
    onnxruntime_tensorrt: TensorRtProviderOptions | None = None
    onnxruntime_migraphx: MigraphxOptions | None = None
    tensorrt: TensorRtOptions | None = None
    torch_cpu: TorchCpuOptions | None = None
    torch_cuda: TorchCudaOptions | None = None
    torch_hpu: TorchHpuOptions | None = None
    tvm_cpu: TvmOptions | None = None
    tvm_cuda: TvmOptions | None = None

    def comparing_tuned(self, runtimes: Iterable[str]) -> Self:
        """With untuned beside tuned, on each of these that does not say which it wants."""
        fields = (each.replace("-", "_") for each in runtimes if is_tunable(each))
        given = {name: getattr(self, name) or TvmOptions() for name in fields}
        return self.model_copy(
            update={
                name: each.model_copy(update={"tuned": each.tuned or (False, True)})
                for name, each in given.items()
            }
        )

    def of(self, runtime: str) -> dict[str, list[JsonValue]]:
        """Each option's values, with the defaults filled in."""
        if not (field := type(self).model_fields.get(name := runtime.replace("-", "_"))):
            return {}
        options: ConfigModel = getattr(self, name) or get_args(field.annotation)[0]()
        return options.model_dump(mode="json", exclude_none=True)

    def count(self, runtime: str) -> int:
        return math.prod(map(len, self._choices(runtime).values()))

    def targets(self, runtime: str) -> Iterator[PlannedTarget]:
        choices = self._choices(runtime)
        for values in product(*choices.values()):
            options = dict(zip(choices, values, strict=True))
            swept = {
                name: _in_words(options[name], all_values)
                for name, all_values in choices.items()
                if len(all_values) > 1
            }
            yield PlannedTarget(runtime=runtime, options=options, swept=swept)

    def _choices(self, runtime: str) -> dict[str, list[JsonValue]]:
        choices = self.of(runtime)
        if "sparsity" in choices:  # `force` adds variants to the spec, and is otherwise `enable`
            allowed = ("enable" if each == "force" else str(each) for each in choices["sparsity"])
            choices["sparsity"] = [*dict.fromkeys(allowed)]
        return choices


def _in_words(value: JsonValue, among: list[JsonValue]) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"set {among.index(value) + 1}" if isinstance(value, dict) else str(value)
