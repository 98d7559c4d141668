"""torch's CUDA products on a CPU. Each refuses what torch or NVIDIA's library would.

Every call is also put to the installed torch on meta tensors, which checks it against the
operator's own signature and rules.
"""

from types import SimpleNamespace

import torch

from quantbench_workers.runtimes.torch.devices import Device

_REAL = SimpleNamespace(
    int_mm=torch._int_mm, scaled_mm=torch._scaled_mm, sparse_mm=torch._cslt_sparse_mm
)
FOUND = (7, 2, 1)  # by the search


class Card(Device):
    """It has every kernel. Its tensors are the CPU's, under a name that is not taken for it."""

    type = "cpu:0"

    def has_integer_kernels(self):
        return True

    has_fp8_kernels = has_sparse_kernels = has_integer_kernels


def _on_meta(function, *arguments, **named):
    moved = (
        torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        if torch.is_tensor(x)
        else x
        for x in arguments
    )
    return function(*moved, **named)


class Kernels:
    def __init__(self, monkeypatch):
        self.calls, self.searches = [], 0
        for name in ("_int_mm", "_scaled_mm", "_cslt_compress", "_cslt_sparse_mm"):
            monkeypatch.setattr(torch, name, getattr(self, name))
        monkeypatch.setattr(torch._C._cusparselt, "mm_search", self.mm_search)
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)

    def _int_mm(self, a, b):
        assert (a.dtype, b.dtype) == (torch.int8, torch.int8)
        assert len(a) > 16
        assert b.shape[0] % 8 == b.shape[1] % 8 == 0
        assert a.is_contiguous()
        assert b.T.is_contiguous()
        _on_meta(_REAL.int_mm, a, b)
        self.calls.append("int8")
        return a.int() @ b.int()

    def _scaled_mm(self, a, b, scale_a, scale_b, bias, out_dtype):
        assert bias is None or bias.dtype == out_dtype != torch.float32
        _on_meta(_REAL.scaled_mm, a, b, scale_a, scale_b, bias, out_dtype=out_dtype)
        self.calls.append("fp8")
        return _REAL.scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=out_dtype)

    def _cslt_compress(self, weight):
        rules = torch.sparse.SparseSemiStructuredTensorCUSPARSELT._DTYPE_SHAPE_CONSTRAINTS
        rule = rules[weight.dtype]
        assert weight.is_contiguous()
        assert weight.shape[0] % rule.sparse_min_rows == weight.shape[1] % rule.sparse_min_cols == 0
        assert ((weight.reshape(-1, 4) != 0).sum(1) <= 2).all()
        return weight.flip(1)  # so that nothing else can multiply by it

    def _cslt_sparse_mm(self, packed, b, bias, alpha, dtype, transposed, *algorithm):
        wanted = _on_meta(_REAL.sparse_mm, packed, b, bias, alpha, dtype, transposed, *algorithm)
        assert b.T.is_contiguous()
        assert b.shape[1] % 16 == 0
        assert alpha is None
        assert bias is None or bias.dtype == b.dtype != torch.int8
        self.calls.append(("2:4", b.dtype, algorithm))
        product = (packed.flip(1).double() @ b.double()).T + (0 if bias is None else bias)
        assert product.shape == wanted.shape
        return product.to(wanted.dtype).contiguous()

    def mm_search(self, packed, b, bias, alpha, dtype, transposed):
        self.searches += 1
        _on_meta(_REAL.sparse_mm, packed, b, bias, alpha, dtype, transposed)
        return (*FOUND, 40)
