"""A sound file as a model's input: one channel, at the model's rate."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import soundfile
import soxr

from quantbench.portable.types import Array, Settings, Tensors


def read(folder: Path, settings: Settings, paths: Sequence[str]) -> Iterator[Tensors]:
    ranks, length = settings["ranks"], settings["length"]
    for path in paths:
        wave = wave_in(path, settings["rate"])[:length]
        yield wave_inputs(wave, ranks, length, normalize=settings["normalize"])


def wave_in(path: str, rate: int) -> Array:
    with Path(path).open("rb") as file:
        try:
            wave, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise ValueError(f"'{path}' is no WAV, FLAC, Ogg or MP3 file.") from error
    return resampled(wave.mean(axis=1), own_rate, rate)


def resampled(wave: Array, rate: int, wanted: int) -> Array:
    return wave if rate == wanted else np.asarray(soxr.resample(wave, rate, wanted))


def wave_inputs(
    wave: Array, ranks: Mapping[str, int], length: int | None, *, normalize: bool
) -> Tensors:
    """`ranks` count the axes of one clip in each input: the sound, then any mask or length."""
    if normalize:
        wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
    filled = np.pad(wave, (0, (length or len(wave)) - len(wave)))
    sound, *others = ranks
    return {sound: np.array(filled, ndmin=ranks[sound])} | {
        name: np.arange(len(filled)) < len(wave) if ranks[name] else np.array(len(wave))
        for name in others
    }
