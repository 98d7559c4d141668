"""Numbers and times in words, written the same way on pages, in figures and in the terminal."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from quantbench.analysis.quality import error_in_words
from quantbench.protocol.resources import Estimate, RunSummary
from quantbench.schema.options.metrics import DIVERGENCES, ERRORS, is_known, title_of
from quantbench.schema.result import EXACT_DB, Interval, Recommendation, Result
from quantbench.schema.workloads import workload_named
from quantbench.text import plural as plural  # for templates


def number(value: float) -> str:
    """Three significant digits, but every digit before the point, and never an exponent."""
    rounded = float(f"{value:.3g}")
    decimals = max(2 - math.floor(math.log10(abs(rounded))), 0) if rounded else 0
    return f"{value:,.{decimals}f}"


def tenths(value: float) -> str:
    return f"{value:z.1f}".replace("-", "−")


def divergence(nats: float) -> str:
    return f"{nats:.4f}" if nats < 0.1 else number(nats)


def hundredths(value: float) -> str:
    return f"{value:.2f}"


def milliseconds(value: float) -> str:
    return f"{number(value)} ms"


def short_time(ms: float) -> str:
    return milliseconds(ms) if ms < 999.5 else f"{number(ms / 1000)} s"


def percent(value: float) -> str:
    return f"{tenths(value)}%"


def metric(name: str) -> str:
    words = title_of(name)
    return words if words[1:2].isupper() else words[0].upper() + words[1:]  # as mAP is written


def score(name: str, value: float) -> str:
    if name in DIVERGENCES:
        return divergence(value)
    if name == "perplexity" and value < 100:
        return hundredths(value)
    if name in ERRORS or not is_known(name):
        return number(value)
    return f"{hundredths(value)}%" if name == "cosine" else percent(value)


def rate_unit(result: Result) -> str:
    return f"{workload_named(result.workload).unit}/s"


def energy_unit(result: Result) -> str:
    return f"mJ/{workload_named(result.workload).unit.removesuffix('s')}"


def millijoules(joules: float) -> str:
    return number(joules * 1e3)


def decibels(value: float) -> str:
    return "exact" if value >= EXACT_DB else f"{tenths(value)} dB"


def error(sqnr_db: float) -> str:
    return error_in_words(sqnr_db)


def bounds(interval: Interval, write: Callable[[float], str] = number) -> str:
    between = " to " if interval.low < 0 else "–"  # a dash beside a minus sign is hard to read
    return f"{write(interval.low)}{between}{write(interval.high)}"


def size(size_bytes: int) -> str:
    return _scaled(size_bytes, (" B", " kB", " MB", " GB", " TB"))


def count(amount: int) -> str:
    if amount < 1_000_000:
        return f"{amount:,}"
    return _scaled(amount, ("", " thousand", " million", " billion"))


def recommendation(best: Recommendation) -> str:
    return best.why if best.confirmed else f"{best.why} (Unconfirmed.)"


def tags(tagged: Result | RunSummary) -> list[str]:
    commit = [f"commit {tagged.commit}"] if tagged.commit else []
    return [*commit, *(f"{name}: {value}" for name, value in tagged.labels.items())]


def duration(elapsed: timedelta) -> str:
    # Never negative, though the database's clock may be ahead of this one.
    minutes, seconds = divmod(max(round(elapsed.total_seconds()), 0), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def time_left(seconds: float) -> str:
    """Coarsely, since it is an estimate."""
    return (
        f"about {round(seconds / 60)} min left"
        if seconds > 90
        else f"about {math.ceil(seconds / 5) * 5} s left"
    )


def estimate(guess: Estimate) -> str:
    low, high = (max(round(each / 60), 1) for each in (guess.low_seconds, guess.high_seconds))
    span = f"{low} to {high} minutes" if low < high else plural(high, "minute")
    if low >= 120:
        span = f"{low // 60} to {math.ceil(high / 60)} hours"
    basis = {
        "model": "going by this model's earlier runs",
        "server": "going by this server's earlier runs",
        "rule": "by a rule of thumb for two cores",
    }
    return f"About {span} once it starts, {basis[guess.basis]}."


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def ago(time: datetime, now: datetime) -> str:
    seconds = int((now - time).total_seconds())
    for noun, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{plural(seconds // length, noun)} ago"
    return "just now"


def _scaled(amount: int, units: tuple[str, ...]) -> str:
    """Divide by a thousand for each larger unit."""
    power = 0
    while amount / 1000**power >= 999.5 and power < len(units) - 1:
        power += 1
    return f"{number(amount / 1000**power) if power else amount}{units[power]}"
