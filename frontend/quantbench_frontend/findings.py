"""Findings arranged for reading, on the page and in the terminal alike."""

from typing import NamedTuple

from quantbench.result import Finding, Result

# These do not say why one variant is no faster than another.
_ASIDES = {
    *("accuracy-loss", "fixed-batch", "fp16-overflow", "int8-saturation", "noisy-machine"),
    *("restricted-cores", "unfused-batchnorm", "untuned-kernels"),
}


class Group(NamedTuple):
    variants: tuple[str, ...]
    findings: list[Finding]


def grouped_findings(result: Result, *, asides: bool) -> list[Group]:
    """What is said of several variants in the same words is said once."""
    said: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
    for variant in result.variants:
        for finding in variant.findings:
            if (finding.code in _ASIDES) == asides:
                key = finding.target, f"{finding.message} {finding.remedy} {finding.spec}"
                said.setdefault(key, (finding, []))[1].append(variant.name)
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding, names in said.values():
        groups.setdefault(tuple(names), []).append(finding)
    return [Group(*each) for each in groups.items()]
