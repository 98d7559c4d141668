"""torch's own int8, FP8 and 2:4 products, which are private operators with strict rules.

Each is made from a weight with a row for each output, which it keeps on the device in the one form
that it needs. It then takes a matrix with a row for each token or pixel. NVIDIA's libraries
multiply 8-bit numbers only where both are laid out so.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.runtimes.torch.devices import Device

_SIDES = 16  # cuBLASLt wants a weight's sides in multiples of this for FP8, and of 8 for int8
_INTEGER_ROWS = 32  # and more than 16 rows of int8
_SPARSE_ROWS = 16
_SPARSE_SIDES = {torch.int8: 32, torch.float16: 16, torch.bfloat16: 16}
_PLAIN_OUTPUT = 1.0, 0, torch.float32, "none", (), ""  # not quantized, and with no activation

_Algorithm = tuple[int, int, int]  # cuSPARSELt's own id, and how it splits the sums


class IntegerProduct:
    """int8 times int8, summed in int32."""

    def __init__(self, weight: Tensor, device: Device) -> None:
        self._rows, self._sides = (1, 1) if device.type == "cpu" else (_INTEGER_ROWS, _SIDES)
        self._outputs = len(weight)
        self._weight = _restrided(_padded(weight, self._sides, self._sides).to(device.type).T)

    def __call__(self, x: Tensor) -> Tensor:
        sums = torch._int_mm(_restrided(_padded(x, self._rows, self._sides)), self._weight)
        return _cut(sums, len(x), self._outputs)


class PackedProduct:
    """The same sums, in float32, by oneDNN on x86. It lays the weight out only once."""

    def __init__(self, weight: Tensor) -> None:
        self._packed = torch.ops.onednn.qlinear_prepack(weight.contiguous(), None)
        self._grid = torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.int64)

    @classmethod
    def takes(cls, weight: Tensor) -> bool:
        """Without VNNI it adds pairs of products in 16 bits, which only 7-bit weights fit."""
        return cls._sums_exactly() or (int(weight.min()) >= -64 and int(weight.max()) <= 64)

    @classmethod
    @cache
    def _sums_exactly(cls) -> bool:
        """Flags would not tell: ONEDNN_MAX_CPU_ISA can keep it from VNNI."""
        largest = torch.full((32, 64), 127, dtype=torch.int8)
        return bool((cls(largest)(largest) == 64 * 127 * 127).all())

    def __call__(self, x: Tensor) -> Tensor:
        unsigned = x.contiguous().view(torch.uint8) ^ 128  # int8 may get a loop, 1000 times slower
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, self._packed, *self._grid, None, *_PLAIN_OUTPUT
        )
        return sums


class Fp8Product:
    """E4M3 times E4M3, times one `scale`: the only kind of scaling that every FP8 card has."""

    def __init__(self, weight: Tensor, device: Device) -> None:
        self._outputs = len(weight)
        self._weight = _padded(weight, _SIDES, _SIDES).to(device.type).T
        self._one = torch.ones((), device=device.type)

    def __call__(self, x: Tensor, scale: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        takes_bias = dtype != torch.float32 and self._outputs % _SIDES == 0
        own = bias if takes_bias else None
        x = _padded(x, 1, _SIDES)
        product = torch._scaled_mm(x, self._weight, scale, self._one, own, out_dtype=dtype)
        product = _cut(product, len(x), self._outputs)
        return product if takes_bias or bias is None else product + bias


class SparseProduct:
    """A 2:4 weight on cuSPARSELt. int8 is summed in int32; 16-bit floats also take a bias."""

    def __init__(self, weight: Tensor, device: Device, *, searches: bool) -> None:
        self._outputs, self._searches = len(weight), searches
        self._compressed = torch._cslt_compress(weight.contiguous().to(device.type))
        self._sums = torch.int32 if weight.dtype == torch.int8 else None

    @staticmethod
    def takes(weight: Tensor) -> bool:
        sides = _SPARSE_SIDES.get(weight.dtype)
        if sides is None or any(size % sides for size in weight.shape):
            return False
        return bool(((weight != 0).reshape(-1, 4).sum(1, dtype=torch.int8) <= 2).all())

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        columns = _padded(x, _SPARSE_ROWS, 1).T
        algorithm = self._searched(columns, bias) if self._searches else ()
        product = torch._cslt_sparse_mm(
            self._compressed, columns, bias, None, self._sums, True, *algorithm
        )
        return _cut(product, len(x), self._outputs)

    def _searched(self, columns: Tensor, bias: Tensor | None) -> _Algorithm:
        """Once for all layers of a size. A search runs every kernel, so it gets a copy."""
        found = _algorithms(self._outputs, columns.shape, columns.dtype, bias is None)
        if not found:
            search = torch._C._cusparselt.mm_search  # type: ignore[attr-defined]
            found.append(
                search(self._compressed.clone(), columns, bias, None, self._sums, True)[:3]
            )
        return found[0]


@cache
def _algorithms(*problem: object) -> list[_Algorithm]:
    return []


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    """Contiguous, and with zeros up to multiples of these."""
    more = [0, -matrix.shape[1] % columns, 0, -matrix.shape[0] % rows]
    if not any(more):
        return matrix.contiguous()
    if matrix.dtype == torch.float8_e4m3fn:  # which few operators take
        return functional.pad(matrix.view(torch.uint8), more).contiguous().view(matrix.dtype)
    return functional.pad(matrix, more).contiguous()


def _restrided(matrix: Tensor) -> Tensor:
    """A single row is contiguous with any stride, but with VNNI `_int_mm` then sums garbage."""
    return matrix[0].unsqueeze(0) if len(matrix) == 1 else matrix


def _cut(matrix: Tensor, rows: int, columns: int) -> Tensor:
    return matrix if matrix.shape == (rows, columns) else matrix[:rows, :columns]
