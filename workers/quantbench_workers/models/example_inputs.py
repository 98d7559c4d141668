"""Made-up inputs on which a transformers model is traced, and its export checked."""

import inspect
from typing import Any

import numpy as np

from quantbench.client.torch_export import Inputs
from quantbench.errors import BadModel
from quantbench.extras import needing
from quantbench.files.archives import Files
from quantbench.portable.plans import TOKEN_INPUTS
from quantbench_workers.models.companions import longest_side_of, pictures_of, sound_of

with needing("hub", "A transformers model"):
    import torch

EXPORT_IT = "Export it to ONNX yourself, as with quantbench.export_module, and bring that file."

Examples = tuple[list[Inputs], dict[int, str]]


def example_inputs(model: Any, source: Files, filename: str) -> Examples:
    """Two batches of different sizes, and the axes other than the batch that are free."""
    generator, name = torch.Generator().manual_seed(0), model.main_input_name
    if name == "pixel_values":
        return _pictures(model.config, source, generator)
    if name == "input_values" or (name == "input_features" and sound_of(source)):
        return _sound(name, source, generator)
    if name == "input_ids":
        return _text(model, filename, generator)
    raise BadModel(f"'{filename}' takes {name}, which cannot be made up.", EXPORT_IT)


def _pictures(config: Any, source: Files, generator: torch.Generator) -> Examples:
    settings, channels = pictures_of(source), getattr(config, "num_channels", 3)
    stated = settings.crop or settings.resize if settings else None
    size = stated or np.atleast_1d(getattr(config, "image_size", 224)).tolist()
    shapes, free = [(n, channels, size[0], size[-1]) for n in (2, 3)], {}
    if longest_side_of(source):
        shapes, free = [(2, channels, 256, 320), (3, channels, 368, 304)], {2: "height", 3: "width"}
    return [{"pixel_values": torch.randn(each, generator=generator)} for each in shapes], free


def _sound(name: str, source: Files, generator: torch.Generator) -> Examples:
    batches = [torch.randn(shape, generator=generator) for shape in ((2, 8000), (3, 12000))]
    if (settings := sound_of(source)) and settings.spectrogram:
        from quantbench_workers.data.formats.sound import spectrograms

        made = (
            spectrograms(list(x.numpy() / 8), settings.rate, settings.spectrogram) for x in batches
        )
        batches = [torch.tensor(each[name]) for each in made]
    first, second = (each.shape for each in batches)
    free = {axis: "time" for axis in range(1, len(first)) if first[axis] != second[axis]}
    return [{name: each} for each in batches], free


def _text(model: Any, filename: str, generator: torch.Generator) -> Examples:
    config = model.config
    takes = inspect.signature(model.forward).parameters
    if "pixel_values" in takes or not hasattr(config, "vocab_size"):
        raise BadModel(
            f"'{filename}' is a {type(model).__name__}, which takes more than text.", EXPORT_IT
        )
    has_segments = "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 1
    examples: list[Inputs] = []
    for batch, length in ((2, 8), (3, 11)):
        ids = torch.randint(4, config.vocab_size, (batch, length), generator=generator)
        mask = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
        segments = (torch.arange(length) > 3).long().expand(batch, length).contiguous()
        examples.append(
            dict(zip(TOKEN_INPUTS[: 2 + has_segments], (ids, mask, segments), strict=False))
        )
    return examples, {1: "sequence"}
