"""A bundle's README.md: how to run it, and what was measured on which hardware."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC

import numpy as np

from quantbench.analysis.judgement import judge
from quantbench.analysis.speed import is_too_wide
from quantbench.bundle.choice import Choice
from quantbench.schema.assets import CHAT
from quantbench.schema.options.metrics import DIVERGENCES, ERRORS, title_of
from quantbench.schema.options.steps import BASELINE
from quantbench.schema.result import EXACT_DB, Deployment, Interval, Measurement, Quality
from quantbench.schema.workloads import workload_named
from quantbench.text import in_markdown

# What to type after predict.py: by its task, or else by its preprocessing.
_EXAMPLES = {
    "answers": '"Who wrote it?" "It was written by Ada in 1843."',
    "ranking": '"a query" "a passage" "another passage"',
    "generation": '"Once upon a time" --max-tokens 32',
    "segmentation": "image.jpg --mask mask.png",
    "text": '"Your text."',
    "images": "image.jpg",
    "sound": "clip.wav",
    "spectrogram": "clip.wav",
    "table": "rows.csv",
    "arrays": "samples.npz",
}
_GENAI = """\
## Run it in onnxruntime-genai

It keeps the cache in place where the graph allows that, and can sample. Its own tokenizer may split
some texts differently. Run `pip install onnxruntime-genai`, and start Python in this folder:

```python
import onnxruntime_genai as og

model = og.Model(".")
tokenizer, params = og.Tokenizer(model), og.GeneratorParams(model)
params.set_search_options(max_length=64)
generator = og.Generator(model, params)
generator.append_tokens(tokenizer.encode("Once upon a time"))
while not generator.is_done():
    generator.generate_next_token()
print(tokenizer.decode(generator.get_sequence(0)))
```"""
_TRITON = """\
## Serve it with Triton

```sh
tritonserver --model-repository "$PWD"
```

