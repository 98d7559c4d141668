"""The recordings of each release, which `record.py` made."""

import json
import tarfile
from functools import cache
from pathlib import Path

import jsonschema

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/surface.json"))


@cache
def surface_of(release):
    return json.loads((release / "surface.json").read_text())


def unpack_home(release, to):
    """Give what its server told."""
    with tarfile.open(release / "home.tar.xz") as archive:
        archive.extractall(to, filter="data")
    return json.loads((to / "told.json").read_text())


@cache
def _result_validator(release):
    schema = surface_of(release)["result"]
    return jsonschema.validators.validator_for(schema)(schema)


def check_released_clients_read(result):
    """For a run that every release could make. The first knows only its own choices."""
    for release in RELEASES:
        _result_validator(release).validate(result)
