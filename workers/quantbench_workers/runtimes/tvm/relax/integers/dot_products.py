"""The x86 instructions that multiply four bytes by four and add them up, as tensor intrinsics.

TVM's own are for AVX-512 alone, and its VNNI one does not compile with the LLVM that it ships.
"""

from functools import cache
from typing import NamedTuple

import tvm
from tvm.s_tir import TensorIntrin

from quantbench_workers.runtimes.tvm.relax.machine import Machine

DEPTH = 4  # the bytes that go into each sum

_HEAD = """
@T.prim_func(s_tir=True)
def dot(
    A: T.Buffer((4,), "uint8", offset_factor=1),
    B: T.Buffer(({lanes}, 4), "int8", offset_factor=1),
    C: T.Buffer(({lanes},), "int32", offset_factor=1, scope="local"),
):
    with T.sblock("root"):
        T.reads(C[0:{lanes}], A[0:4], B[0:{lanes}, 0:4])
        T.writes(C[0:{lanes}])"""
_MEANING = """
        for i, k in T.grid({lanes}, 4):
            with T.sblock("update"):
                vi, vk = T.axis.remap("SR", [i, k])
                C[vi] = C[vi] + T.cast(A[vk], "int32") * T.cast(B[vi, vk], "int32")
"""
_OPERANDS = """
        word = T.reinterpret(A.vload([0], "uint8x4"), dtype="int32")
        weights = B.vload([0, 0], "int8x{bytes}")"""
_SPREAD = """
        data{part} = T.reinterpret(T.broadcast(word & {mask}, {lanes}), dtype="uint8x{bytes}")"""
_IN_ONE_STEP = """
        C[T.ramp(0, 1, {lanes})] = T.call_llvm_pure_intrin(
            T.llvm_lookup_intrinsic_id("llvm.x86.avx512.vpdpbusd.{bits}"),
            C.vload([0], "int32x{lanes}"), data{part}, weights, dtype="int32x{lanes}")"""
_IN_PAIRS = """
        pairs{part} = T.call_llvm_pure_intrin(
            T.llvm_lookup_intrinsic_id("llvm.x86.{pairs}"),
            data{part}, weights, dtype="int16x{halves}")
        C[T.ramp(0, 1, {lanes})] += T.call_llvm_pure_intrin(
            T.llvm_lookup_intrinsic_id("llvm.x86.{fours}"),
            pairs{part}, T.broadcast(T.int16(1), {halves}), dtype="int32x{lanes}")"""
_PAIRWISE = {
    8: {"pairs": "avx2.pmadd.ub.sw", "fours": "avx2.pmadd.wd"},
    16: {"pairs": "avx512.pmaddubs.w.512", "fours": "avx512.pmaddw.d.512"},
}
_ALL_BYTES, _EVEN_BYTES = -1, 0x00FF00FF


class DotProduct(NamedTuple):
    """How a processor multiplies bytes."""

    # "pairs" adds two products in 16 bits, which 8-bit weights overflow; "halves" does that twice
    # with every other byte zeroed; "plain" leaves it to LLVM.
    method: str
    lanes: int

    @classmethod
    def of(cls, machine: Machine, largest_weight: int) -> "DotProduct":
        if machine.has("avx512vnni") or machine.has("avxvnni"):
            method = "vnni"
        elif machine.has("avx2"):
            method = "pairs" if 2 * 255 * largest_weight < 2**15 else "halves"
        else:
            method = "plain"
        return cls(method, 16 if machine.has("avx512bw") else 8)


@cache
def intrinsic(dot: DotProduct) -> str:
    """Register it with TVM, and give its name."""
    lanes, name = dot.lanes, f"quantbench_{dot.method}_{dot.lanes}"
    sizes = {"lanes": lanes, "halves": 2 * lanes, "bytes": 4 * lanes, "bits": 32 * lanes}
    masks = (_EVEN_BYTES, ~_EVEN_BYTES) if dot.method == "halves" else (_ALL_BYTES,)
    step = _SPREAD + (_IN_ONE_STEP if dot.method == "vnni" else _IN_PAIRS)
    steps = (
        step.format(part=part, mask=mask, **sizes, **_PAIRWISE[lanes])
        for part, mask in enumerate(masks)
    )
    meaning = (_HEAD + _MEANING).format(**sizes)
    code = (_HEAD + _OPERANDS).format(**sizes) + "".join(steps)
    TensorIntrin.register(name, *map(tvm.script.from_source, (meaning, code)))
    return name


def register_all_in(trace: str) -> None:
    """A stored schedule names its intrinsic, which must exist before it is applied."""
    for method in ("vnni", "pairs", "halves"):
        for lanes in _PAIRWISE:
            if f"quantbench_{method}_{lanes}" in trace:
                intrinsic(DotProduct(method, lanes))
