"""The table of variants as plain text, for the page and the terminal alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from quantbench.analysis.judgement import deciding_checks
from quantbench.analysis.quality import SHARES
from quantbench.analysis.speed import is_too_wide, verdict_of
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import (
    Interval,
    Limits,
    Measurement,
    Quality,
    Result,
    Status,
    Target,
    VariantResult,
    Verdict,
)
from quantbench.schema.workloads import workload_named
from quantbench_frontend import wording
from quantbench_frontend.views.sweep import (
    describe_point,
    headline,
    headline_point,
    measurements_on,
)

_BEFORE_METRICS = (
    "Variant",
    "Latency",
    "Samples/s",
    "Images/s",
    "Tokens/s",
    "Speed-up",
    "Over fp16",
    "First token",
    "mJ/sample",
    "mJ/image",
    "mJ/token",
)
_AFTER_METRICS = ("Drop", "Growth", "KL", "Agreement", "SQNR", "Size")


Timed = list[tuple[VariantResult, Measurement | None]]


class Cell(NamedTuple):
    """A figure, and its 95% interval. Set one below the other, a table fits a terminal."""

    text: str = ""
    interval: str = ""
    verdict: Verdict | None = None

    def lines(self) -> list[str]:
        first = f"{self.text} {self.verdict or ''}".strip()
        return [line for line in (first, self.interval) if line]


@dataclass(frozen=True)
class Row:
    variant: str
    cells: tuple[Cell, ...]  # one for each header; the first holds the variant's name
    recommended: bool
    status: Status
    reason: str | None  # why it was not timed
    file: str | None  # in this target's form, if it was timed there


@dataclass(frozen=True)
class Table:
    target: Target
    point: str  # of the sweep, in words
    headers: tuple[str, ...]
    rows: tuple[Row, ...]

    @property
    def title(self) -> str:
        is_named = not self.target.device or "device" in self.target.swept
        device = "" if is_named else f" on {self.target.device}"
        return ", ".join(filter(None, [self.target.label + device, self.point]))


def variant_tables(result: Result) -> list[Table]:
    """One table for each target. A column with no figure at all is left out."""
    if result.imported_from:
        return [table for target in result.targets for table in _by_point(result, target)]
    return [
        _table(
            result,
            target,
            headline_point(result, target.id) if target.status == "ok" else "",
            [(variant, headline(result, variant, target.id)) for variant in result.variants],
        )
        for target in result.targets
    ]


def in_order(headers: Iterable[str]) -> tuple[str, ...]:
    """Each once. Any that is not one of the usual columns is a metric's."""
    places = dict.fromkeys(headers)
    metrics = (each for each in places if each not in (*_BEFORE_METRICS, *_AFTER_METRICS))
    return tuple(each for each in (*_BEFORE_METRICS, *metrics, *_AFTER_METRICS) if each in places)


def _by_point(result: Result, target: Target) -> list[Table]:
    """Another tool's runs need not make a whole sweep, so each point lists what it has."""
    timed: dict[str, Timed] = {}
    for variant in result.variants:
        for each in measurements_on(variant, target.id):
            timed.setdefault(describe_point(each), []).append((variant, each))
    return [_table(result, target, point, own) for point, own in timed.items()]


def _table(result: Result, target: Target, point: str, timed: Timed) -> Table:
    cells = [_cells(variant, measurement, target, result.limits) for variant, measurement in timed]
    runs_graph = workload_named(result.workload).runs_graph
    for by_header, (_, measurement) in zip(cells, timed, strict=True):
        goes_by_rate = measurement and (measurement.phase or not runs_graph)
        if measurement and goes_by_rate and (rate := measurement.throughput_interval):
            by_header[wording.rate_unit(result).capitalize()] = Cell(
                wording.number(rate.value), wording.bounds(rate)
            )
        if measurement and (energy := measurement.energy):
            joules = energy.joules
            spread = wording.bounds(joules, wording.millijoules)
            by_header[wording.energy_unit(result)] = Cell(
                wording.millijoules(joules.value), "very noisy" if is_too_wide(joules) else spread
            )
    headers = in_order(header for row in cells for header in row)
    best = result.recommendation
    recommended = best.variant if best and best.target == target.id else None
    rows = []
    for (variant, measurement), by_header in zip(timed, cells, strict=True):
        status, reason = _outcome(variant, measurement, target)
        row = Row(
            variant=variant.name,
            cells=tuple(by_header.get(header, Cell()) for header in headers),
            recommended=variant.name == recommended,
            status=status,
            reason=reason,
            file=_file(variant, target),
        )
        rows.append(row)
    return Table(target, point, headers, tuple(rows))


