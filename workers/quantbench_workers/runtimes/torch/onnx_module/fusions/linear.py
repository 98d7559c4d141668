"""Give each linear layer the best kernel that the device has for its weight."""

from collections.abc import Callable
from functools import partial

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.graph.editing import name_of
from quantbench_workers.runtimes.torch.devices import Device
from quantbench_workers.runtimes.torch.onnx_module.calls import Fusion
from quantbench_workers.runtimes.torch.onnx_module.fusions.kernels import (
    Fp8Product,
    IntegerProduct,
    PackedProduct,
    SparseProduct,
)
from quantbench_workers.runtimes.torch.onnx_module.fusions.linear_layers import (
    Dynamic,
    LinearLayer,
    Static,
)

OnRows = Callable[..., Tensor]  # from a matrix with a row for each token or pixel, to another


class LinearKernels:
    """`searches` for the fastest sparse kernels, which pays only if the shapes stay the same."""

    def __init__(self, device: Device, *, searches: bool) -> None:
        self._device, self._searches = device, searches
        self._products: dict[tuple[ir.Value, str, int | None], OnRows] = {}
        self.sparse: list[str] = []  # the layers that got a 2:4 kernel

    def fusion_for(self, layer: LinearLayer) -> Fusion | None:
        """None leaves the layer to run node by node, in float."""
        if (product := self._product(layer)) is None:
            return None
        if isinstance(product, SparseProduct):
            self.sparse.append(name_of(layer.node))
        inputs, quantization = [layer.input], layer.quantization
        bias = None if layer.bias is None else layer.bias.to(self._device.type)
        if quantization is None:
            function: OnRows = partial(product, bias=bias)
        elif isinstance(product, Fp8Product) and isinstance(quantization, Static):
            function = self._in_fp8(product, quantization, bias)
        else:
            function = self._in_integers(product, layer)
            inputs += quantization if isinstance(quantization, Dynamic) else []
        if not layer.is_convolution:
            return Fusion(layer.node, inputs, partial(_on_last_axis, function))
        steps = [slice(None, None, each) for each in layer.node.attributes.get_ints("strides", ())]
        return Fusion(layer.node, inputs, partial(_on_channels, function, steps))

    def _product(self, layer: LinearLayer) -> OnRows | None:
        """Layers that share a weight share it on the device too."""
        key = layer.weight, layer.node.op_type, layer.node.attributes.get_int("transB")
        if key not in self._products and (product := self._new_product(layer)):
            self._products[key] = product
        return self._products.get(key)

    def _new_product(self, layer: LinearLayer) -> OnRows | None:
        device = self._device
        if device.has_sparse_kernels() and SparseProduct.takes(weight := layer.rows()):
            return SparseProduct(weight, device, searches=self._searches)
        if layer.quantization is None:
            if layer.bias is None or layer.is_convolution or not layer.bias.is_floating_point():
                return None
            return partial(functional.linear, weight=layer.rows().contiguous().to(device.type))
        if (weight := layer.rows()).dtype == torch.int8:
            if device.has_packed_kernels() and PackedProduct.takes(weight):
                return PackedProduct(weight)
            return IntegerProduct(weight, device) if device.has_integer_kernels() else None
        return Fp8Product(weight, device) if device.has_fp8_kernels() else None

    def _in_integers(self, product: OnRows, layer: LinearLayer) -> OnRows:
        """The input's zero point adds a multiple of each row's sum, which the bias takes back."""
        totals = layer.rows().sum(1, dtype=torch.int32).float().to(self._device.type)
        bias = torch.zeros_like(totals) if layer.bias is None else layer.bias.to(totals)

        def shift(scales: Tensor, zero: Tensor) -> Tensor:
            return torch.addcmul(bias, totals * scales, _signed(zero), value=-1)

        def dynamic(codes: Tensor, scales: Tensor, zero: Tensor) -> Tensor:
            scales = scales.flatten()
            return _rescaled(product(_signed(codes)), scales, shift(scales, zero), torch.float32)

        if not isinstance(static := layer.quantization, Static):
            return dynamic
        scales = static.scales.to(self._device.type)
        shifts = shift(scales, static.zero.to(self._device.type))
        return lambda codes: _rescaled(product(_signed(codes)), scales, shifts, static.dtype)

    def _in_fp8(self, product: Fp8Product, static: Static, bias: Tensor | None) -> OnRows:
        """The kernel applies the largest scale, and a second pass any that differ from it."""
        largest, dtype = static.scales.max().to(self._device.type), static.dtype
        if len(static.scales) == 1:
            return lambda codes: product(codes, largest, bias, dtype)
        rest = (static.scales / static.scales.max()).to(self._device.type)
        shifts = torch.zeros_like(rest) if bias is None else bias.float()
        return lambda codes: _rescaled(product(codes, largest, None, dtype), rest, shifts, dtype)


def _signed(codes: Tensor) -> Tensor:
    """uint8 less 128, since only the newest torch multiplies uint8, and only on a CPU."""
    return codes if codes.dtype == torch.int8 else (codes ^ 128).view(torch.int8)


def _rescaled(sums: Tensor, scales: Tensor, shifts: Tensor, dtype: torch.dtype) -> Tensor:
    """It computes in float32. A GPU converts as it reads and writes, all in one pass."""
    if sums.is_cpu:  # which would make a float32 copy and a result, where one buffer does
        wide = sums.float()
        return torch.addcmul(shifts, wide, scales, out=wide).to(dtype)
    return torch.addcmul(shifts, sums, scales, out=sums.new_empty(sums.shape, dtype=dtype))


def _on_last_axis(function: OnRows, x: Tensor, *others: Tensor) -> Tensor:
    rows = function(x.reshape(-1, x.shape[-1]), *others)
    return rows.reshape(*x.shape[:-1], rows.shape[1])


def _on_channels(function: OnRows, steps: list[slice], x: Tensor, *others: Tensor) -> Tensor:
    """The result has its channels last in memory, so the next such layer moves nothing."""
    return _on_last_axis(
        function, x[(slice(None), slice(None), *steps)].movedim(1, -1), *others
    ).movedim(-1, 1)
