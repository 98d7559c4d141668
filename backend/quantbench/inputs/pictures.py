"""Settle how pictures become a model's input."""

from dataclasses import dataclass

from quantbench.errors import BadData, BadSpec
from quantbench.schema.assets import ModelSummary, TensorInfo
from quantbench.schema.options.preprocessing import Pictures

_USUAL_SIDE = 224
# Each with the share of the resized picture that is cropped. None: stretched to fit, not cropped.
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
}


@dataclass(frozen=True)
class PicturePlan:
    input: TensorInfo
    source: str  # of the settings that the spec left out
    resize: tuple[int, ...]  # the short side, or height and width
    crop: tuple[int, int]
    interpolation: str
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels: str
    layout: str

    @property
    def arrays(self) -> tuple[TensorInfo, ...]:
        count = 1 if self.channels == "grey" else 3
        shape = (count, *self.crop) if self.layout == "nchw" else (*self.crop, count)
        return (self.input.model_copy(update={"shape": shape}),)

    @property
    def in_words(self) -> str:
        size, crop = ("×".join(map(str, each)) for each in (self.resize, self.crop))
        mean, std = (", ".join(f"{value:.4g}" for value in row) for row in (self.mean, self.std))
        return (
            f"Pictures are resized to {size if len(self.resize) > 1 else f'a short side of {size}'}"
            f"{'' if size == crop else f', cropped to {crop}'}, scaled to at most "
            f"{255 * self.scale:.4g}, less ({mean}) and divided by ({std}), as {self.channels} in "
            f"{self.layout}. Unless the spec says otherwise, that follows {self.source}."
        )


def picture_plan(model: ModelSummary, asked: Pictures) -> PicturePlan:
    wanted = model.inputs[0]
    shape = wanted.shape or ()
    if len(model.inputs) > 1 or len(shape) != 4:
        takes = ", ".join(f"'{each.name}' {each.describe_shape()}" for each in model.inputs)
        raise BadData(
            f"it holds pictures, but the model takes {takes}.", "Bring arrays or a table."
        )
    layout = asked.layout or ("nhwc" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "nchw")
    count, sides = (shape[1], shape[2:]) if layout == "nchw" else (shape[3], shape[1:3])
    is_float = "float" in wanted.dtype
    preset = asked.preset or ("raw" if not is_float else "unit" if count == 1 else "imagenet")
    start, cropped = PRESETS[preset]
    source = f"the {preset} preset"
    if model.pictures and not asked.preset:
        start, source = model.pictures, "the model's own image processor"
    if asked.resize or asked.crop:
        start = start.model_copy(update={"resize": None, "crop": None})
    if {asked.channels, start.channels or "rgb"} == {"rgb", "bgr"}:
        turned = {name: x[::-1] for name, x in (("mean", start.mean), ("std", start.std)) if x}
        start = start.model_copy(update=turned)
    settings = asked.over(start)
    resize, crop = _geometry(settings, sides, cropped)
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
    )
    _check(plan, is_float)
    return plan


def _geometry(
    settings: Pictures, sides: tuple[object, ...], cropped: float | None
) -> tuple[tuple[int, ...], tuple[int, int]]:
    fixed = [side for side in sides if isinstance(side, int)]
    stretched = settings.resize if len(settings.resize or ()) == 2 else None
    size = settings.crop or (fixed if len(fixed) == 2 else stretched or settings.resize)
    crop = (size[0], size[-1]) if size else (_USUAL_SIDE, _USUAL_SIDE)
    return settings.resize or ((round(max(crop) / cropped),) if cropped else crop), crop


def _check(plan: PicturePlan, is_float: bool) -> None:
    allowed = (1,) if plan.channels == "grey" else (1, 3)
    if len(plan.mean) not in allowed or len(plan.std) not in allowed:
        raise BadSpec(
            f"The spec's pictures have a mean or std that does not suit {plan.channels}.",
            "Give one value, or one for each channel.",
        )
    if not is_float and (plan.scale != 1 or any(plan.mean) or set(plan.std) != {1}):
        raise BadSpec(
            f"The spec's pictures are normalised, but the model takes {plan.input.dtype}.",
            "Use the raw preset.",
        )
