"""The targets of one run or of several, each under a letter, with the charts that compare them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from string import ascii_uppercase
from typing import NamedTuple

from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import Measurement, Result, Target, VariantResult
from quantbench_frontend.figures import charts
from quantbench_frontend.figures.entries import Entry
from quantbench_frontend.figures.speed.batch import swept
from quantbench_frontend.palette import Look, looks_by_name
from quantbench_frontend.views.profiles import SideBySide
from quantbench_frontend.views.sweep import headline, measurements_on, sizes_in_all

_READABLE_ENTRIES = 12


class ComparedTarget(NamedTuple):
    letter: str
    run: str
    result: Result
    target: Target


@dataclass(frozen=True)
class TargetComparison:
    """What is wanted and is not there gives way to the default."""

    runs: Mapping[str, Result]  # by what to call each
    wanted_variants: Collection[str] = ()
    wanted_size: str | None = None  # such as 'batch size 8, sequence 128'
    added: str | None = None  # a run that was not there when the variants were chosen

    @cached_property
    def _measured(self) -> list[tuple[str, Result, Target]]:
        every = ((name, run, target) for name, run in self.runs.items() for target in run.targets)
        return [each for each in every if each[2].status == "ok"]

    @cached_property
    def sites(self) -> list[ComparedTarget]:
        return [
            ComparedTarget(letter, *measured)
            for letter, measured in zip(ascii_uppercase, self._measured, strict=False)
        ]

    @property
    def sites_left_out(self) -> int:
        return len(self._measured) - len(self.sites)

    @cached_property
    def looks(self) -> dict[str, Look]:
        return looks_by_name(each.name for run in self.runs.values() for each in run.variants)

    @cached_property
    def variants(self) -> list[str]:
        """By default all or, where that would crowd the charts, fp32 and the recommended ones."""
        if wanted := [name for name in self.looks if name in self.wanted_variants]:
            return [name for name in self.looks if name in wanted or self._is_new(name)]
        if sum(len(site.result.variants) for site in self.sites) <= _READABLE_ENTRIES:
            return list(self.looks)
        best = (run.recommendation.variant for run in self.runs.values() if run.recommendation)
        return list(dict.fromkeys([BASELINE, *best]))

    @cached_property
    def sizes(self) -> list[str]:
        return sizes_in_all(
            [x for variant in site.result.variants for x in _timed_on(variant, site)]
            for site in self.sites
        )

    @property
    def size(self) -> str | None:
        return self.wanted_size if self.wanted_size in self.sizes else next(iter(self.sizes), None)

    @cached_property
    def entries(self) -> list[Entry]:
        entry = partial(Entry, among_runs=len(self.runs) > 1)
        return [
            entry(x.result, x.target.id, variant, self.looks[name], self._at(variant, x), x.letter)
            for name in self.variants
            for x in self.sites
            for variant in x.result.variants
            if variant.name == name
        ]

    @property
    def entry_looks(self) -> dict[str, Look]:
        return {each.name: each.look for each in self.entries}

    @cached_property
    def layers(self) -> SideBySide | None:
        profiles = {
            each.name: profile
            for each in self.entries
            if each.timed and (profile := each.variant.profile_at(each.target, each.timed))
        }
        return SideBySide(profiles) if profiles and self.size else None

    @property
    def profiled_sizes(self) -> list[str]:
        """A run profiles only some of the sizes that it times."""
        profiled = {
            timed.describe_size()
            for site in self.sites
            for variant in site.result.variants
            for timed in _timed_on(variant, site)
            if variant.name in self.variants and variant.profile_at(site.target.id, timed)
        }
        return [size for size in self.sizes if size in profiled]

    @property
    def share_layers(self) -> bool:
        """Whether at least half of each one's layers are in all, as in versions of one model."""
        profiles = self.layers.profiles.values() if self.layers else ()
        names = [{each.layer for each in profile.layers} for profile in profiles]
        return bool(names) and all(2 * len(x.intersection(*names)) >= len(x) for x in names)

    def charts(self, *, comparable: bool) -> list[charts.Chart]:
        if not (entries := self.entries):
            return []
        point = self.size or "each one's own size of input"
        every = [
            charts.accuracy_chart(entries, point, frontier=comparable),
            *([charts.speedup_chart(entries)] if swept(entries) else []),
            charts.spread_chart(entries, point),
            *charts.time_charts([self.layers] if self.layers else []),
        ]
        return charts.worth_drawing(every)

    def _is_new(self, variant: str) -> bool:
        holders = (x for x, run in self.runs.items() for y in run.variants if y.name == variant)
        return set(holders) == {self.added}

    def _at(self, variant: VariantResult, site: ComparedTarget) -> Measurement | None:
        if self.size is None:
            return headline(site.result, variant, site.target.id)
        return next((x for x in _timed_on(variant, site) if x.describe_size() == self.size), None)


def _timed_on(variant: VariantResult, site: ComparedTarget) -> list[Measurement]:
    return [each for each in measurements_on(variant, site.target.id) if each.latency_ms]
