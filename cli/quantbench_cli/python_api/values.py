"""One sample's value, from whichever library, as an array, a text, a number or a file."""

import io
import sys
from collections.abc import Mapping
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quantbench.errors import BadData
from quantbench.files.text_tables import SAMPLE_FILE


class Media(NamedTuple):
    """An image or a sound, as a file holds it."""

    suffix: str
    content: bytes | Path


def is_a(value: object, library: str, name: str) -> bool:
    """It imports nothing: a library that is not loaded has made no object."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], name))


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_a(value, "torch", "Tensor")


def is_numeric(value: object) -> bool:
    return isinstance(value, Number | np.bool_) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )


def as_array(value: Any) -> Any:
    """A tensor of any device as NumPy's. It may share their memory."""
    if not is_a(value, "torch", "Tensor"):
        return value
    is_narrow = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16
    return (value.float() if is_narrow else value).numpy(force=True)


def plain(value: Any) -> Any:
    """It shares no memory with the value, which a loader may fill again."""
    if is_array(value):
        array = np.array(as_array(value))
        return array[()] if array.dtype.kind in "biuf" else plain(array.tolist())
    if isinstance(value, list | tuple):
        return _stacked(value)
    if is_a(value, "PIL.Image", "Image"):
        encoded = io.BytesIO()
        lossless = value.convert("RGB") if value.mode in ("CMYK", "YCbCr") else value
        lossless.save(encoded, "png", compress_level=1)
        return Media(".png", encoded.getvalue())
    if isinstance(value, Mapping):
        return _media_in(value) or {key: plain(each) for key, each in value.items()}
    return str(value) if isinstance(value, Path) else value


def named_file(value: object) -> Media | None:
    """If it is the path of an image or a sound."""
    is_path = isinstance(value, str) and len(value) < 255 and SAMPLE_FILE.fullmatch(value)
    path = Path(str(value)).expanduser() if is_path else None
    return Media(path.suffix, path.absolute()) if path else None


def size_of(value: object) -> int:
    if isinstance(value, Media):
        return sys.getsizeof(value.content)
    return value.nbytes if isinstance(value, np.ndarray) else sys.getsizeof(value)


def content_of(value: object) -> bytes | str:
    """Equal for equal values."""
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value)


def _stacked(values: list[Any] | tuple[Any, ...]) -> Any:
    if all(type(each) in (int, float, bool) for each in values):
        return np.array(values)
    items = list(map(plain, values))
    is_even = all(map(is_numeric, items)) and len(set(map(np.shape, items))) == 1
    return np.array(items) if is_even else items


def _media_in(record: Mapping[str, Any]) -> Media | None:
    """As `datasets` gives a file that is not decoded, or a sound that is."""
    if {"array", "sampling_rate"} <= record.keys():
        from scipy.io import wavfile

        wavfile.write(
            encoded := io.BytesIO(),
            int(record["sampling_rate"]),
            np.asarray(as_array(record["array"]), np.float32),
        )
        return Media(".wav", encoded.getvalue())
    if record.keys() != {"bytes", "path"}:
        return None
    file = named_file(record["path"])
    if content := record["bytes"]:
        is_sound = content.startswith((b"fLaC", b"OggS", b"ID3")) or content[8:12] == b"WAVE"
        return Media(file.suffix if file else ".wav" if is_sound else ".png", content)
    if not file:
        raise BadData(f"'{record['path']}' is neither an image nor audio.", "Leave its column out.")
    return file
