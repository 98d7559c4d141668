"""Find the manual's blocks of code, and run them as a reader would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.e2e.commands import hasty

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
HASTY = (sys.executable, hasty.__file__)
USUAL_SERVER = "http://127.0.0.1:8000"

# They need the network, a container engine or a vendor's files; or they have tests of their own.
_LEFT_OUT = re.compile(
    r"^(make|source|cp|pip|docker|(\.venv/bin/)?python) | hf:| pipeline/| trtexec "
    r"|^quantbench (example|serve|worker|doctor --self-test)"
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def lines_of(page):
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()


def script_of(page):
    return "\n".join(line for line in lines_of(page) if not _LEFT_OUT.search(line))


def follow(script, folder, url=USUAL_SERVER):
    """Stops at the first command that fails."""
    preamble = f'quantbench() {{ {shlex.join(HASTY)} "$@"; }}\n'
    preamble += 'curl() { command curl -fsS --noproxy "*" "$@"; }\n'
    done = subprocess.run(
        ["bash", "-ec", preamble + script.replace(USUAL_SERVER, url)],
        cwd=folder,
        env=os.environ | {"MANUAL_SERVER": url},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done
