"""Arguments that several commands share, and the spec that they add up to."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quantbench.errors import BadData, BadInput, BadSpec
from quantbench.schema.options.hub import is_on_hub

if TYPE_CHECKING:
    from quantbench.schema.spec import Spec

ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="An ONNX file, hf:NAME[@REVISION], or a folder or zip with ONNX or safetensors.",
    ),
]
DataPath = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="Samples to score on: a folder or zip of images or audio, a table, text, or arrays.",
    ),
]
CalibrationPath = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="Samples to calibrate on, in any format that --data takes."),
]
ConfigPath = Annotated[
    Path | None, typer.Option(metavar="SPEC", help="A YAML or JSON spec. Flags override it.")
]
Variants = Annotated[
    str | None,
    typer.Option(
        metavar="A,B",
        help="Presets, or variants of the spec.",
        show_default="fp32,int8,sparse; for a language model fp32,int8-weights,int4-weights",
    ),
]
Runtimes = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="Where to measure.", show_default="onnxruntime-cpu"),
]
BatchSizes = Annotated[
    str | None,
    typer.Option(
        metavar="1,8",
        help="The sizes to time. The recommendation uses the first.",
        show_default="1,8; for a language model 1",
    ),
]
Device = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The accelerator: cuda:0, rocm:0, hpu:0 or a UUID. Separate several with commas.",
        show_default="the first of each runtime's kind",
    ),
]
Price = Annotated[
    float | None,
    typer.Option(
        metavar="PRICE", help="The machine's price. Adds the cost of a million calls or tokens."
    ),
]
Out = Annotated[
    Path, typer.Option(metavar="DIR", help="The folder for result.json, report.html and variants/.")
]
Url = Annotated[
    str, typer.Option("--url", metavar="URL", help="The server, as http://127.0.0.1:8000.")
]
LOCAL_SERVER = "http://127.0.0.1:8000"
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Home = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The data directory.", show_default="QUANTBENCH_HOME"),
]


def existing(path: Path) -> Path:
    """A file, a folder, or a name on the hub."""
    return path if is_on_hub(path) or path.is_dir() else existing_file(path)


def existing_file(path: Path) -> Path:
    if path.is_dir():
        raise BadInput(f"'{path}' is a folder.", "Give the path of a file.")
    if not path.is_file():
        if path.exists():
            raise BadInput(f"'{path}' is a pipe or a device.", "Save it to a file first.")
        from difflib import get_close_matches

        beside = [each.name for each in path.parent.glob("*")]
        nearest = get_close_matches(path.name, beside, n=1)
        remedy = f"Did you mean '{path.parent / nearest[0]}'?" if nearest else "Check the path."
        raise BadInput(f"There is no file '{path}'.", remedy)
    return path


def spec_from(
    config: Path | None,
    variants: str | None = None,
    runtimes: str | None = None,
    batch_sizes: str | None = None,
    tune: Mapping[str, object] | None = None,
    price_per_hour: float | None = None,
) -> "Spec":
    """Lay the flags over the spec file, and make its `file` paths absolute."""
    from quantbench.schema.spec_reader import MAX_SPEC_BYTES, parse_spec, read_spec

    written: dict[str, Any] = {}
    if config:
        with existing_file(config).open("rb") as file:
            spec = read_spec(file.read(MAX_SPEC_BYTES + 1))
        written = spec.as_sent()
        for variant in written.get("variants", ()):
            if variant["file"] is not None and not is_on_hub(variant["file"]):
                variant["file"] = str(config.absolute().parent / Path(variant["file"]).expanduser())
    if variants is not None:
        own = {variant["name"].lower(): variant for variant in written.get("variants", [])}
        written["variants"] = [
            own.get(name.lower(), name) for name in _items(variants, "--variants")
        ]
    if runtimes is not None:
        written["runtimes"] = _items(runtimes, "--runtimes")
    if batch_sizes is not None:
        written.setdefault("sweep", {})["batch_sizes"] = _items(batch_sizes, "--batch-sizes")
    if price_per_hour is not None:
        written["price_per_hour"] = price_per_hour
    if tune is not None:
        given = {name: value for name, value in tune.items() if value is not None}
        written["tune"] = (written.get("tune") or {}) | given
    return parse_spec(written)


def check_one_recipe(spec: "Spec", typed: str, *, lacks: str | None) -> None:
    """For compressing. If there are no samples, `lacks` is the argument that would bring them."""
    chosen = spec.variants[-1]
    if len(spec.variants) > 2 or chosen.is_brought:
        raise BadSpec(f"'{typed}' is not one recipe.", "Name one preset, or a variant with steps.")
    if lacks and chosen.needs_real_samples:
        raise BadData(
            f"'{chosen.name}' must be calibrated, and random inputs would ruin it.",
            f"Give {lacks}, or use int8-dynamic, int8-weights or sparse-magnitude, which "
            "need no samples.",
        )


def pairs_from(labels: list[str] | None) -> dict[str, str]:
    for label in labels or ():
        if "=" not in label:
            raise BadInput(f"The label '{label}' has no value.", "Write it as NAME=VALUE.")
    return dict(label.split("=", 1) for label in labels or ())


def _items(listed: str, flag: str) -> list[str]:
    items = [item.strip() for item in listed.split(",") if item.strip()]
    if not items:
        raise BadSpec(f"{flag} is empty.", "List its values with commas between them.")
    return items
