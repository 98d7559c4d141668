"""Keep the service's secrets from the processes that open users' files."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_SECRET = re.compile(
    r"^(AWS_|PG|CELERY_|QUANTBENCH_\w+_URL$)"
    r"|(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|CREDENTIALS?|AUTH)(_|$)",
    re.IGNORECASE,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]*@")
_FOR_THE_HUB = re.compile("HF_.*|HUGGING_?FACE_.*|(HTTPS?|ALL)_PROXY", re.IGNORECASE)
_PR_SET_DUMPABLE = 4
_added: ContextVar[Mapping[str, str] | None] = ContextVar("added", default=None)


def harmless_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (_SECRET.search(name) or _URL_WITH_PASSWORD.search(value))
    }
    # Looking for pydantic's plugins reads every installed package.
    return {**kept, **(_added.get() or {}), "PYDANTIC_DISABLE_PLUGINS": "1"}


@contextmanager
def for_children(variables: Mapping[str, str]) -> Iterator[None]:
    """The children that this block starts get these, and this process does not."""
    token = _added.set(variables)
    try:
        yield
    finally:
        _added.reset(token)


def hub_credentials() -> dict[str, str]:
    """For a process that downloads, and opens nothing."""
    return {name: value for name, value in os.environ.items() if _FOR_THE_HUB.fullmatch(name)}


def hide_from_children(hide: bool = True) -> None:
    """Otherwise they could read this process's environment and memory under /proc."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, int(not hide), 0, 0, 0)
