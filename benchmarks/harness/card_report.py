"""What benchmarks/first_card.py writes: tables of figures, and rows for docs/support.md."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    title: str
    seconds: float
    problem: str | None  # why it has no output, or why its command failed
    output: Json | None  # what `doctor` or `run` printed


def report(outcomes: Sequence[Outcome]) -> str:
    lines = ["# quantbench on this machine", "", "Weights are random: only speed and SQNR count."]
    for each in outcomes:
        lines += ["", f"## {each.title}", "", f"{each.seconds:.0f} s. {each.problem or ''}", ""]
        if each.output and "runtimes" in each.output:
            lines += _table(("Runtime", "Check", "Status", "Seen"), _checks(each.output))
        elif each.output:
            lines += _run(each.output)
    return "\n".join(lines) + "\n"


def support_rows(outcomes: Sequence[Outcome]) -> str:
    """They claim only what has a figure, or a check that passed."""
    rows = []
    for each in outcomes:
        if not each.output:
            rows.append((each.title, f"Not run to its end: {each.problem}"))
        elif "runtimes" in each.output:
            rows += _self_test_rows(each.output)
        else:
            rows += _run_rows(each.title, each.output)
    return "\n".join(_table(("what", "state"), rows)) + "\n"


def failures(outcome: Outcome) -> list[str]:
    """A run ends well even if a variant fails, so its result is searched too."""
    found = [outcome.problem] if outcome.problem else []
    for variant in (outcome.output or {}).get("variants", ()):
        failed = (x for x in (variant, *variant["measurements"]) if x["status"] == "failed")
        found += dict.fromkeys(f"{variant['name']}: {each['reason']}" for each in failed)
    return found


def _checks(doctor: Json) -> Iterator[tuple[str, ...]]:
    for runtime in doctor["runtimes"]:
        if not runtime["available"]:
            yield runtime["name"], "", "unavailable", runtime["reason"]
        for check in runtime.get("checks", ()):
            yield runtime["name"], check["name"], check["status"], check["detail"]


def _self_test_rows(doctor: Json) -> Iterator[tuple[str, str]]:
    for runtime in (each for each in doctor["runtimes"] if each.get("checks")):
        counts = Counter(check["status"] for check in runtime["checks"])
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        where = f"{runtime['device']}, version {runtime['version']}"
        yield f"`{runtime['name']}`: the self-test", f"Run on hardware: {where}. Checks: {tally}."


def _run_rows(title: str, result: Json) -> Iterator[tuple[str, str]]:
    for target in result["targets"]:
        states: dict[str, list[str]] = {}
        for variant in result["variants"]:
            own = {x["status"] for x in variant["measurements"] if x["target"] == target["id"]}
            is_scored = any(each["target"] == target["id"] for each in variant["quality"])
            state = "Timed" if "ok" in own else "Only scored" if is_scored else "Not run"
            states.setdefault("Failed" if "failed" in own else state, []).append(variant["name"])
        lists = " ".join(f"{state}: {', '.join(names)}." for state, names in states.items())
        where = f"Run on hardware: {target['device']}." if "Timed" in states else "Not run."
        yield f"`{target['runtime']}`: {title}", f"{where} {lists}"


def _run(result: Json) -> Iterator[str]:
    figures = "ms", "Over fp32", "Over fp16", "Joules a sample", "SQNR"
    headers = "Variant", "Target", "Batch", *figures, "Products"
    yield from _table(headers, _measurements(result))
    yield ""
    for variant in result["variants"]:
        for part in (x for step in variant["steps"] for x in step["parts"]):
            gain = "{layers[0]} from {before_db:.1f} to {after_db:.1f} dB".format(**part)
            yield f"- {variant['name']}: {part['iterations']} steps took {gain}."
        for finding in variant["findings"]:
            yield f"- {variant['name']}, `{finding['code']}`: {finding['message']}"


def _measurements(result: Json) -> Iterator[tuple[object, ...]]:
    for variant in result["variants"]:
        sqnr = {each["target"]: f"{each['sqnr_db']:.1f}" for each in variant["quality"]}
        for each in variant["measurements"]:
            start = variant["name"], each["runtime"], each["batch_size"]
            if each["status"] != "ok":
                why = f"{each['status']}: {each['reason']}"
                yield *start, *[""] * 4, sqnr.get(each["target"], ""), why
                continue
            ratios = _ratio(each["speedup"]), _ratio(each.get("speedup_over_fp16"))
            latency = f"{each['latency_ms']['p50']:.3g}"
            joules = f"{each['energy']['joules']['value']:.3g}" if each.get("energy") else ""
            yield *start, latency, *ratios, joules, sqnr[each["target"]], _products(variant, each)


def _products(variant: Json, measurement: Json) -> str:
    """The kernels that the profile saw, such as '8 int8 2:4, 4 fp16'."""
    place = measurement["target"], measurement["batch_size"]
    kinds = Counter(
        kernel["precision"] + " 2:4" * (kernel["sparse"] == "chosen")
        for profile in variant["profiles"]
        if (profile["target"], profile["batch_size"]) == place
        for layer in profile["layers"]
        for kernel in layer["kernels"]
        if kernel["work"] in ("integer", "float")
    )
    return ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())


def _ratio(interval: Json | None) -> str:
    return "{value:.2f} ({low:.2f}–{high:.2f})".format(**interval) if interval else ""


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    for row in (headers, ["---"] * len(headers), *rows):
        cells = (" ".join(str(cell).replace("|", "/").split()) for cell in row)
        yield f"| {' | '.join(cells)} |"
