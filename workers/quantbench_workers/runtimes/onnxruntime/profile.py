"""Read onnxruntime's profile, for any of its providers."""

import json
import re
import tempfile
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from quantbench.schema.kernels import Executed, Role
from quantbench_workers.arrays import Tensors
from quantbench_workers.graph.editing import input_of
from quantbench_workers.graph.io import load_model
from quantbench_workers.runtimes.base import call_for_a_profile, seconds_for_a_call
from quantbench_workers.runtimes.onnxruntime.decoder import BoundDecoder
from quantbench_workers.runtimes.onnxruntime.session import CPU, OPTIMIZED, Session, short_name

_PRODUCT = re.compile("Conv|Gemm|MatMul|Attention|LSTM|GRU|RNN|Einsum")
_CONVERSION = re.compile("(Dynamic|De)?[qQ]uantizeLinear$|Cast$|Reorder|Memcpy")
_INTEGER = re.compile("QLinear|QGemm|QAttention|DynamicQuantize(MatMul|LSTM)|.*Integer")
_DECORATION = re.compile(r"^fused |_token_\d+|_nchwc|/\w+Fusion\b.*")
# It runs these as depthwise 1×1 convolutions, and marks their names.
_DISGUISES = {"_bn_nchwc": "BatchNormalization", "_mul_nchwc": "Mul"}
_TYPES = {
    "float": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "double": "fp64",
    "uint8": "int8",
    "Float8E4M3FN": "fp8",
    "Float8E5M2": "fp8",
}
_CONTAINERS = ("If", "Loop", "Scan")  # their time is that of the nodes within
_COMPUTES_IN_INT8 = 4  # MatMulNBits' accuracy_level, which only the CPU's kernels heed


def profile_session(
    load: Callable[[Path], Session | BoundDecoder], feeds: Tensors
) -> list[Executed]:
    """`load` opens a session that profiles into the given folder."""
    with tempfile.TemporaryDirectory() as folder:
        session = load(Path(folder))
        if isinstance(session, BoundDecoder):
            call = session.stage([feeds]).seconds
        else:
            call = partial(seconds_for_a_call, session, feeds)
        call()
        call_for_a_profile(call)
        events = json.loads(session.end_profile().read_bytes())
        optimized = Path(folder, OPTIMIZED)  # which a provider that compiles cannot write
        graph = load_model(optimized).graph.all_nodes() if optimized.exists() else ()
        nodes = {node.name: node for node in graph}
    starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
    kernels: dict[str, tuple[dict[str, Any], list[float]]] = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            name = event["name"].removesuffix("_kernel_time")
            _, by_call = kernels.setdefault(name, (event["args"], [0.0] * len(starts)))
            by_call[bisect_right(starts, event["ts"]) - 1] += event["dur"] / 1e3
    # The lower quartile of the warm calls, since a disturbance only ever adds time.
    return [
        _executed(name, facts, nodes.get(name), float(np.percentile(by_call[1:], 25)))
        for name, (facts, by_call) in kernels.items()
        if facts["op_name"] not in _CONTAINERS
    ]


def _executed(name: str, facts: dict[str, Any], node: ir.Node | None, ms: float) -> Executed:
    operator, weight = facts["op_name"], input_of(node, 1) if node else None
    for mark, real in _DISGUISES.items():
        if mark in name and weight and weight.shape and weight.shape[1:] == (1, 1, 1):
            operator, name = real, name.replace(mark, "")
    role: Role = "other"
    if operator == "GroupQueryAttention":  # it has no weights, and no layer before it is its own
        role = "other"
    elif _CONVERSION.match(operator):
        role = "conversion"
    elif _PRODUCT.search(operator):
        role = "product"
    first_type = next((kind for each in facts.get("input_type_shape", []) for kind in each), "")
    level = node.attributes.get_int("accuracy_level") if node else None
    integer = _INTEGER.match(operator) or (level == _COMPUTES_IN_INT8 and facts["provider"] == CPU)
    outputs = [value.name or "" for value in node.outputs] if node else []
    return Executed(
        operator=operator,
        names=(name, _DECORATION.sub("", name), *outputs),
        role=role,
        precision="int8" if integer else _TYPES.get(first_type, first_type),
        device=short_name(facts["provider"]),
        ms=ms,
        packed=operator == "MatMulNBits" or None,
    )
