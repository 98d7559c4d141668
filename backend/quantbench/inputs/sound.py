"""Settle how sound becomes a model's input."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import JsonValue

from quantbench.errors import BadData
from quantbench.schema.assets import Listening, ModelSummary, TensorInfo
from quantbench.schema.options.preprocessing import Sound

_USUAL = Listening(rate=16_000)


@dataclass(frozen=True)
class SoundPlan:
    arrays: tuple[TensorInfo, ...]  # with the shape of one clip: the sound, then any mask or length
    rate: int
    normalize: bool
    length: int | None  # of a model that takes only one
    spectrogram: Mapping[str, JsonValue] | None
    in_words: str

    @property
    def ranks(self) -> dict[str, int]:
        return {each.name: len(each.shape or ()) for each in self.arrays}


def sound_plan(model: ModelSummary, asked: Sound) -> SoundPlan:
    own = model.sound or _USUAL
    wave, *others = sorted(model.inputs, key=lambda each: "float" not in each.dtype)
    shape = (wave.shape or (None, None))[1:]
    is_wave = bool(shape) and all(axis == 1 for axis in shape[:-1])
    is_fed = all("mask" in each.name or "len" in each.name for each in others)
    if not (is_fed and "float" in wave.dtype and (is_wave or own.spectrogram)):
        takes = ", ".join(f"'{each.name}' {each.describe_shape()}" for each in model.inputs)
        raise BadData(
            f"it holds audio, but the model takes {takes}.",
            "Put the model's preprocessor_config.json beside it, or bring its inputs as arrays.",
        )
    rate = asked.rate or own.rate
    normalize = own.normalize if asked.normalize is None else asked.normalize
    length = shape[-1] if isinstance(shape[-1], int) and not own.spectrogram else None
    steps = [f"Audio is mixed to one channel, and resampled to {rate:,} Hz."]
    if own.spectrogram:
        steps.append("The model's own feature extractor makes its input from that.")
    elif normalize:
        steps.append("Each clip is scaled to a variance of 1.")
    if length:
        steps.append(f"It is cut or filled up to {length / rate:.3g} s, as the model takes it.")
    if not (model.sound or asked.rate):
        steps.append("The model states no rate: if it has another, set sound.rate in the spec.")
    return SoundPlan(
        arrays=tuple(map(_of_one_clip, (wave, *others))),
        rate=rate,
        normalize=normalize,
        length=length,
        spectrogram=own.spectrogram,
        in_words=" ".join(steps),
    )


def _of_one_clip(wanted: TensorInfo) -> TensorInfo:
    axes = (wanted.shape or (None, None))[1:]
    shape = tuple(axis if isinstance(axis, int) else None for axis in axes)
    return wanted.model_copy(update={"shape": shape})
