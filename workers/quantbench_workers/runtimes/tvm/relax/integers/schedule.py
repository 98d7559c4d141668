"""The loops of an integer kernel on a processor: a tile of sums that stays in registers."""

from typing import Any

from tvm.s_tir import Schedule

from quantbench_workers.runtimes.tvm.relax.integers.dot_products import DotProduct, intrinsic
from quantbench_workers.runtimes.tvm.relax.integers.kernels import INPUT, PRODUCT

_MOST_ROWS, _MOST_VECTORS = 16, 8  # of a tile
_UNROLLED = [0, 64, 512]
_SUMS_IN_REGISTERS = {8: 10, 16: 24}  # by lanes: AVX2 has 16 registers, and AVX-512 has 32


def is_integer_kernel(module: Any) -> bool:
    return PRODUCT in _blocks(Schedule(module))


def integer_schedules(module: Any, *, sampled: bool) -> list[Any]:
    """The sketches that tuning varies. Unless `sampled`, the first is a guess that suits most."""
    return [_schedule(module, sampled, channels_first) for channels_first in (False, True)]


def _schedule(module: Any, sampled: bool, channels_first: bool) -> Any:
    schedule = Schedule(module)
    *others, last = _blocks(schedule)
    padding, product, output = map(schedule.get_sblock, (INPUT, PRODUCT, last))
    for name in (each for each in others if each not in (INPUT, PRODUCT)):
        schedule.compute_inline(schedule.get_sblock(name))
    lanes = _extent(schedule, schedule.get_loops(product)[len(schedule.get_loops(output))])
    dot = DotProduct(str(schedule.get(product).annotations["method"]), lanes)

    *outer, rows, channels = schedule.get_loops(output)
    vectors, lane = schedule.split(channels, [None, lanes])
    guess = _tile(_extent(schedule, rows), _extent(schedule, vectors), lanes)
    tiles = (
        schedule.sample_perfect_tile(
            loop, 2, most, None if sampled else [_extent(schedule, loop) // size, size]
        )
        for loop, most, size in zip(
            (rows, vectors), (_MOST_ROWS, _MOST_VECTORS), guess, strict=True
        )
    )
    (rows, row), (vectors, vector) = map(schedule.split, (rows, vectors), list(tiles))
    across = [vectors, *outer, rows] if channels_first else [*outer, rows, vectors]
    schedule.reorder(*across, row, vector, lane)
    shared = schedule.fuse(*across)
    schedule.compute_at(product, shared, preserve_unit_loops=True)
    schedule.set_scope(product, 0, "local")
    schedule.parallel(shared)
    schedule.vectorize(lane)
    _sum_in_registers(schedule, product, 1 + len(outer), dot)
    even = [1 / len(_UNROLLED)] * len(_UNROLLED)
    steps = schedule.sample_categorical(_UNROLLED, even, None if sampled else 0)
    schedule.annotate(shared, "pragma_auto_unroll_max_step", steps)

    *places, _ = schedule.get_loops(padding)
    schedule.parallel(schedule.fuse(*places[:2]))
    return schedule


def _sum_in_registers(schedule: Any, product: Any, outer_loops: int, dot: DotProduct) -> None:
    row, vector, lane, *depth, byte = schedule.get_loops(product)[outer_loops:]
    schedule.reorder(*depth, row, vector, lane, byte)
    zeroing = schedule.decompose_reduction(product, depth[0])
    *_, zeroed_row, zeroed_vector, zeroed_lane = schedule.get_loops(zeroing)
    schedule.vectorize(zeroed_lane)
    for loop in (row, vector, zeroed_row, zeroed_vector):
        schedule.unroll(loop)
    if dot.method != "plain":
        schedule.tensorize(lane, intrinsic(dot))


def _tile(rows: int, vectors: int, lanes: int) -> tuple[int, int]:
    """The one that does the most sums for each value that it loads."""
    fitting = (
        (high, wide)
        for high in range(1, _MOST_ROWS + 1)
        for wide in range(1, _MOST_VECTORS + 1)
        if rows % high == vectors % wide == 0 and high * wide <= _SUMS_IN_REGISTERS[lanes]
    )
    return max(fitting, key=lambda tile: tile[0] * tile[1] / sum(tile))


def _blocks(schedule: Any) -> list[str]:
    body = schedule.mod["main"].body
    if not hasattr(body, "block"):  # such as a call to a library
        return []
    blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    return [str(schedule.get(each).name_hint) for each in blocks]


def _extent(schedule: Any, loop: Any) -> int:
    return int(schedule.get(loop).extent)
