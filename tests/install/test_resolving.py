"""Every set of packages that we tell anyone to install exists on the index."""

import re

import pytest

from tests.install.index import PROJECT, PYTHONS, ROOT, pins_in, resolve, resolve_extras

pytestmark = pytest.mark.install

PINNED = "--constraint=constraints.txt"
EXTRAS = {
    f"{file}:{number}": extras
    for file in ("Makefile", "Dockerfile", "docker-compose.yml")
    for number, extras in enumerate(
        re.findall(r'EXTRAS ?\??[=:] ?"?([\w,-]+)', (ROOT / file).read_text())
    )
} | {"all": ",".join(PROJECT["optional-dependencies"])}


def test_each_file_that_names_extras_is_understood():
    assert len({name.partition(":")[0] for name in EXTRAS}) == 4


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("where", EXTRAS)
def test_the_extras_resolve_and_all_that_they_bring_is_pinned(where, python):
    resolved = resolve_extras(python, EXTRAS[where], PINNED)

    assert "onnx" in resolved
    assert resolved.items() <= pins_in((ROOT / "constraints.txt").read_text()).items()


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("file", sorted(each.name for each in ROOT.glob("requirements/*.txt")))
def test_each_requirements_file_resolves(file, python):
    assert "onnx" in resolve(python, f"requirements/{file}")


def test_the_example_needs_nothing_heavy():
    heavy = re.compile("torch|tvm|cuda|nvidia-(?!ml-py)|pytest|playwright")

    assert list(filter(heavy.search, resolve_extras(PYTHONS[0], "example", PINNED))) == []


@pytest.mark.parametrize(
    ("extra", "clashing"),
    [
        *((extra, "torch==2.10.0") for extra in ("cuda", "tensorrt", "tvm-cuda")),
        ("tensorrt", "tensorrt-cu13>=11"),
    ],
)
def test_nvidias_extras_refuse_builds_that_clash_with_them(extra, clashing):
    with pytest.raises(LookupError, match="unsatisfiable"):
        resolve_extras(PYTHONS[0], extra, also=clashing)
