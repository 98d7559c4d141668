"""Installing as a user does: from the package index, with no wheels of this machine's on offer."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = ("3.11", "3.12", "3.13")


def users_environment():
    local = re.compile("(PIP|UV)_(FIND_LINKS|EXTRA_INDEX|CONSTRAINT)|PYTHONPATH|MAKE|QUANTBENCH_")
    kept = {name: value for name, value in os.environ.items() if not local.match(name)}
    return kept | {"PIP_CONFIG_FILE": os.devnull}


def resolve(python, *arguments, also=""):
    """Give each package's version, for x86 Linux. `also` are further requirements."""
    command = [sys.executable, "-m", "uv", "pip", "compile", *arguments, "-", "--quiet"]
    command += ["--config-file", "uv.toml", "--python-version", python]
    command += ["--python-platform", "x86_64-manylinux_2_36", "--no-annotate", "--no-header"]
    done = subprocess.run(
        command, input=also, cwd=ROOT, env=users_environment(), capture_output=True, text=True
    )
    if done.returncode:
        raise LookupError(done.stderr)
    return pins_in(done.stdout)


def resolve_extras(python, extras, *arguments, also=""):
    flags = [f"--extra={extra}" for extra in extras.split(",")]
    return resolve(python, "pyproject.toml", *flags, *arguments, also=also)


def pins_in(text):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))
