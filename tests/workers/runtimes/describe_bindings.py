"""Print what TensorRT's real bindings have under each dotted name given. Run as a script."""

import inspect
import json
import re
import sys

import tensorrt_bindings


def signatures(thing):
    """The parameters of each overload, as [name, whether it has a default]."""
    if inspect.isfunction(thing):
        return [[[name, False] for name in inspect.signature(thing).parameters]]
    lists = re.findall(r"^\s*(?:\d\. )?\w+\((.*)\) -> ", thing.__doc__ or "", re.MULTILINE)
    cleaned = (re.sub(r"<[^>]*>", "_", each) for each in lists)
    return [[[x, bool(y)] for x, y in re.findall(r"(\w+): [^,=]+(=)?", each)] for each in cleaned]


def describe(path):
    thing = tensorrt_bindings
    for name in path.split("."):
        if not hasattr(thing, name):
            return None
        thing = getattr(thing, name)
    return {"signatures": signatures(thing), "settable": bool(getattr(thing, "fset", None))}


described = {path: describe(path) for path in sys.argv[1:]}
print(json.dumps({"version": tensorrt_bindings.__version__, "names": described}))
