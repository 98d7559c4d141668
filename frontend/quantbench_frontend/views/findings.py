"""Findings arranged for reading, on the page and in the terminal alike. Nothing is said twice."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from quantbench.analysis.findings.case import FindingKind
from quantbench.analysis.findings.registry import KINDS
from quantbench.schema.result import Finding, Result


class Found(NamedTuple):
    variant: str
    target: str  # its label, or "" if the run measured only one
    finding: Finding


class Statement(NamedTuple):
    """A message or a remedy, with all that it is said of."""

    text: str
    about: list[Found]

    @property
    def subjects(self) -> list[tuple[list[str], str]]:
        """Variants, with the targets on which it holds for all of them."""
        targets: dict[str, dict[str, None]] = {}
        for each in self.about:
            targets.setdefault(each.variant, {})[each.target] = None
        variants: dict[str, list[str]] = {}
        for name, own in targets.items():
            variants.setdefault(" and ".join(own), []).append(name)
        return [(names, where) for where, names in variants.items()]

    @property
    def whom(self) -> str:
        """Such as 'int8, sparse on onnxruntime-cpu'."""
        each = (", ".join(names) + (where and f" on {where}") for names, where in self.subjects)
        return "; ".join(each)

    @property
    def trials(self) -> list[Found]:
        """One for each spec that tries the remedy."""
        return [*{str(x.finding.spec): x for x in self.about if x.finding.spec}.values()]


class Cause(NamedTuple):
    code: str
    title: str
    messages: list[Statement]
    remedies: list[Statement]

    @property
    def advice(self) -> list[tuple[str, Statement]]:
        """Each remedy with its label, which says whom it is for if there are several."""
        several = len(self.remedies) > 1
        return [(f"What to do{f' for {x.whom}' if several else ''}", x) for x in self.remedies]

    @property
    def variants(self) -> list[str]:
        return [*dict.fromkeys(x.variant for each in self.messages for x in each.about)]


class Section(NamedTuple):
    name: str
    title: str
    causes: list[Cause]


def finding_sections(result: Result) -> list[Section]:
    best = result.recommendation
    recommended = best and (best.variant, best.target)
    several = sum(each.status == "ok" for each in result.targets) > 1
    labels = {each.id: each.label if several else "" for each in result.targets}
    slow: list[Found] = []
    asides: list[Found] = []
    for variant in result.variants:
        for each in variant.findings:
            is_slow = _kind_of(each.code).is_cause and (variant.name, each.target) != recommended
            finding = _unnamed(each, result.target(each.target).runtime) if several else each
            (slow if is_slow else asides).append(Found(variant.name, labels[each.target], finding))
    said: dict[str, Statement] = {}
    sections = [
        Section("findings", "Why the others are not faster", [*_causes(slow, said)]),
        Section("asides", "Also worth knowing", [*_causes(asides, said)]),
    ]
    return [each for each in sections if each.causes]


def _unnamed(finding: Finding, runtime: str) -> Finding:
    """Its subject names the runtime, so what holds for several of them can be said once."""
    message = re.sub(f"^{re.escape(runtime)} ", "The runtime ", finding.message)
    return finding.model_copy(update={"message": message})


def _causes(found: Sequence[Found], said: dict[str, Statement]) -> Iterator[Cause]:
    """In the order of their first findings, which are ranked by the time that they explain."""
    for code in dict.fromkeys(each.finding.code for each in found):
        own = [each for each in found if each.finding.code == code]
        messages = _statements(own, lambda finding: finding.message, said)
        remedies = _statements(own, lambda finding: finding.remedy, said)
        yield Cause(code, _kind_of(code).title, messages, remedies)


def _statements(
    found: Sequence[Found], read: Callable[[Finding], str], said: dict[str, Statement]
) -> list[Statement]:
    by_text: dict[str, list[Found]] = {}
    for each in found:
        by_text.setdefault(read(each.finding), []).append(each)
    statements = []
    for text, about in by_text.items():
        first = said.setdefault(text, Statement(text, about))
        words = text if first.about is about else f"The same as for {first.whom}, above."
        statements.append(Statement(words, about))
    return statements


def _kind_of(code: str) -> FindingKind:
    return KINDS.get(code) or FindingKind(code, code, is_cause=True)  # as of a later release
