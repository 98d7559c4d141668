"""Findings arranged for reading, on the page and in the terminal alike."""

from collections.abc import Sequence
from typing import NamedTuple

from quantbench.analysis.findings.case import FindingKind
from quantbench.analysis.findings.registry import KINDS
from quantbench.schema.result import Finding, Result


class Group(NamedTuple):
    variants: tuple[str, ...]
    findings: list[Finding]


class Cause(NamedTuple):
    title: str
    variants: list[str]
    groups: list[Group]


def grouped_findings(result: Result, *, asides: bool) -> list[Group]:
    """What is said of several variants in the same words is said once."""
    said: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
    recommended = result.recommendation and result.recommendation.variant
    for variant in result.variants:
        for finding in variant.findings:
            is_slow = _kind_of(finding.code).is_cause and variant.name != recommended
            if is_slow != asides:
                key = finding.target, f"{finding.message} {finding.remedy} {finding.spec}"
                said.setdefault(key, (finding, []))[1].append(variant.name)
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding, names in said.values():
        groups.setdefault(tuple(names), []).append(finding)
    return [Group(*each) for each in groups.items()]


def by_cause(groups: Sequence[Group]) -> list[Cause]:
    """For too many findings to read through. The cause that most variants have comes first."""
    by_code: dict[str, list[Group]] = {}
    for names, findings in groups:
        for each in findings:
            by_code.setdefault(each.code, []).append(Group(names, [each]))
    causes = (
        Cause(
            _kind_of(code).title,
            [*dict.fromkeys(variant for each in own for variant in each.variants)],
            own,
        )
        for code, own in by_code.items()
    )
    return sorted(causes, key=lambda cause: -len(cause.variants))


def _kind_of(code: str) -> FindingKind:
    return KINDS.get(code) or FindingKind(code, code, is_cause=True)  # as of a later release
