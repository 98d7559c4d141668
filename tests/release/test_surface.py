"""A program written against a release keeps working: the surface only grows."""

import copy

import pytest

from benchmarks.harness.stacks import open_stack
from tests.release.breaks import breaks
from tests.release.releases import RELEASES, surface_of
from tests.release.surface import surface


def test_all_that_was_released_is_still_there(tmp_path):
    with open_stack("embedded", tmp_path) as stack:
        today = surface(stack.start_server("--workers=0").url)

    assert {each.name: breaks(surface_of(each), today) for each in RELEASES} == {
        each.name: [] for each in RELEASES
    }


GONE = object()
NEW = {"names": ["--new"], "by_position": False, "required": False, "default": None}
SPEC, RESULT = "spec/properties", "result/$defs"


def changed(path, value):
    """The first release's surface, with one change."""
    new = copy.deepcopy(surface_of(RELEASES[0]))
    *steps, last = (int(each) if each.isdecimal() else each for each in path.split("/"))
    holder = new
    for step in steps:
        holder = holder[step.replace("|", "/") if isinstance(step, str) else step]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value(holder[last]) if callable(value) else value
    return new


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("python/Result.variants.quality_on", GONE, "quality_on is gone"),
        ("python/Client.run.jobs.title", GONE, "title is gone"),
        ("python/Client.download", lambda old: old[::-1], "has moved"),
        ("python/Client.wait/2/default", "True", "progress has another default"),
        ("python/Client.wait", lambda old: [*old, NEW | {"required": True}], "new and required"),
        ("commands/quantbench alert accept", GONE, "accept is gone"),
        ("commands/quantbench serve/1/names", ["--listen"], "--port is gone"),
        ("commands/quantbench serve/1/maximum", 1024, "--port takes less"),
        ("commands/quantbench show/1/choices", ["table"], "--format takes less"),
        ("openapi/paths/|api|v1|runs/get", GONE, "GET /api/v1/runs is gone"),
        ("openapi/paths/|api|v1|runs/get/parameters/0/required", True, "cursor is now required"),
        ("openapi/components/schemas/Alert/properties/message", GONE, "message is gone"),
        (f"{SPEC}/max_drop", GONE, "spec.max_drop is gone"),
        (f"{SPEC}/max_drop/maximum", 50, "spec.max_drop takes less"),
        (f"{SPEC}/max_drop/default", 2, "spec.max_drop has another default"),
        (f"{SPEC}/workload/enum", ["inference"], "spec.workload takes less"),
        ("spec/$defs/Variant/anyOf/0/enum", lambda old: old[:-1], "spec.variants[] takes less"),
        ("spec/required", ["seed"], "spec.seed is now required"),
        (f"{RESULT}/Quality/properties/agreement", GONE, "agreement is gone"),
        (f"{RESULT}/Quality/properties/sqnr_db/type", "null", "sqnr_db may be of another type"),
    ],
)
def test_each_kind_of_break_is_noticed(path, value, complaint):
    found = breaks(surface_of(RELEASES[0]), changed(path, value))

    assert any(complaint in each for each in found), found


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("python/run", []),
        ("commands/quantbench run", lambda old: [*old, NEW]),
        (f"{SPEC}/max_kl", {"type": "number"}),
        (f"{SPEC}/max_drop/maximum", GONE),
        (f"{SPEC}/workload/enum", lambda old: [*old, "decoding"]),
        (f"{RESULT}/Quality/properties/kl", {"type": "number"}),
    ],
)
def test_growth_is_no_break(path, value):
    assert breaks(surface_of(RELEASES[0]), changed(path, value)) == []
