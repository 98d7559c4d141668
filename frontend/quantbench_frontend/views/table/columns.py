"""The figures of one variant on one target, by their column's header, and what each means."""

from collections.abc import Iterable

from quantbench.analysis.judgement import deciding_checks
from quantbench.analysis.quality import SHARES, error_in_words
from quantbench.analysis.speed import is_too_wide, verdict_of
from quantbench.schema.options.metrics import ERRORS
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.options.targets import FOR_GGUF
from quantbench.schema.result import EXACT_DB, Limits, Measurement, Quality, Result, VariantResult
from quantbench.schema.samples import ChangeCount
from quantbench.schema.workloads import workload_named
from quantbench_frontend import wording
from quantbench_frontend.views.sweep import measurements_on
from quantbench_frontend.views.table.cells import Cell, ratio_cell
from quantbench_frontend.views.table.cost import cost_header, hours_for_a_million, price_of

Cells = dict[str, Cell]

_SPEED = ("Latency", "Samples/s", "Images/s", "Tokens/s", "Speed-up", "Over fp16")
_LOSS = ("Drop", "Growth", "Changed", "KL", "Agreement", "Output error")
_UNCLEAR = ("Drop", "Growth", "KL", "Output error")
RESOURCES = (
    *("First token", "Size", "Memory", "GPU memory", "Load time"),
    *("mJ/sample", "mJ/image", "mJ/token", "Cost/1M calls", "Cost/1M tokens"),
)


def in_order(headers: Iterable[str]) -> tuple[str, ...]:
    """Each once. Any that is not one of the usual columns is a metric's."""
    places = dict.fromkeys(headers)
    metrics = (each for each in places if each not in (*_SPEED, *_LOSS, *RESOURCES))
    return tuple(each for each in (*_SPEED, *metrics, *_LOSS, *RESOURCES) if each in places)


def legend(result: Result, headers: Iterable[str]) -> str:
    """What the ranges are, and the columns whose header does not give their unit."""
    if not (shown := in_order(headers)):
        return ""
    ranges = "Ranges are of single calls" if result.imported_from else "Ranges are 95% intervals"
    meaning = meanings(result)
    words = [ranges, *(f"{x}: {meaning[x]}" for x in shown if x in _UNCLEAR)]
    if cost_header(result) in shown:
        words.append(f"Cost: at {price_of(result):g} an hour, with the machine always busy")
    return " ".join(f"{each}." for each in words)


def meanings(result: Result) -> dict[str, str]:
    language = workload_named(result.workload).language
    has_gguf = any(each.runtime == FOR_GGUF for each in result.targets)
    has_wer = any(x.metric == "wer" for each in result.variants for x in each.quality)
    or_else = " or, for a GGUF file, on onnxruntime" if has_gguf else ""
    return {
        "Latency": "the median time of one call",
        "Tokens/s": "generated in decoding, one step at a time",
        "Speed-up": f"over {BASELINE} on the same runtime{or_else}",
        "Over fp16": "the speed-up over fp16, timed in the same rounds",
        "Drop": f"percentage points {'added to WER' if has_wer else 'lost'}",
        "Growth": f"of the {'perplexity' if language else 'error'}, over {BASELINE}’s",
        "KL": f"how far its next-token distribution is from {BASELINE}’s, in nats per token",
        "Changed": f"how many differ from {BASELINE}’s",
        "Agreement": f"with {BASELINE}’s predictions, as a share or by the task’s metric",
        "Output error": f"how far its outputs are from {BASELINE}’s (relative RMS), and as SQNR",
        "First token": "the time to read the prompt",
        "Memory": "the peak that loading and running it added to the process",
        wording.energy_unit(result): "all that the GPU or the CPU drew, its idle draw included",
        cost_header(result): "at the price per hour, with the machine always busy",
    }


def cells_of(
    result: Result, variant: VariantResult, target: str, timed: Measurement | None
) -> Cells:
    cells: Cells = {}
    if timed and timed.latency_ms:
        cells |= _speed_cells(result, variant, timed) | _resource_cells(result, timed)
    quality = variant.quality_on(target)
    # On random inputs, "0 of 32 changed" would reassure for no reason.
    if quality and (not result.data.random or quality.sqnr_db == -EXACT_DB):
        cells |= _metric_cells(quality, result.limits)
        if variant.name != BASELINE:  # which would be compared with itself
            cells |= _loss_cells(quality, result.limits)
    if cells and variant.size_bytes is not None:
        bits = f"{variant.bits_per_weight:.1f} bits" if variant.bits_per_weight else ""
        cells["Size"] = Cell(wording.size(variant.size_bytes), bits)
    return cells


