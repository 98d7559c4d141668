"""All variants on all targets in one table, with those that may be used first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from quantbench.analysis.judgement import missed_elsewhere
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import PROMPT, Measurement, Result, Status, Target, VariantResult
from quantbench_frontend.views.sweep import describe_point, headline, measurements_on
from quantbench_frontend.views.table.cells import Cell
from quantbench_frontend.views.table.columns import cells_of, first_prompt, in_order, legend
from quantbench_frontend.views.table.cost import hours_for_a_million
from quantbench_frontend.views.table.standing import (
    REJECTED,
    Standing,
    standing_at,
    standing_of,
)

_MOST_SHAPES = 3


@dataclass(frozen=True)
class Row:
    variant: str
    where: str  # its target and its point, as far as other rows have others
    standing: Standing
    cells: dict[str, Cell]  # by header
    reason: str | None  # why it is rejected, if its figures do not show that
    file: str | None  # the very one that was timed
    hours: float | None  # that a million calls or tokens take

    @property
    def is_rejected(self) -> bool:
        return self.standing in REJECTED

    def under(self, header: str) -> Cell:
        return self.cells.get(header, Cell())


class Missing(NamedTuple):
    """Variants or whole targets that were not timed, for one reason."""

    names: str
    status: Status
    reason: str


@dataclass(frozen=True)
class Ranking:
    setups: list[str]  # what ran where, at which shape
    rows: list[Row]
    missing: list[Missing]
    legend: str  # the least that a reader needs, where there is no room for all the meanings

    @property
    def headers(self) -> tuple[str, ...]:
        """A column with no figure at all is left out."""
        return in_order(header for row in self.rows for header in row.cells)

    @property
    def remarks(self) -> list[str]:
        """The reasons, for a table that has no room for them."""
        rejected = (
            f"{x.variant}{x.where and f' ({x.where})'} {x.standing}: {x.reason}"
            for x in self.rows
            if x.reason
        )
        return [*rejected, *(f"{x.names} {x.status}: {x.reason}" for x in self.missing)]

    @property
    def recommended(self) -> Row | None:
        return next((row for row in self.rows if row.standing == "recommended"), None)


class _Trial(NamedTuple):
    variant: VariantResult
    target: Target
    timed: Measurement | None


def ranking(result: Result) -> Ranking:
    trials = list(_trials(result))
    targets = {each.target.id for each in trials}
    timed = [x.timed for x in trials if x.timed and x.timed.latency_ms]
    loads = list(dict.fromkeys(each.describe_load() for each in timed))

    def where(trial: _Trial) -> str:
        load = trial.timed.describe_load() if trial.timed and len(loads) > 1 else ""
        return ", ".join(filter(None, [trial.target.label if len(targets) > 1 else "", load]))

    def place(pair: tuple[Row, _Trial]) -> tuple[float, ...]:
        """Only like is ranked against like, where another tool timed several sizes."""
        row, own = pair[0], pair[1].timed
        if not (own and own.latency_ms):
            return (math.inf,)
        load = loads.index(own.describe_load())
        return row.standing != "recommended", load, row.is_rejected, own.latency_ms.p50

    rows = sorted(((_row(result, each, where(each)), each) for each in trials), key=place)
    shown = [row for row, _ in rows if row.cells]
    return Ranking(
        [*_devices(trials, with_point=len(loads) == 1), *_shapes(trials)],
        shown,
        _missing(result, [(each, where(each)) for each in trials]),
        legend(result, [header for row in shown for header in row.cells]),
    )


def _trials(result: Result) -> Iterator[_Trial]:
    """Another tool's runs need not make a whole sweep, so all of them are listed."""
    for target in (each for each in result.targets if each.status == "ok"):
        for variant in result.variants:
            if result.imported_from:
                yield from (_Trial(variant, target, x) for x in measurements_on(variant, target.id))
            else:
                yield _Trial(variant, target, headline(result, variant, target.id))


def _row(result: Result, trial: _Trial, where: str) -> Row:
    variant, target, timed = trial
    standing = (
        standing_at(result, variant, timed) if timed else standing_of(result, variant, target.id)
    )
    quality = variant.quality_on(target.id)
    # KL has a column of its own.
    is_plain = not (quality and standing in REJECTED) or "kl" in quality.metrics
    miss = missed_elsewhere(quality, result.limits) if quality and not is_plain else None
    is_autocast = target.options.get("autocast") and variant.name != BASELINE  # no file ran
    return Row(
        variant=variant.name,
        where=where,
        standing=standing,
        cells=cells_of(result, variant, target.id, timed),
        reason=f"It {miss.phrase}, which misses {miss.limit}." if miss else None,
        file=(timed and timed.file) or (None if is_autocast else variant.file),
        hours=hours_for_a_million(timed) if timed else None,
    )


def _devices(trials: Sequence[_Trial], *, with_point: bool) -> list[str]:
    """Targets that share a device and a point share a line."""
    labels: dict[str, dict[str, None]] = {}
    for _, target, timed in trials:
        if timed and timed.latency_ms:
            is_named = not target.device or "device" in target.swept
            rest = "" if is_named else f" on {target.device}"
            rest += f", {describe_point(timed)}" if with_point else ""
            labels.setdefault(rest, {})[target.label] = None
    return [" and ".join(own) + rest for rest, own in labels.items()]


def _shapes(trials: Sequence[_Trial]) -> list[str]:
    names: dict[tuple[int, ...], dict[str, None]] = {}
    for variant, target, timed in trials:
        if timed and timed.phase:  # its cache is dozens of inputs, which its point sums up
            if prefill := first_prompt(variant, target.id):
                return [f"First token timed on a {prefill.axes.get(PROMPT)}-token prompt"]
        elif timed:
            for name, shape in timed.shapes.items():
                names.setdefault(shape, {})[name] = None
    shapes = [f"{'×'.join(map(str, x)) or 'scalar'} ({', '.join(own)})" for x, own in names.items()]
    more = f" and {len(shapes) - _MOST_SHAPES} more" if len(shapes) > _MOST_SHAPES else ""
    return [f"Timed shape: {', '.join(shapes[:_MOST_SHAPES])}{more}"] if shapes else []


def _missing(result: Result, trials: Sequence[tuple[_Trial, str]]) -> list[Missing]:
    places: dict[tuple[Status, str], dict[str, list[str]]] = {}
    for (variant, _, timed), where in trials:
        if not (timed and timed.status == "ok"):
            source = timed or variant
            outcome = (source.status, source.reason or "")
            outcome = ("skipped", "It was not timed here.") if source.status == "ok" else outcome
            places.setdefault(outcome, {}).setdefault(variant.name, []).append(where)
    for target in result.targets:
        if target.status != "ok":
            places.setdefault((target.status, target.reason or ""), {})[target.label] = []

    def named(name: str, where: list[str]) -> str:
        is_everywhere = len(where) == sum(each.variant.name == name for each, _ in trials)
        own = "; ".join(filter(None, where))
        return f"{name} ({own})" if own and not is_everywhere else name

    return [
        Missing(", ".join(named(*each) for each in names.items()), status, reason)
        for (status, reason), names in places.items()
    ]
