"""The settings that turn images, sound, tables and prompts into a model's inputs."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, field_validator, model_validator

from quantbench.record import ConfigModel, Open, optional, plain_key
from quantbench.text import encoding_named

Side = Annotated[int, Field(ge=1, le=8192)]
Size = Annotated[tuple[Side, ...], Field(min_length=1, max_length=2)]
ByChannel = Annotated[tuple[float, ...], Field(min_length=1, max_length=3)]
Preset = Literal["imagenet", "inception", "clip", "caffe", "unit", "raw", "letterbox"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Channels = Literal["rgb", "bgr", "grey"]
Layout = Literal["nchw", "nhwc"]


class Pictures(ConfigModel):
    """What is unset comes from the preset; without one, from the model's own image processor."""

    preset: Preset | None = None
    resize: Size | None = None  # the short side, or height and width
    crop: Size | None = None  # from the centre
    interpolation: Interpolation | None = None
    scale: float | None = Field(default=None, gt=0)  # for values from 0 to 255
    mean: ByChannel | None = None  # after scaling, in the order of `channels`, like `std`
    std: ByChannel | None = None
    channels: Channels | None = None
    layout: Layout | None = None
    longest: Side | None = optional()  # with a short side, and no crop: the most for the other
    pad: int | None = optional(ge=0, le=255)  # the grey around an image that keeps its shape

    def over(self, other: Self) -> Self:
        return other.model_copy(update=self.model_dump(exclude_none=True))

    @field_validator("std")
    @classmethod
    def _can_divide(cls, std: ByChannel | None) -> ByChannel | None:
        if 0 in (std or ()):
            raise ValueError("it cannot be 0. Give 1 to leave the values as they are.")
        return std


class ImageProcessor(Pictures):
    """A model's own settings. They are part of a result, which a later release may have written."""

    model_config = ConfigDict(extra="ignore", from_attributes=True)

    preset: Open[Preset] | None = None
    interpolation: Open[Interpolation] | None = None
    channels: Open[Channels] | None = None
    layout: Open[Layout] | None = None


class Sound(ConfigModel):
    """What is unset comes from the model's own feature extractor."""

    rate: int | None = Field(default=None, ge=1000, le=384_000)  # samples a second
    normalize: bool | None = None  # each clip to a mean of 0 and a variance of 1


NAMED_DELIMITERS = {"tab": "\t", "space": " ", "none": ""}  # none: each line is one cell
_DELIMITER_SPELLINGS = {
    **{name: name for name in NAMED_DELIMITERS},
    "\t": "tab",
    "\\t": "tab",
    " ": "space",
    "whitespace": "space",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}


class TableFormat(ConfigModel):
    """How a file becomes rows. What is unset is guessed."""

    delimiter: str | None = optional()
    encoding: str | None = optional()
    header: PositiveInt | Literal["none"] | None = optional()

    @property
    def overrides(self) -> dict[str, str | int]:
        """Those of the three that are set."""
        values = {name: getattr(self, name) for name in TableFormat.model_fields}
        return {name: value for name, value in values.items() if value is not None}

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, typed: str | None) -> str | None:
        if typed is None or typed.lower() in _DELIMITER_SPELLINGS:
            return typed and _DELIMITER_SPELLINGS[typed.lower()]
        if len(typed) != 1 or typed in '"\r\n\0':
            raise ValueError(
                f"{typed!r:.60} cannot separate cells. "
                "Give one character in quotes, such as ';', or tab, space or none."
            )
        return typed

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, typed: str | None) -> str | None:
        try:
            return None if typed is None else encoding_named(typed)
        except LookupError:
            raise ValueError(
                f"{typed!r:.60} is no encoding. Give one such as utf-8, utf-16 or cp1252."
            ) from None

    @field_validator("header", mode="before")
    @classmethod
    def _a_row_or_none(cls, typed: Any) -> Any:
        if isinstance(typed, bool):
            return 1 if typed else "none"
        if typed in (None, "none") or re.fullmatch(r"0*[1-9][0-9]{0,8}(\.0)?", str(typed).strip()):
            return typed
        raise ValueError(f"{typed!r:.60} is no row. Give its number, counted from 1, or none.")


GUESS = TableFormat()


class Table(TableFormat):
    """Which column is what. Usual names are found without being told."""

    text: tuple[str, ...] | None = Field(default=None, min_length=1, max_length=2)  # two: a pair
    features: tuple[str, ...] | None = Field(default=None, min_length=1)
    label: str | None = None
    decimal: Literal["point", "comma"] | None = None
    max_length: int | None = Field(default=None, ge=4, le=2**20)  # tokens. None: the model's own


class Text(ConfigModel):
    """How text is cut up for a language model. The second half of each window is scored."""

    window: int | None = Field(default=None, ge=8, le=2**17)  # tokens. None: 512, if they fit
    windows: int = Field(default=24, ge=2, le=4096)  # the most that are scored, evenly spaced
    calibration_windows: int = Field(default=32, ge=1, le=4096)  # the most


MAX_IMAGES = 1024
Prompt = Annotated[str, Field(max_length=4000, pattern=r"^[^\x00]*$")]


class Generation(ConfigModel):
    """What a diffusers pipeline is asked for. What is left unset is the pipeline's own."""

    prompts: tuple[Prompt, ...] = Field(
        default=("a lighthouse on a cliff at sunset", "a bowl of cherries on a wooden table"),
        min_length=1,
    )
    images_per_prompt: int = Field(default=1, ge=1)
    steps: int = Field(default=20, ge=1, le=1000)
    scheduler: Literal["ddim", "dpm-solver", "euler", "euler-ancestral", "pndm"] | None = None
    guidance: float | None = Field(default=None, ge=0, le=100)
    height: int | None = Field(default=None, ge=8, le=4096)
    width: int | None = Field(default=None, ge=8, le=4096)

    @property
    def images(self) -> int:
        return len(self.prompts) * self.images_per_prompt

    @model_validator(mode="before")
    @classmethod
    def _commas_are_part_of_a_prompt(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        return {
            key: [value] if plain_key(key) == "prompts" and isinstance(value, str) else value
            for key, value in written.items()
        }

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if self.images > MAX_IMAGES:
            raise ValueError(f"It asks for {self.images} images, and the limit is {MAX_IMAGES}.")
        return self
