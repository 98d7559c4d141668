"""New views of images. The float model says what each should give, so they need no labels."""

import math

import numpy as np

from quantbench_workers.arrays import Array, Tensors

_CHANNELS = (1, 3, 4)
_SMALLEST_SIDE = 16  # below this, a crop is no longer the same kind of image
_SMALLEST_CROP = 0.15  # of the area
# A few hundred images excite too few of a network's features, however they are cropped.
# So some views are far from natural. These are their shares.
_RECOLOURED, _UPSIDE_DOWN, _BLENDED = 0.3, 0.25, 0.4


def picture_axes(array: Array) -> tuple[int, int] | None:
    """The axes of height and width, if the array looks like a batch of images."""
    if array.ndim == 4 and array.dtype.kind == "f":
        for channels, axes in ((1, (2, 3)), (3, (1, 2))):
            sides = [array.shape[axis] for axis in axes]
            if array.shape[channels] in _CHANNELS and min(sides) >= _SMALLEST_SIDE:
                return axes
    return None


def holds_pictures(feeds: Tensors) -> bool:
    return any(map(picture_axes, feeds.values()))


def new_views(feeds: Tensors, others: Tensors, rng: np.random.Generator) -> Tensors:
    """Some are blended with `others`. An image and its mask get the same view."""
    seed, views = rng.integers(2**32), dict(feeds)
    for name, array in feeds.items():
        if axes := picture_axes(array):
            same = np.random.default_rng(seed)
            pairs = zip(array[:, None], others[name][:, None], strict=True)
            views[name] = np.concatenate([_view(*pair, axes, same) for pair in pairs])
    return views


def _view(picture: Array, other: Array, axes: tuple[int, int], rng: np.random.Generator) -> Array:
    view = _cropped(picture, axes, rng)
    if rng.random() < _BLENDED and picture.shape == other.shape:
        share, mean = float(rng.uniform(0.3, 0.7)), view.mean()
        blend = share * view + (1 - share) * _cropped(other, axes, rng)
        with_full_contrast = mean + (blend - blend.mean()) / math.hypot(share, 1 - share)
        view = with_full_contrast.clip(picture.min(), picture.max())
    if rng.random() < _RECOLOURED:
        channels = 1 if axes == (2, 3) else 3
        view = view.take(rng.random(max(_CHANNELS))[: view.shape[channels]].argsort(), channels)
    return view


def _cropped(picture: Array, axes: tuple[int, int], rng: np.random.Generator) -> Array:
    side, skew = np.sqrt(rng.uniform(_SMALLEST_CROP, 1)), np.exp(rng.uniform(-0.14, 0.14))
    for axis, share, flips in zip(
        axes, (side * skew, side / skew), (_UPSIDE_DOWN, 0.5), strict=True
    ):
        size = picture.shape[axis]
        span = min(share, 1) * (size - 1)
        places = rng.uniform(0, size - 1 - span) + np.linspace(0, span, size)
        if rng.random() < flips:
            places = places[::-1]
        before = np.minimum(places.astype(int), size - 2)
        blend = (places - before).astype(picture.dtype).reshape(-1, *[1] * (3 - axis))
        low = picture.take(before, axis)
        picture = low + blend * (picture.take(before + 1, axis) - low)
    return picture
