"""From a model's file to its fused kernels, and the layer that each call of one stands for."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import GenericConst

from quantbench.errors import QuantbenchError, Unsupported
from quantbench.schema.kernels import Role
from quantbench_workers.graph.editing import name_of
from quantbench_workers.runtimes.base import Shape
from quantbench_workers.runtimes.tvm.integer_products import lower_to_integers
from quantbench_workers.runtimes.tvm.relax.importer import PRODUCTS, to_relax
from quantbench_workers.runtimes.tvm.relax.integers.kernels import Window, integer_product
from quantbench_workers.runtimes.tvm.relax.library import Call
from quantbench_workers.runtimes.tvm.relax.machine import Machine
from quantbench_workers.runtimes.tvm.relax.simplify import simplified
from quantbench_workers.runtimes.tvm.relax.transposes import fold_transposes

_CHANNELS_LAST = {
    "relax.nn.conv2d": ["NHWC", "HWIO"],
    "relax.nn.conv2d_transpose": ["NCHW", "IOHW"],  # the only layout that TVM has its kernel in
}
_IS_PRODUCT = re.compile(r"conv\dd|matmul|integer_product")
_IS_CONVERSION = re.compile(r"quantize|round|cast")
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "float64": "fp64", "bfloat16": "bf16"}


@dataclass(frozen=True)
class Fused:
    module: Any
    inputs: list[str]
    outputs: list[str]
    calls: list[Call]  # in running order
    is_quantized: bool

    def kernel(self, name: str) -> Any:
        """As a module of its own, which is the same for the same layer of any model."""
        return _alone(self.module[name])


def fuse(path: Path, shapes: Mapping[str, Shape], machine: Machine, *, lowered: bool) -> Fused:
    model = simplified(path, shapes)
    is_quantized = any(re.search("Quantize|Integer", node.op_type) for node in model.graph)
    if lowered:
        lower_to_integers(model)
    passes = relax.transform
    with refusing("import"), machine.target:
        activations = "int8" if machine.is_gpu else "uint8"
        module = to_relax(model, activations if lowered else None)
        module = _apply(module, passes.DecomposeOpsForInference())
        if lowered:
            with suppress(Exception):  # some operators defeat it. The kernels are then slower
                module = fold_transposes(_apply(module, passes.ConvertLayout(_CHANNELS_LAST)))
        module = _apply(
            module,
            passes.FoldConstant(),
            relax.backend.DispatchSortScan(),
            passes.LegalizeOps(_integer_rules(machine)),
            passes.AnnotateTIROpPattern(),
            passes.FoldConstant(),
        )
        layers = _layers_by_weights(
            module, [name_of(x) for x in model.graph if x.op_type in PRODUCTS]
        )
        module = _apply(module, passes.FuseOps(), passes.FuseTIR(), passes.RewriteDataflowReshape())
        calls = [_described(module, name, given, layers) for name, given in _calls(module)]
    inputs, outputs = ([*map(name_of, each)] for each in (model.graph.inputs, model.graph.outputs))
    return Fused(module, inputs, outputs, calls, is_quantized)


@contextmanager
def refusing(verb: str) -> Iterator[None]:
    try:
        yield
    except (QuantbenchError, MemoryError, OSError):
        raise
    except Exception as error:  # TVM raises errors of every built-in type
        raise Unsupported(f"TVM cannot {verb} it: {gist(error)}") from error


def gist(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return f"{lines[-1 if lines[0].startswith('Traceback') else 0]:.400}".rstrip(". ") + "."


def _apply(module: Any, *passes: Any) -> Any:
    return tvm.transform.Sequential(list(passes))(module)


def _integer_rules(machine: Machine) -> dict[str, Any]:
    def legalize(builder: Any, call: Any) -> Any:
        (data, weights), attrs, window = call.args, call.attrs, Window()
        is_ours = _type_of(weights) == "int8" and isinstance(weights, GenericConst)
        if call.op.name == "relax.matmul":
            is_ours = is_ours and data.ty.ndim > 1
        elif is_ours := is_ours and attrs.groups == 1 and attrs.data_layout == "NHWC":
            strides, dilations, pads = (
                list(map(int, each)) for each in (attrs.strides, attrs.dilation, attrs.padding)
            )
            window = Window(weights.value.shape[:2], strides, dilations, pads[:2], pads[2:])
        if not is_ours:
            return call.op.get_attr("FLegalize")(builder, call)
        return integer_product(builder, data, weights.value.numpy(), window, machine)

    return dict.fromkeys(["relax.nn.conv2d", "relax.matmul"], legalize)


def _calls(module: Any) -> Iterator[tuple[str, list[Any]]]:
    """Each kernel's name, with its arguments."""
    for block in module["main"].body.blocks:
        for call in (binding.value for binding in block.bindings):
            if isinstance(call, relax.Call) and getattr(call.op, "name", "") == "relax.call_tir":
                yield str(call.args[0].name_hint), list(call.args[1].fields)


def _layers_by_weights(module: Any, names: list[str]) -> dict[Any, deque[tuple[str | None, str]]]:
    """Fusion drops names and changes the order, but hands each product's weights on as they are.

    Gives the name and precision of the layers that have them. Those with none are under None.
    """
    products = [given for name, given in _calls(module) if _IS_PRODUCT.search(name)]
    known = names if len(names) == len(products) else [None] * len(products)  # as with an LSTM
    layers: dict[Any, deque[tuple[str | None, str]]] = defaultdict(deque)
    for name, given in zip(known, products, strict=True):
        weights = next((each for each in given if isinstance(each, GenericConst)), None)
        dtype = _type_of(given[0])
        layers[weights].append((name, "int8" if "int8" in dtype else _PRECISIONS.get(dtype, dtype)))
    return layers


def _described(
    module: Any, name: str, given: list[Any], layers: dict[Any, deque[tuple[str | None, str]]]
) -> Call:
    role: Role = "conversion" if _IS_CONVERSION.search(name) else "other"
    layer, precision = None, _PRECISIONS.get(dtype := _type_of(given[0]) if given else "", dtype)
    keys = [*given, None] if _IS_PRODUCT.search(name) else given  # a long name is cut short
    if own := next(filter(None, map(layers.get, keys)), None):
        role, (layer, precision) = "product", own.popleft()
    task = f"{tvm_ffi.structural_hash(_alone(module[name])):016x}"
    return Call(kernel=name, task=task, layer=layer, role=role, precision=precision)


def _alone(function: Any) -> Any:
    return tvm.IRModule({"main": function.with_attr("global_symbol", "main")})


def _type_of(expression: Any) -> str:
    return str(getattr(getattr(expression.ty, "dtype", None), "dtype", ""))
