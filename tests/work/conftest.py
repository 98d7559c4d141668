import os

import pytest


@pytest.fixture(autouse=True)
def _children_find_the_doubles(pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
