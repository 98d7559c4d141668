"""Number formats of weights, as data. A target's Form picks how one is written."""

from typing import Any, Literal, Self

from pydantic import model_validator

from quantbench.record import ConfigModel

_USUAL_BLOCK = 32


class Scheme(ConfigModel):
    """Numbers, each of which shares a scale with the others of its block, channel or tensor."""

    type: Literal["int4", "int7", "int8", "fp8"] = "int8"  # fp8 is E4M3, for activations too
    granularity: Literal["block", "channel", "tensor"] = "block"  # for fp8, tensor
    block_size: Literal[16, 32, 64, 128, 256] | None = None  # along the inputs. None: 32
    symmetric: bool | None = None  # None: yes, except that blocks of int4 get zero points

    @property
    def bits(self) -> int:
        return int(self.type[-1])

    @property
    def is_fp8(self) -> bool:
        return self.type == "fp8"

    @property
    def is_blockwise(self) -> bool:
        return self.granularity == "block"

    @property
    def block(self) -> int:
        return self.block_size or _USUAL_BLOCK

    @property
    def has_zero_points(self) -> bool:
        if self.symmetric is None:
            return self.is_blockwise and self.bits == 4
        return not self.symmetric

    def in_eight_bits(self) -> "Scheme":
        return Scheme(type="int8", block_size=self.block_size)

    @model_validator(mode="before")
    @classmethod
    def _one_scale_for_fp8(cls, written: Any) -> Any:
        """Its exponent already follows each value's size, and every card's kernels take one."""
        is_fp8 = isinstance(written, dict) and str(written.get("type")).lower() == "fp8"
        return {"granularity": "tensor"} | written if is_fp8 else written

    @model_validator(mode="after")
    def _has_kernels(self) -> Self:
        if self.is_blockwise and self.type in ("int7", "fp8"):
            raise ValueError(f"No runtime has blocks of {self.type}. Use int4 or int8.")
        if not self.is_blockwise and (self.block_size or self.has_zero_points):
            raise ValueError("Only granularity: block has a block_size, or zero points.")
        return self
