"""A sound file as a spectrogram, which the model's own feature extractor makes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import transformers

from quantbench.portable.inputs.sound import wave_in
from quantbench.portable.types import Settings, Tensors


def read(folder: Path, settings: Settings, paths: Sequence[str]) -> Iterator[Tensors]:
    rate, stated = settings["rate"], settings["spectrogram"]
    extractor = getattr(transformers, stated["feature_extractor_type"]).from_dict(dict(stated))
    for path in paths:
        made = extractor([wave_in(path, rate)], sampling_rate=rate)
        yield {name: np.asarray(values)[0] for name, values in made.items()}
