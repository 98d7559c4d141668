"""Decode sound, and turn it into a model's input."""

import io
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from quantbench.errors import BadModel, TooLarge
from quantbench.extras import needing
from quantbench.inputs.sound import SoundPlan
from quantbench_workers.arrays import Array, Tensors

with needing("sound", "Sound"):
    import soundfile

    from quantbench.portable.inputs.sound import resampled, wave_inputs

MAX_SECONDS = 120  # attention's memory grows with its square
_LEAST_SECONDS = 0.1
_MOST_VALUES = 2**28


def decoded(content: bytes, name: str) -> tuple[Array, int]:
    """One channel, and its rate. Raises RuntimeError or ValueError if it is damaged."""
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        most = min(MAX_SECONDS * file.samplerate, _MOST_VALUES // file.channels)
        wave = file.read(most + 1, dtype="float32", always_2d=True)
        if len(wave) > most:
            raise TooLarge(
                f"'{name}' lasts over {MAX_SECONDS} s.", "Cut it into clips, or leave it out."
            )
        if len(wave) < _LEAST_SECONDS * file.samplerate or not np.isfinite(wave).all():
            raise ValueError("it holds no audio")
        return wave.mean(axis=1), file.samplerate


def as_inputs(content: bytes, plan: SoundPlan) -> Tensors:
    wave = resampled(*decoded(content, ""), plan.rate)[: plan.length]
    if plan.spectrogram:
        made = spectrograms([wave], plan.rate, plan.spectrogram)
        return {each.name: made[each.name][0] for each in plan.arrays}
    return wave_inputs(wave, plan.ranks, plan.length, normalize=plan.normalize)


def spectrograms(waves: list[Array], rate: int, settings: Mapping[str, object]) -> Tensors:
    made = _extractor(json.dumps(settings))(waves, sampling_rate=rate)
    return {name: np.asarray(values) for name, values in made.items()}


@cache
def _extractor(settings: str) -> Any:
    with needing("hub", "A spectrogram"):
        import transformers
    stated = json.loads(settings)
    kind = getattr(transformers, name := str(stated.get("feature_extractor_type")), None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.SequenceFeatureExtractor)):
        raise BadModel(
            f"Its {name:.60} is not an audio feature extractor that transformers knows.",
            "Bring its inputs as arrays.",
        )
    return kind.from_dict(stated)
