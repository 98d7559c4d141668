"""What TensorRT says of an engine: its inspector's JSON, and its build's lines on sparsity.

The native runtime and the import of trtexec's files both read these.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import JsonValue

from quantbench.schema.kernels import Executed, Role
from quantbench.schema.result import SparseUse

_ELIGIBLE = re.compile(r"\(Sparsity\) (?:Found \d+ layer|Layers eligible)[^:\n]*:(.*)")
_CHOSEN = re.compile(r"\(Sparsity\) (?:Chose \d+ layer|TRT inference plan picked)[^:\n]*:(.*)")
_SOURCE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\[]|$)")
_PRODUCT = re.compile("conv|correlation|gemm|matrixmultiply|matmul|fullyconnected|mha", re.I)
_CONVERSION = re.compile("reformat|quantize|^cast$", re.IGNORECASE)
_SPARSE_TACTIC = re.compile("sparse|spmma", re.IGNORECASE)
_PRODUCT_NAME = re.compile(r"(?<!\.)(conv|gemm|matmul|linear)(?!.*\.(weight|bias))", re.IGNORECASE)
_PRECISIONS = {  # version 8 describes a tensor's type in prose
    "int8": "int8",
    "bf16|bfloat": "bf16",
    "fp16|half": "fp16",
    "fp8|float8|e4m3": "fp8",
    "fp32|float": "fp32",
}

Layer = Mapping[str, Any]


class SparsityLog(NamedTuple):
    """Names of TensorRT's layers, with ' + ' between the nodes that it fused."""

    eligible: tuple[str, ...]
    chosen: tuple[str, ...]

    @property
    def observed(self) -> dict[str, JsonValue]:
        return {"sparse_eligible": [*self.eligible], "sparse_chosen": [*self.chosen]}

    def use_of(self, nodes: Iterable[str]) -> SparseUse:
        own = set(nodes)
        if any(own.intersection(_parts(each)) for each in self.chosen):
            return "chosen"
        return (
            "eligible" if any(own.intersection(_parts(x)) for x in self.eligible) else "ineligible"
        )


def sparsity_in(log: str) -> SparsityLog | None:
    """One build prints several pairs of lines. With none, nothing is known."""
    eligible, chosen = (
        [name.strip() for line in pattern.findall(log) for name in line.split(", ")]
        for pattern in (_ELIGIBLE, _CHOSEN)
    )
    if not eligible and not chosen:
        return None
    return SparsityLog(*(tuple(dict.fromkeys(filter(None, x))) for x in (eligible, chosen)))


def layers_in(report: Mapping[str, Any]) -> dict[str, Layer]:
    """By name. Without detailed verbosity, an engine tells only those."""
    layers = ({"Name": each} if isinstance(each, str) else each for each in report["Layers"])
    return {layer["Name"]: layer for layer in layers}


def input_shapes_in(report: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Of the inputs whose shape is fixed."""
    tensors = [each for each in report.get("I/O Tensors", []) if each["IOMode"] == "Input"]
    read = (each for layer in layers_in(report).values() for each in layer.get("Inputs", []))
    tensors += [each for each in read if each.get("Name") in report.get("Bindings", [])]
    shapes = {each["Name"]: tuple(map(int, each["Dimensions"])) for each in tensors}
    return {name: shape for name, shape in shapes.items() if min(shape, default=0) > 0}


def precision_of(layer: Layer) -> str:
    """That of its first input, which is what it multiplies."""
    tensors = layer.get("Inputs") or [{}]
    words = tensors[0].get("Format/Datatype") or tensors[0].get("Datatype", "")
    known = (name for pattern, name in _PRECISIONS.items() if re.search(pattern, words, re.I))
    return next(known, words.lower() or "unknown")


def role_of(layer: Layer) -> Role:
    kind = layer.get("LayerType")
    if kind is None:  # only the name is known
        if re.match(r"Reformatting|\S*QuantizeLinear\S*$", layer["Name"]):
            return "conversion"
        return "product" if any(map(_PRODUCT_NAME.search, _parts(layer["Name"]))) else "other"
    if _PRODUCT.search(kind) or re.search("gemm|mha|fprop", layer.get("TacticName", "")):
        return "product"
    return "conversion" if _CONVERSION.search(kind) else "other"


def kernels_of(
    times_ms: Mapping[str, float], layers: Mapping[str, Layer], sparsity: SparsityLog | None
) -> list[Executed]:
    """Join a profile, which is in running order, with what else is known of its layers."""
    return [
        _kernel(layers.get(name, {"Name": name}), ms, sparsity) for name, ms in times_ms.items()
    ]


def _kernel(layer: Layer, ms: float, sparsity: SparsityLog | None) -> Executed:
    role = role_of(layer)
    nodes = _SOURCE.findall(layer.get("Metadata", "")) or _parts(layer["Name"])
    if role == "product":  # a fused name may start with the weight, or with its quantizer
        nodes.sort(key=lambda name: "uantize" in name or not _PRODUCT_NAME.search(name))
    use = sparsity.use_of([*nodes, layer["Name"]]) if sparsity and role == "product" else None
    # HasSparseWeights says that a layer is eligible. Only the tactic says that it was chosen.
    if _SPARSE_TACTIC.search(layer.get("TacticName", "")):
        use = "chosen"
    elif use is None and layer.get("HasSparseWeights"):
        use = "eligible"
    operator = layer.get("LayerType", layer["Name"])
    return Executed(operator, tuple(nodes), role, precision_of(layer), "cuda", ms, use)


def _parts(fused: str) -> list[str]:
    return re.split(r" \+ | \|\| ", fused)
