"""Findings arranged for reading, on the page and in the terminal alike."""

from collections.abc import Sequence
from typing import NamedTuple

from quantbench.schema.result import Finding, Result

_CAUSES = {
    "int8-not-executed": "Quantized layers ran in float",
    "slow-int8-kernels": "The int8 kernels are slow",
    "no-int8-instructions": "No int8 instructions ran",
    "no-16bit-instructions": "There are no 16-bit instructions",
    "provider-fallback": "Nodes ran on another device",
    "conversion-overhead": "Conversions eat the gain",
    "no-sparse-kernels": "There are no sparse kernels",
    "sparse-not-chosen": "Layers stayed dense",
    "speedup-ceiling": "Only part of the time can gain",
    "overhead-bound": "The work is too small for the device",
    "no-known-cause": "No cause was found",
}
# These do not say why one variant is no faster than another.
_ASIDES = {
    "accuracy-loss": "Accuracy is lost",
    "fixed-batch": "The batch size is fixed",
    "fp16-overflow": "Values overflow fp16",
    "int8-saturation": "The int8 kernels overflow",
    "noisy-machine": "The machine was busy",
    "restricted-cores": "There are fewer cores than threads",
    "unfused-batchnorm": "BatchNorm ran on its own",
    "untuned-kernels": "The kernels are not tuned",
}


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
    for variant in result.variants:
        for finding in variant.findings:
            if (finding.code in _ASIDES) == asides:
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
        Cause(title_of(code), [*dict.fromkeys(x for each in own for x in each.variants)], own)
        for code, own in by_code.items()
    )
    return sorted(causes, key=lambda cause: -len(cause.variants))


def title_of(code: str) -> str:
    return (_CAUSES | _ASIDES).get(code, code)
