"""What a rule may look at."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic import JsonValue

from quantbench.analysis.profiles import GOOD_SPEEDUP, worth_explaining
from quantbench.schema.evidence import Observed
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import device_kinds
from quantbench.schema.result import (
    Finding,
    Measurement,
    Phase,
    Profile,
    Quality,
    Target,
    VariantResult,
)
from quantbench.schema.spec import Spec


class FindingKind(NamedTuple):
    code: str
    title: str
    is_cause: bool  # whether it can be why one variant is no faster than another


@dataclass(frozen=True)
class Case:
    """One variant that ran on one target."""

    variant: VariantResult
    baseline: VariantResult
    target: Target
    observed: Observed
    observed_of_baseline: Observed
    quality: Quality | None  # None in a result that another tool measured
    spec: Spec
    random_inputs: bool
    bytes_a_second: Mapping[int, float] = field(default_factory=dict)  # of memory, by threads
    file_name: str = ""  # of one that was brought

    @property
    def measurements(self) -> list[Measurement]:
        return [each for each in self.variant.measurements if each.target == self.target.id]

    @cached_property
    def focus(self) -> Measurement | None:
        """The measurement that the findings about speed explain."""
        return worth_explaining(self.measurements)

    @property
    def profile(self) -> Profile | None:
        if self.focus:
            return self.variant.profile_at(self.target.id, self.focus)
        return next((each for each in self.variant.profiles if each.target == self.target.id), None)

    @property
    def baseline_profile(self) -> Profile | None:
        return self.baseline.profile_at(self.target.id, self.focus) if self.focus else None

    def timed_in(self, phase: Phase) -> Measurement | None:
        return next((x for x in self.measurements if x.phase == phase and x.latency_ms), None)

    @property
    def stores_weights_alone(self) -> bool:
        """Whether its integers are meant for kernels that take float activations."""
        is_brought_decoder = self.timed_in("decode") is not None and not self.variant.steps
        return is_brought_decoder or any(step.weight_bits for step in self.variant.steps)

    @property
    def disappoints(self) -> bool:
        speedup = self.focus.speedup if self.focus else None
        return self.variant.name != BASELINE and bool(speedup and speedup.value < GOOD_SPEEDUP)

    @property
    def may_disappoint(self) -> bool:
        """It does, or there is no speed-up to tell by."""
        is_unknown = not (self.focus and self.focus.speedup)
        return self.disappoints or (is_unknown and self.variant.name != BASELINE)

    @property
    def is_on_cpu(self) -> bool:
        return device_kinds(self.target.runtime) == ("cpu",)

    @property
    def lacks_sparse_kernels(self) -> bool:
        return self.target.environment.get("sparse_kernels") is False

    @property
    def is_pruned_in_vain(self) -> bool:
        """If so, that alone is why it is not faster, and other causes explain none of its time."""
        layers = self.profile.layers if self.profile else ()
        only_pruned = any(x.sparse for x in layers) and all(x.weights != "integer" for x in layers)
        return only_pruned and self.lacks_sparse_kernels

    def finding(
        self,
        kind: FindingKind,
        message: str,
        remedy: str,
        evidence: dict[str, JsonValue],
        explains_ms: float | None = None,
        spec: dict[str, JsonValue] | None = None,
        at: Measurement | None = None,
    ) -> Finding:
        """One that explains time says at which point, unless that is the first."""
        at = at or self.focus
        if explains_ms is not None and at and at is not self.measurements[0]:
            threads = f", threads {at.threads}" if self.is_on_cpu else ""
            message += f" This is at {at.describe_size()}{threads}."
        return Finding(
            code=kind.code,
            target=self.target.id,
            message=message,
            evidence=evidence,
            remedy=remedy,
            explains_ms=explains_ms,
            spec=spec,
        )


def named(names: Iterable[str], most: int = 3) -> str:
    """Such as 'a, b, c and 4 more'."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
