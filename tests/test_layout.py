"""What import-linter cannot hold of the layout."""

import re
from collections import Counter


def test_no_folder_of_the_source_has_more_than_ten_modules(pytestconfig):
    modules = pytestconfig.rootpath.glob("[a-z]*/quantbench*/**/[!_]*.py")
    counts = Counter(each.parent for each in modules if each.parent.name != "versions")

    assert len(counts) > 5
    assert [folder for folder, count in counts.items() if count > 10] == []


def test_no_benchmark_imports_from_the_tests(pytestconfig):
    sources = [each.read_text() for each in pytestconfig.rootpath.glob("benchmarks/**/*.py")]

    assert sources
    assert re.findall(r"(?:from|import) tests\b.*", "".join(sources)) == []
