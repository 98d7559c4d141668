"""What tests of every part need."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def missing(what):
    """Skip for want of a service or program, except under CI, which must have them all."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI may skip nothing")
    pytest.skip(f"{what} is missing")


def quantbench(*arguments, **options):
    """Run the command line as a user would."""
    command = [sys.executable, "-m", "quantbench_cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def start_sleeper(stack, **settings):
    path = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])])
    )
    program = (sys.executable, "-m", "tests.e2e.service.sleeper")
    return stack.start(["worker"], settings | {"PYTHONPATH": path}, program)
