import os

import pytest


@pytest.fixture(autouse=True)
def _children_find_the_doubles(pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)


@pytest.fixture
def one_thread(monkeypatch):
    """On tiny models a second thread only waits, and for long if another test has its core."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