def _file(variant: VariantResult, target: Target) -> str | None:
    files = (measurement.file for measurement in measurements_on(variant, target.id))
    # The shortest path is the variant's own file, and not its copy for other batch sizes.
    is_autocast = target.options.get("autocast") and variant.name != BASELINE  # no file ran
    return min(filter(None, files), key=len, default=None if is_autocast else variant.file)


def _outcome(
    variant: VariantResult, measurement: Measurement | None, target: Target
) -> tuple[Status, str | None]:
    if measurement and measurement.status == "ok":
        return "ok", None
    for source in (measurement, variant, target):
        if source and source.status != "ok":
            return source.status, source.reason
    return "skipped", "It was not timed here."


def _cells(
    variant: VariantResult, measurement: Measurement | None, target: Target, limits: Limits
) -> dict[str, Cell]:
    cells = {"Variant": Cell(variant.name)}
    is_baseline = variant.name == BASELINE
    if measurement:
        cells |= _speed_cells(measurement, is_baseline)
    if measurement and measurement.phase == "decode":  # whose tokens a second say the same
        cells.pop("Latency", None)
        prompts = (x for x in measurements_on(variant, target.id) if x.phase == "prefill")
        if prefill := next((each for each in prompts if each.latency_ms), None):
            cells["First token"] = _speed_cells(prefill, is_baseline)["Latency"]
    if quality := variant.quality_on(target.id):
        cells |= _quality_cells(quality, limits, is_baseline)
    if variant.size_bytes is not None and target.status == "ok":
        bits = f"{variant.bits_per_weight:.1f} bits" if variant.bits_per_weight else ""
        cells["Size"] = Cell(wording.size(variant.size_bytes), bits)
    return cells


def _speed_cells(measurement: Measurement, is_baseline: bool) -> dict[str, Cell]:
    cells = {}
    if latency := measurement.latency_ms:
        interval = measurement.latency_interval_ms
        spread = ""
        if interval:
            spread = "very noisy" if is_too_wide(interval) else wording.bounds(interval)
        cells["Latency"] = Cell(wording.milliseconds(latency.p50), spread)
    if (speedup := measurement.speedup) and not is_baseline:
        cells["Speed-up"] = ratio_cell(speedup)._replace(verdict=measurement.verdict)
    if over_fp16 := measurement.speedup_over_fp16:
        cells["Over fp16"] = ratio_cell(over_fp16)._replace(verdict=verdict_of(over_fp16))
    return cells


def ratio_cell(ratio: Interval) -> Cell:
    if is_too_wide(ratio):
        if ratio.low > 1 or ratio.high < 1:
            side, bound = ("over", ratio.low) if ratio.low > 1 else ("under", ratio.high)
            return Cell(f"{side} {wording.hundredths(bound)}×", "very noisy")
        return Cell("too noisy", "to tell")
    return Cell(f"{wording.hundredths(ratio.value)}×", wording.bounds(ratio, wording.hundredths))


def _quality_cells(quality: Quality, limits: Limits, is_baseline: bool) -> dict[str, Cell]:
    cells = {}
    if quality.metric and quality.value is not None:
        cells[wording.metric(quality.metric)] = Cell(wording.score(quality.metric, quality.value))
    if (main := deciding_checks(quality, limits)[0]).measure in quality.metrics:
        cells[wording.metric(main.measure)] = Cell(
            wording.score(main.measure, quality.metrics[main.measure])
        )
    if is_baseline:
        return cells  # the other figures would compare it with itself
    if quality.drop and main.measure not in (*SHARES, "sqnr"):  # only of labels that judge
        drop = main.value
        header, unit = ("Growth", "%") if main.measure == "perplexity" else ("Drop", "")
        cells[header] = Cell(
            wording.tenths(drop.value) + unit, wording.bounds(drop, wording.tenths)
        )
    if kl := quality.intervals.get("kl"):
        cells["KL"] = Cell(wording.divergence(kl.value), wording.bounds(kl, wording.divergence))
    if quality.agreement is not None:
        interval = quality.agreement_interval
        cells["Agreement"] = Cell(
            wording.percent(quality.agreement),
            wording.bounds(interval, wording.tenths) if interval else "",
        )
    if quality.outputs_db or not quality.checks:  # classes and names have none
        cells["SQNR"] = Cell(wording.decibels(quality.sqnr_db))
    return cells