Triton takes and gives the model's own tensors, which `config.pbtxt` lists. A client can prepare and
read them with the code beside `predict.py`. The figures below were not measured in Triton, which
has an onnxruntime of its own, and does not take the `session` entries of `settings.json`."""


def example_input(deployment: Deployment) -> str:
    task, reading = str(deployment.task["module"]), deployment.preprocessing
    if task == "generation" and reading["module"] == "arrays":
        return '"1 450 4996"'
    usual = '"A text." "Its pair."' if reading.get("pair") else _EXAMPLES[str(reading["module"])]
    return _EXAMPLES.get(task, usual)


def model_card(choice: Choice, file: str, files: Collection[str], folder: str) -> str:
    """`folder` is the model's own within a Triton repository, and otherwise empty."""
    result, best = choice.result, choice.result.recommendation
    blocks = [
        f"# {in_markdown(result.model_name)}: {in_markdown(choice.variant.name)}",
        *(f"> **Warning:** {in_markdown(each)}" for each in choice.warnings()),
        in_markdown(best.why) if best and choice.is_recommended else "",
        _TRITON if folder else "",
        *_how_to_run(choice, file, files, folder),
        _GENAI if "genai_config.json" in files and "tokenizer.json" in files else "",
        *_accuracy(choice),
        *_speed(choice),
        "## Hardware and software",
        _table(("Item", "Value"), _environment(choice)),
        "## Origin",
        _table(("Item", "Value"), _origin(choice)),
        "`sha256sum -c SHA256SUMS` checks every file. The model keeps the licence of its original.",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _how_to_run(choice: Choice, file: str, files: Collection[str], folder: str) -> Iterator[str]:
    yield "## Run it without Triton" if folder else "## Run it"
    yield (
        f"```sh\npip install -r {folder}requirements.txt\n"
        f"python {folder}predict.py {example_input(choice.deployment)}\n```"
    )
    yield (
        f"`{folder}{file}` is the file that was timed, byte for byte. `settings.json` has the "
        "runtime's settings, the preprocessing and the class names."
        + " With `--chat`, the text is a message to reply to."
        * (CHAT in files)
    )
    if choice.deployment.is_unchecked:
        yield "The preprocessing is the model's own. The run did not use it, so check it."
    if choice.timed.library:
        yield "The library takes only the timed shape, and runs only on the same kind of device."


def _accuracy(choice: Choice) -> Iterator[str]:
    result, name = choice.result, choice.variant.name
    if result.data.random or not (own := choice.variant.quality_on(choice.target.id)):
        return
    base = result.variant(BASELINE).quality_on(choice.target.id)
    unit = "windows" if choice.timed.phase else "samples"
    words = f"Scored on {own.samples:,} {unit} of {result.data.name}."
    if name != BASELINE and (verdict := judge(own, result.limits)).kept:
        words += f" {name} {verdict.phrase}, which meets {verdict.limit}."
        words += "" if verdict.certain else " The interval still crosses that limit."
    yield from ("## Accuracy", in_markdown(words))
    yield _compared(name, _quality_figures(own, name != BASELINE), _quality_figures(base, False))
    yield "\n".join(f"- {in_markdown(note)}" for note in result.notes)


def _quality_figures(quality: Quality | None, beside_fp32: bool) -> dict[str, str]:
    if quality is None:
        return {}
    figures = {}
    main = {quality.metric: quality.value} if quality.metric and quality.value is not None else {}
    for name, value in (main | quality.metrics).items():
        if beside_fp32 or name not in DIVERGENCES:
            unit = "" if name in (*ERRORS, *DIVERGENCES, "perplexity") else "%"
            figures[title_of(name)] = _figure(value, quality.intervals.get(name), unit)
    if not beside_fp32:
        return figures
    if drop := quality.drop:
        is_relative = quality.metric in (*ERRORS, "perplexity")
        title = f"Loss against {BASELINE}, in {'percent' if is_relative else 'percentage points'}"
        figures[title] = _figure(drop.value, drop)
    if quality.change_count:
        figures[f"Changed from {BASELINE}"] = quality.change_count.in_words
    if quality.agreement is not None:
        agreement = _figure(quality.agreement, quality.agreement_interval, "%")
        figures[f"Agreement with {BASELINE}"] = agreement
    if quality.outputs_db and quality.sqnr_db < EXACT_DB:
        figures["SQNR"] = _figure(quality.sqnr_db, None, " dB")
    return figures


def _speed(choice: Choice) -> Iterator[str]:
    timed, result = choice.timed, choice.result
    yield "## Speed"
    yield (
        "These are times of the model alone, after warming up, with no preprocessing. Ranges are "
        "95% intervals. Other hardware will give other figures."
    )
    if timed.observed.get("cache") == "in place" and timed.runtime != "llama-cpp":
        yield "It was timed with its cache in place. `predict.py` copies the cache at each step."
    elif timed.transfers_ms:
        yield "It was timed with its tensors on the GPU. `predict.py` copies them there and back."
    unit, setting = workload_named(result.workload).unit, _setting(timed)
    baselines = {(x.target, x.point): x for x in result.variant(BASELINE).measurements}
    for each in choice.variant.measurements:
        if each.status == "ok" and _setting(each) == setting:
            shapes = (f"{name} {list(x)}" for name, x in each.shapes.items() if not each.phase)
            words = [f"At {each.describe_load()}", f"threads {each.threads}", *shapes]
            yield in_markdown(", ".join(words)) + ":"
            base = _speed_figures(baselines.get((each.target, each.point)), unit, False)
            own = _speed_figures(each, unit, choice.variant.name != BASELINE)
            yield _compared(choice.variant.name, own, base)


def _setting(timed: Measurement) -> tuple[object, ...]:
    """All but the lengths and the phase, of which one bundle serves any."""
    return timed.target, timed.batch_size, timed.threads, timed.concurrency


def _speed_figures(timed: Measurement | None, unit: str, beside_fp32: bool) -> dict[str, str]:
    if not (timed and timed.latency_ms):
        return {}
    figures = {"Median latency": _timing(timed.latency_ms.p50, timed.latency_interval_ms, " ms")}
    if timed.latency_ms.p95:
        figures["95th percentile"] = _figure(timed.latency_ms.p95, None, " ms")
    if timed.throughput:
        figures["Throughput"] = _timing(timed.throughput, timed.throughput_interval, f" {unit}/s")
    if timed.speedup and beside_fp32:
        figures["Speed-up"] = f"{_timing(timed.speedup.value, timed.speedup, '×')}, {timed.verdict}"
    if timed.peak_memory_bytes:
        figures["Peak memory"] = _figure(timed.peak_memory_bytes / 1e6, None, " MB")
    if timed.load_ms:
        figures["Load time"] = _figure(timed.load_ms, None, " ms")
    return figures


def _environment(choice: Choice) -> Iterator[tuple[str, object]]:
    target = choice.target
    yield from (("device", target.device), ("runtime", target.label))
    for name, value in target.environment.items():
        if name == "quantbench" or value == target.device:  # both have a row already
            continue
        yield (
            name.replace("_", " "),
            ", ".join(map(str, value)) if isinstance(value, list) else value,
        )


def _origin(choice: Choice) -> Iterator[tuple[str, object]]:
    result, size = choice.result, choice.variant.size_bytes
    origin, steps = result.model.origin, choice.variant.steps_on(choice.target.id)
    yield "model", f"{origin.repository} at {origin.revision}" if origin else result.model_name
    yield "steps", ", ".join(each.step for each in steps)
    yield "calibration data", result.data.calibration_name if steps else None
    yield "size", size and _figure(size / 1e6, None, " MB")
    yield "SHA-256", result.files[choice.file]
    yield "measured", f"{result.created_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    yield from (("quantbench", result.version), ("commit", result.commit), *result.labels.items())


def _compared(name: str, own: dict[str, str], baseline: dict[str, str]) -> str:
    headers = ("Figure", name, *[BASELINE] * bool(baseline and name != BASELINE))
    rows = [(title, x, baseline.get(title, " "))[: len(headers)] for title, x in own.items()]
    return _table(headers, rows) if rows else ""


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    filled = (row for row in rows if row[1] not in (None, ""))
    cells = ([in_markdown(str(cell)) for cell in row] for row in (headers, *filled))
    head, *body = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([head, "|" + " --- |" * len(headers), *body])


def _timing(value: float, interval: Interval | None, unit: str) -> str:
    if interval and is_too_wide(interval):
        return f"{_figure(value, None, unit)} (very noisy)"
    return _figure(value, interval, unit)


def _figure(value: float, interval: Interval | None, unit: str = "") -> str:
    def number(each: float) -> str:
        return np.format_float_positional(each + 0.0, 4, fractional=False, trim="-")

    bounds = f" ({number(interval.low)} to {number(interval.high)})" if interval else ""
    return f"{number(value)}{unit}{bounds}"
