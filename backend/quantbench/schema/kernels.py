"""What a runtime's own profiler reports, before it is matched to a model's layers."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from quantbench.schema.result import Kernel, LayerTime, Point, Profile, SparseUse, Work

BEFORE_ANY_LAYER = "(before the first layer)"

Role = Literal["product", "conversion", "other"]


class Executed(NamedTuple):
    """One kernel in a runtime's own profile."""

    operator: str
    # Nodes or tensors of the file that it may stand for, the likeliest first. Others are ignored.
    names: tuple[str, ...]
    role: Role
    precision: str  # "int8", "fp32" and so on
    device: str
    ms: float
    sparse: SparseUse | None = None
    tuned: bool | None = None
    packed: bool | None = None

    @property
    def work(self) -> Work:
        if self.role == "product":
            return "integer" if self.precision == "int8" else "float"
        return self.role

    def as_kernel(self, node: str | None, work: Work) -> Kernel:
        facts = self._asdict()
        del facts["names"], facts["role"]
        return Kernel(node=node, work=work, **facts)


def profile_without_a_file(executed: Iterable[Executed], point: Point) -> Profile:
    """Each product starts a layer, which goes by its first name. The rest counts with the last."""
    kernels: dict[str, list[Executed]] = {}
    layer = BEFORE_ANY_LAYER
    for each in executed:
        layer = each.names[0] if each.role == "product" else layer
        kernels.setdefault(layer, []).append(each)
    layers = (
        LayerTime(
            layer=name,
            weights=_weights(own[0]),
            sparse=own[0].sparse in ("chosen", "eligible"),
            kernels=tuple(each.as_kernel(next(iter(each.names), None), each.work) for each in own),
        )
        for name, own in kernels.items()
    )
    return Profile(layers=tuple(layers), **dict(point.point))


def _weights(first: Executed) -> Literal["integer", "float"] | None:
    if first.role != "product":
        return None
    return "integer" if first.work == "integer" else "float"
