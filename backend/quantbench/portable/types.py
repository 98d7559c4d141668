"""Names for the types that recur."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Settings = dict[str, Any]  # a part of settings.json
