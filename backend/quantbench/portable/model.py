"""The bundle's model, loaded with the settings that it was measured with."""

import json
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from quantbench.portable.inputs import arrays
from quantbench.portable.types import Array, Settings, Tensors


class Model:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.settings: Settings = json.loads((self.folder / "settings.json").read_bytes())
        self.classes: list[str] = self.settings["classes"]
        self.reading: Settings = self.settings["preprocessing"]
        self.task: Settings = self.settings["task"]
        runtime = self.settings["runtime"]
        load = import_module(f"{__package__}.runtimes.{runtime['module']}").load
        if not (file := self.folder / self.settings["file"]).is_file():
            raise FileNotFoundError(f"'{file}' is missing. Copy the whole folder.")
        try:
            self._call: Callable[[Tensors], Tensors] = load(file, runtime)
        except Exception as error:  # a runtime's errors share no narrower base class
            raise OSError(f"The model cannot be loaded. {_one_line(error)}") from error

    def call(self, feeds: Tensors) -> Tensors:
        """One call of the file, on arrays that are just as it takes them."""
        try:
            return self._call(feeds)
        except Exception as error:
            raise ValueError(f"The model cannot run on this input. {_one_line(error)}") from error

    def samples(self, given: Sequence[str]) -> Iterator[Tensors]:
        """Preprocess what the user gave. An .npz holds arrays that need no preprocessing."""
        kind = self.reading["module"]
        is_a_sentence = kind == "text" and " " in given[0]
        if kind == "arrays" or (given[0].endswith(".npz") and not is_a_sentence):
            yield from arrays.read(self.settings["inputs"], given)
        else:
            read = import_module(f"{__package__}.inputs.{kind}").read
            yield from read(self.folder, self.reading, given)

    def run(self, sample: Tensors) -> Tensors:
        """The outputs for one sample, with the batch first. A fixed batch is filled with copies."""
        size, inputs = self.settings["fixed_batch"] or 1, self.settings["inputs"]
        outputs = self.call({x: _batch_of(sample[x], size, inputs[x]) for x in inputs})
        axes, rows = self.settings["output_batch_axes"], slice(1 if size > 1 else None)
        return {
            name: np.moveaxis(np.atleast_1d(values), axes.get(name, 0), 0)[rows]
            for name, values in outputs.items()
        }

    def name_of(self, number: int) -> str:
        return self.classes[number] if 0 <= number < len(self.classes) else str(number)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _batch_of(values: Array, size: int, wanted: Settings) -> Array:
    axis = wanted["batch_axis"]
    if not wanted["whole"]:
        values = np.expand_dims(values, axis or 0)
    if axis is not None:
        values = values.repeat(size, axis)
    if wanted["dtype"] == "str":
        return values.astype(str).astype(object)
    return np.asarray(values, wanted["dtype"], order="C")
