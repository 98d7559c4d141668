"""Load a model on a runtime, in the test's own process."""

import onnx

from quantbench.schema.options.targets import RuntimeOptions
from quantbench_workers.runtimes.base import Setup, Shapes
from quantbench_workers.runtimes.registry import RUNTIMES


def planned(runtime, **options):
    return next(
        RuntimeOptions.model_validate({runtime: options} if options else {}).targets(runtime)
    )


def setup_for(runtime, *calls, options=None, **settings):
    options = planned(runtime, **(options or {})).options
    return Setup(threads=1, options=options, shapes=Shapes.spanning(calls), **settings)


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def load(runtime, path, *calls, **settings):
    return RUNTIMES[runtime].load(path, setup_for(runtime, *calls, **settings))
