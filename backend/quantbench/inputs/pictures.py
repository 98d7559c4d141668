"""Settle how images become a model's input."""

from dataclasses import dataclass
from typing import NoReturn

from quantbench.errors import BadData, BadSpec
from quantbench.portable.plans import Framing
from quantbench.schema.assets import ModelSummary, TensorInfo
from quantbench.schema.options.preprocessing import Pictures

_USUAL_SIDE = 224
# Each with the share of the resized image that is cropped. None: stretched to fit, not cropped.
PRESETS: dict[str, tuple[Pictures, float | None]] = {
    "imagenet": (Pictures(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)), 0.875),
    "inception": (Pictures(mean=(0.5,), std=(0.5,)), None),
    "clip": (
        Pictures(
            mean=(0.48145466, 0.4578275, 0.40821073),
            std=(0.26862954, 0.26130258, 0.27577711),
            interpolation="bicubic",
        ),
        1,
    ),
    "caffe": (Pictures(scale=1, mean=(103.939, 116.779, 123.68), channels="bgr"), 0.875),
    "unit": (Pictures(), None),
    "raw": (Pictures(scale=1), None),
    "letterbox": (Pictures(pad=114), None),
}


@dataclass(frozen=True, kw_only=True)
class PicturePlan(Framing):
    input: TensorInfo
    source: str  # of the settings that the spec left out
    mask: TensorInfo | None = None  # an input that marks the pixels which are no padding

    @property
    def arrays(self) -> tuple[TensorInfo, ...]:
        count, sides = 1 if self.channels == "grey" else 3, self.crop or (None, None)
        shape = (count, *sides) if self.layout == "nchw" else (*sides, count)
        picture = self.input.model_copy(update={"shape": shape})
        if self.mask is None:
            return (picture,)
        own = zip((self.mask.shape or ())[1:], sides, strict=True)
        shape = tuple(axis if isinstance(axis, int) else side for axis, side in own)
        return picture, self.mask.model_copy(update={"shape": shape})

    @property
    def in_words(self) -> str:
        size, crop = ("×".join(map(str, each)) for each in (self.resize, self.crop or self.resize))
        framing = f"resized to {size if len(self.resize) > 1 else f'a short side of {size}'}"
        framing += f" and a long one of at most {self.longest}" if self.longest else ""
        framing += f", cropped to {crop}" if crop != size else ""
        framing = framing if self.pad is None else f"letterboxed into {crop}"
        mean, std = (", ".join(f"{value:.4g}" for value in row) for row in (self.mean, self.std))
        return (
            f"Images are {framing}, scaled to at most "
            f"{255 * self.scale:.4g}, less ({mean}) and divided by ({std}), as {self.channels} in "
            f"{self.layout}. Unless the spec says otherwise, that follows {self.source}."
        )


def picture_plan(
    model: ModelSummary, asked: Pictures, *, whole_at: int | None = None, usual: str = "imagenet"
) -> PicturePlan:
    """With `whole_at`, nothing is cropped unasked, and that is the side if none is stated."""
    wanted, *others = model.inputs
    mask = next((x for x in others if x.name == "pixel_mask" and len(x.shape or ()) == 3), None)
    shape = wanted.shape or ()
    shape = (1, *shape) if whole_at and len(shape) == 3 else shape  # torchvision's have no batch
    if len(others) > bool(mask) or len(shape) != 4:
        takes = ", ".join(f"'{each.name}' {each.describe_shape()}" for each in model.inputs)
        raise BadData(f"it holds images, but the model takes {takes}.", "Bring arrays or a table.")
    layout = asked.layout or ("nhwc" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "nchw")
    count, sides = (shape[1], shape[2:]) if layout == "nchw" else (shape[3], shape[1:3])
    is_float = "float" in wanted.dtype
    preset = asked.preset or ("raw" if not is_float else "unit" if count == 1 else usual)
    start, cropped = PRESETS[preset]
    source = f"the {preset} preset"
    if model.pictures and not asked.preset:
        start = model.pictures.model_copy(update={"longest": model.longest_side})
        source = "the model's own image processor"
    if asked.resize or asked.crop:
        start = start.model_copy(update=dict.fromkeys(("resize", "crop", "longest")))
    if {asked.channels, start.channels or "rgb"} == {"rgb", "bgr"}:
        turned = {name: x[::-1] for name, x in (("mean", start.mean), ("std", start.std)) if x}
        start = start.model_copy(update=turned)
    settings = asked.over(start)
    resize, crop = _geometry(settings, sides, None if whole_at else cropped, whole_at)
    plan = PicturePlan(
        input=wanted,
        source=source,
        resize=resize,
        crop=crop,
        interpolation=settings.interpolation or "bilinear",
        scale=settings.scale or 1 / 255,
        mean=settings.mean or (0,),
        std=settings.std or (1,),
        channels=settings.channels or ("grey" if count == 1 else "rgb"),
        layout=layout,
        longest=None if crop else settings.longest,
        pad=settings.pad,
        rounds_crop=bool(model.rounds_crop and not asked.preset),
        mask=mask,
    )
    _check_fit(plan, asked, count, sides)
    _check(plan, is_float)
    return plan


def _geometry(
    settings: Pictures, sides: tuple[object, ...], cropped: float | None, whole_at: int | None
) -> tuple[tuple[int, ...], tuple[int, int] | None]:
    fixed = [side for side in sides if isinstance(side, int)]
    size = settings.crop or (fixed if len(fixed) == 2 else settings.resize)
    size = size or (whole_at or _USUAL_SIDE,)
    crop = size[0], size[-1]
    is_whole = (whole_at or settings.longest) and not settings.crop
    if settings.pad is not None or (is_whole and fixed):
        return crop, crop
    if is_whole and settings.resize and len(settings.resize) == 1:
        return settings.resize, None
    return settings.resize or ((round(max(crop) / cropped),) if cropped else crop), crop


def _check_fit(
    plan: PicturePlan, asked: Pictures, count: object, sides: tuple[object, ...]
) -> None:
    """Name the setting that gives a shape which the model does not take."""

    def refuse(key: str, effect: str) -> NoReturn:
        raise BadSpec(
            f"The spec's pictures.{key} {effect}, but the model takes "
            f"{plan.input.describe_shape()}.",
            "Change it, or leave it out to follow the model.",
        )

    if asked.layout and isinstance(count, int) and count not in (1, 3):
        refuse("layout", f"is {asked.layout}")
    if asked.channels and count in (1, 3) and (count == 1) != (asked.channels == "grey"):
        refuse("channels", f"is {asked.channels}")
    sizes = zip(sides, plan.crop or sides, strict=True)
    if (asked.crop or asked.resize) and any(isinstance(x, int) and x != y for x, y in sizes):
        size = "×".join(map(str, plan.crop or ()))
        refuse("crop" if asked.crop else "resize", f"makes the images {size}")


def _check(plan: PicturePlan, is_float: bool) -> None:
    allowed = (1,) if plan.channels == "grey" else (1, 3)
    for key, values in (("mean", plan.mean), ("std", plan.std)):
        if len(values) not in allowed:
            raise BadSpec(
                f"The spec's pictures.{key} has {len(values)} values, which does not suit "
                f"{plan.channels}.",
                "Give one value, or one for each channel.",
            )
    if not is_float and (plan.scale != 1 or any(plan.mean) or set(plan.std) != {1}):
        raise BadSpec(
            f"The spec normalises the images, but the model takes {plan.input.dtype}.",
            "Use the raw preset.",
        )
