"""Say what regressed, and what changed between two runs."""

from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from quantbench.analysis.regressions.series import Figures, Snapshot
from quantbench.analysis.regressions.terms import Regression
from quantbench.schema.result import Interval, Result

_MOST_LISTED = 3
_CAUSES = {
    "model": "Version {version} of {name} {what}.",
    "recipe": "With its new recipe, {name} {what}.",
    "software": "Since {upgrade}, {name} {what}.",
    "host": "The host is slower, and not the model: {name} {what}, and so is a fixed workload.",
    "unknown": "{name} {what}, though nothing that is recorded has changed.",
}
_TIMES = {
    "earlier-file": "{title}: {after}, and the last good file {before} in the same rounds. "
    "Round by round, it takes {ratio} as long.",
    "reference": "{title}: {after}, and {before} in run {run}. "
    "Beside a fixed workload, it takes {ratio} as long as in the earlier runs.",
    "history": "{title}: {after}, and {before} in run {run}. "
    "It takes {ratio} as long as in the earlier runs.",
}


def headline(name: str, regressions: Sequence[Regression], good: Snapshot, now: Snapshot) -> str:
    """Of regressions that have one cause. The first one leads."""
    first = regressions[0]
    percent = f"{first.growth - 1:.0%}"
    what = {
        "latency": f"is {percent} slower",
        "accuracy": "is less accurate",
        "memory": f"takes {percent} more memory",
        "size": f"is {percent} larger",
    }[first.quantity]
    upgrade = " and ".join(list(_environment_changes(good, now))[:_MOST_LISTED])
    return _CAUSES[first.cause].format(
        name=name, version=now.model_version, what=what, upgrade=upgrade
    )


def in_figures(regression: Regression) -> str:
    if regression.detail:
        return f"{regression.title}: {regression.detail.rstrip('.')}"
    if regression.before_interval and regression.after_interval and regression.ratio:
        return _TIMES[regression.basis or "history"].format(
            title=regression.title,
            run=regression.good_run_id,
            before=_with_interval(regression.before_interval, " ms"),
            after=_with_interval(regression.after_interval, " ms"),
            ratio=_with_interval(regression.ratio, "×"),
        )
    scale, unit = (1, "") if regression.quantity == "accuracy" else (1e6, " MB")
    before, after = (f"{each / scale:.4g}" for each in (regression.before, regression.after))
    return f"{regression.title}: {regression.quantity} from {before} to {after}{unit}"


def unsteadiness(runs: Sequence[Snapshot]) -> list[str]:
    """The range of each series that has swung most."""
    every = {
        figures.title: [run.series[key].latency.value for run in runs if key in run.series]
        for key, figures in runs[-1].series.items()
    }
    widest = sorted(every.items(), key=lambda each: min(each[1]) / max(each[1]))[:_MOST_LISTED]
    return [
        f"{title}: the last {len(times)} medians lie from {min(times):.3g} to {max(times):.3g} ms."
        for title, times in widest
    ]


def changes_between(good: Snapshot, now: Snapshot) -> Iterator[str]:
    if good.model_version != now.model_version:
        yield f"model version {good.model_version} → {now.model_version}"
    if good.data_id != now.data_id:
        yield "another data set"
    for variant, recipe in now.recipes.items():
        if good.recipes.get(variant, recipe) != recipe:
            yield f"another recipe for {variant}"
    devices = {each.target: each.device for each in good.series.values()}
    for target, device in {each.target: each.device for each in now.series.values()}.items():
        if devices.get(target, device) != device:
            yield f"device {devices[target]} → {device}"
    yield from _environment_changes(good, now)


def new_findings(good: Snapshot, now: Snapshot) -> list[str]:
    return [each for each in now.findings if each not in good.findings]


def moved_layers(good: Result, now: Result, figures: Figures, growth: float) -> list[str]:
    """Those that gained most once the host's own speed is taken out, as each run profiled them."""
    before, after = _layer_times(good, figures), _layer_times(now, figures)
    if not (before and after):
        return []
    total, old_total = sum(after.values()), sum(before.values())
    scale = total / growth / old_total
    gains = {layer: ms - before.get(layer, 0) * scale for layer, ms in after.items()}
    most = sorted(gains, key=gains.__getitem__, reverse=True)[:_MOST_LISTED]

    def in_words(layer: str) -> str:
        ms, old = after[layer], before.get(layer)
        was = "a new layer" if old is None else f"was {old:.3g} ms and {old / old_total:.0%}"
        return f"{layer}: {ms:.3g} ms and {ms / total:.0%} of the time, {was}"

    return [in_words(layer) for layer in most if gains[layer] > 0.1 * total * (1 - 1 / growth)]


def _with_interval(interval: Interval, unit: str) -> str:
    return f"{interval.value:.3g}{unit} ({interval.low:.3g} to {interval.high:.3g})"


def _layer_times(result: Result, figures: Figures) -> dict[str, float]:
    target = next((each.id for each in result.targets if each.label == figures.target), "")
    variants = (each for each in result.variants if each.name == figures.variant)
    profile = next((each.profile_at(target, figures.point) for each in variants), None)
    return {each.layer: each.ms for each in profile.layers} if profile and profile.ms else {}


def _environment_changes(good: Snapshot, now: Snapshot) -> Iterator[str]:
    yield from dict.fromkeys(
        f"{name} {_plain(before.get(name))} → {_plain(after.get(name))}"
        for target, after in now.environments.items()
        if (before := good.environments.get(target)) is not None
        for name in after | before
        if before.get(name) != after.get(name)
    )


def _plain(value: JsonValue) -> str:
    return (" ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)
