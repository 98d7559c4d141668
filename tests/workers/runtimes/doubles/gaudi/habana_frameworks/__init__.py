"""Stands in for Intel's Gaudi software. The CPU computes, and each call is written to a log."""

import fcntl
import json
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import torch as _torch

from quantbench_workers.runtimes.torch.devices import Hpu

Hpu.type = "cpu"


def note(what, **facts):
    with Path(os.environ["GAUDI_LOG"]).open("a") as log:
        print(json.dumps({"pid": os.getpid(), "what": what, **facts}), file=log)


def set_device(index):
    """Like Intel's, it keeps to a module that the environment already names."""
    note("set_device")
    os.environ.setdefault("HLS_MODULE_ID", os.environ["HABANA_VISIBLE_MODULES"].split(",")[index])


def is_available():
    note("is_available")
    return True


@cache
def acquire():
    """As on a real card, a second process fails while the first lives."""
    module = os.environ["HLS_MODULE_ID"]
    descriptor = os.open(f"{os.environ['GAUDI_LOG']}.{module}", os.O_CREAT)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    note("acquire", module=module, spares_memory=int(os.environ.get("WORLD_SIZE", 1)) > 1)


def noting(what, result=None):
    def function(*arguments, **_):
        acquire()
        note(what)
        return arguments[0] if result == "first" else result

    return function


class FusedAdamW(_torch.optim.AdamW):
    def step(self):
        note("fused adam")
        super().step()


class FusedClipNorm:
    def __init__(self, parameters, max_norm):
        self.max_norm = max_norm

    def clip_norm(self, parameters):
        note("fused clip")
        _torch.nn.utils.clip_grad_norm_(parameters, self.max_norm)


_MODULES = {
    "torch": {},
    "torch.core": {"mark_step": noting("mark_step")},
    "torch.hpu": {
        "is_available": is_available,
        "set_device": set_device,
        "synchronize": noting("synchronize"),
        "wrap_in_hpu_graph": noting("graph", "first"),
        "ModuleCacher": lambda: noting("training graph"),
    },
    "torch.distributed": {},
    "torch.distributed.hccl": {},
    "torch.hpex": {},
    "torch.hpex.optimizers": {"FusedAdamW": FusedAdamW},
    "torch.hpex.normalization": {"FusedClipNorm": FusedClipNorm},
}
for _name, _members in _MODULES.items():
    _module = sys.modules[f"{__name__}.{_name}"] = ModuleType(f"{__name__}.{_name}")
    vars(_module).update(_members, __path__=[])
    _parent, _, _own = _module.__name__.rpartition(".")
    setattr(sys.modules[_parent], _own, _module)

_lists = (os.environ.get(f"PT_HPU_AUTOCAST_{x}_OPS_LIST") for x in ("LOWER_PRECISION", "FP32"))
note(
    "import",
    lazy=os.environ.get("PT_HPU_LAZY_MODE"),
    modules=os.environ.get("HABANA_VISIBLE_MODULES"),
    lists=[Path(path).read_text().split() if path else None for path in _lists],
)