def changes_of(quality: Quality) -> ChangeCount | None:
    """An earlier release stored no count. It lists changes only where a sample has one class."""
    if quality.change_count or not quality.changed or quality.agreement is None:
        return quality.change_count
    changed = round(quality.samples * (1 - quality.agreement / 100))
    return ChangeCount(changed=changed, total=quality.samples, noun="prediction")


def first_prompt(variant: VariantResult, target: str) -> Measurement | None:
    timed = (each for each in measurements_on(variant, target) if each.latency_ms)
    return next((each for each in timed if each.phase == "prefill"), None)


def _speed_cells(result: Result, variant: VariantResult, timed: Measurement) -> Cells:
    cells = {}
    if timed.phase != "decode":  # whose tokens a second say the same
        cells["Latency"] = _latency_cell(timed)
    elif prefill := first_prompt(variant, timed.target):
        cells["First token"] = _latency_cell(prefill)
    goes_by_rate = timed.phase or not workload_named(result.workload).runs_graph
    if goes_by_rate and (rate := timed.throughput_interval):
        header = wording.rate_unit(result).capitalize()
        cells[header] = Cell(wording.number(rate.value), wording.bounds(rate))
    if timed.speedup and variant.name != BASELINE:
        cells["Speed-up"] = ratio_cell(timed.speedup, timed.verdict)
    if over_fp16 := timed.speedup_over_fp16:
        cells["Over fp16"] = ratio_cell(over_fp16, verdict_of(over_fp16))
    return cells


def _latency_cell(timed: Measurement) -> Cell:
    assert timed.latency_ms is not None
    spread = ""
    if interval := timed.latency_interval_ms:
        spread = "very noisy" if is_too_wide(interval) else wording.bounds(interval)
    return Cell(wording.milliseconds(timed.latency_ms.p50), spread)


def _resource_cells(result: Result, timed: Measurement) -> Cells:
    cells = {}
    if timed.peak_memory_bytes is not None:
        cells["Memory"] = Cell(wording.size(timed.peak_memory_bytes))
    if timed.device_state and timed.device_state.memory_bytes:
        cells["GPU memory"] = Cell(wording.size(timed.device_state.memory_bytes))
    if timed.load_ms is not None:
        cells["Load time"] = Cell(wording.short_time(timed.load_ms))
    if timed.energy:
        joules = timed.energy.joules
        spread = wording.bounds(joules, wording.millijoules)
        cells[wording.energy_unit(result)] = Cell(
            wording.millijoules(joules.value), "very noisy" if is_too_wide(joules) else spread
        )
    if (price := price_of(result)) and (hours := hours_for_a_million(timed)):
        cells[cost_header(result)] = Cell(wording.number(price * hours))
    return cells


def _metric_cells(quality: Quality, limits: Limits) -> Cells:
    """The run's metric and, if another decides in its place, that too."""
    scores: dict[str, float] = {}
    if quality.metric and quality.value is not None:
        scores[quality.metric] = quality.value
    if (deciding := deciding_checks(quality, limits)[0].measure) in quality.metrics:
        scores[deciding] = quality.metrics[deciding]
    return {wording.metric(x): Cell(wording.score(x, value)) for x, value in scores.items()}


def _loss_cells(quality: Quality, limits: Limits) -> Cells:
    """In the task's own terms, and by the measure that decides."""
    cells, main = {}, deciding_checks(quality, limits)[0]
    by_labels = quality.drop and main.measure not in (*SHARES, "sqnr")
    if by_labels:
        header, unit = ("Growth", "%") if main.measure in ERRORS else ("Drop", "")
        spread = wording.bounds(main.value, wording.tenths)
        cells[header] = Cell(wording.tenths(main.value.value) + unit, spread)
    if kl := quality.intervals.get("kl"):
        cells["KL"] = Cell(wording.divergence(kl.value), wording.bounds(kl, wording.divergence))
    if changes := changes_of(quality):
        total, noun = wording.plural(changes.total, changes.noun).split(" ", 1)
        cells["Changed"] = Cell(f"{changes.changed:,} of {total}", noun)
    elif quality.agreement == 100:  # an earlier release's, which does not say of how many
        cells["Changed"] = Cell("none")
    if quality.agreement is not None and not ("Changed" in cells and by_labels):
        share = main.value if main.measure in SHARES else quality.agreement_interval
        cells["Agreement"] = Cell(
            wording.percent(share.value if share else quality.agreement),
            wording.bounds(share, wording.tenths) if share else "",
        )
    if main.measure == "sqnr" or quality.agreement is None or quality.sqnr_db == -EXACT_DB:
        cells["Output error"] = _error_cell(quality.sqnr_db)
    return cells


def _error_cell(sqnr_db: float) -> Cell:
    if sqnr_db == -EXACT_DB:
        return Cell("unusable")
    return Cell(error_in_words(sqnr_db), wording.decibels(sqnr_db))
