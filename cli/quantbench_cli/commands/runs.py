"""quantbench list, show, compare, download, export, note and cancel"""

import json
import shlex
import sys
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from quantbench_cli import options

if TYPE_CHECKING:
    from quantbench.schema.result import Result

Id = Annotated[int, typer.Argument(metavar="RUN")]
_SOURCE = "A run's id on the server, or a result.json or its folder."


def list_runs(
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only runs of this model.")
    ] = None,
    status: Annotated[
        Literal["queued", "running", "succeeded", "failed", "cancelled"] | None, typer.Option()
    ] = None,
    search: Annotated[
        str,
        typer.Option(metavar="WORDS", help="Words in the model's name, the labels or the note."),
    ] = "",
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="It may be repeated.")
    ] = None,
    sort: Annotated[Literal["newest", "oldest", "model", "speedup"], typer.Option()] = "newest",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**6)] = 20,
    as_json: options.AsJson = False,
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """List a server's runs, with tabs between the columns."""
    from quantbench.client.client import Client
    from quantbench_frontend import wording

    with Client(url) as client:
        found = client.runs(
            model_name=model, status=status, search=search, labels=labels or (), sort=sort
        )
        runs = list(islice(found, limit))
    if as_json:
        print(json.dumps([run.model_dump(mode="json") for run in runs], indent=2))
        return
    for run in runs:
        answer = run.recommendation.why if run.recommendation else run.failure or ""
        cells = f"{run.model_name} v{run.model_version}", wording.moment(run.created_at), answer
        print(run.id, run.status, *(" ".join(each.split()) for each in cells), sep="\t")
    if not runs:
        print("There is no such run.", file=sys.stderr)


def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help=_SOURCE)],
    form: Annotated[
        Literal["table", "json", "csv", "markdown"], typer.Option("--format")
    ] = "table",
    price_per_hour: options.Price = None,
    as_json: options.AsJson = False,
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Print a run's result."""
    from quantbench_cli.terminal import print_result
    from quantbench_frontend.exports.spreadsheet import as_csv
    from quantbench_frontend.exports.summary import markdown_summary

    result = _result_of(run, url)
    if price_per_hour is not None:
        price = options.spec_from(None, price_per_hour=price_per_hour).price_per_hour
        result = result.model_copy(update={"spec": result.spec | {"price_per_hour": price}})
    if as_json or form == "json":
        print(result.model_dump_json(indent=2))
    elif form == "table":
        print_result(result)
    else:
        print(as_csv(result) if form == "csv" else markdown_summary(result, ()), end="")


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN…", help=_SOURCE)],
    as_json: options.AsJson = False,
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Compare runs, and show what differs in their specs and machines."""
    from quantbench_cli.terminal import print_tables
    from quantbench_frontend.views.compare_runs import check_count, compare_runs

    check_count(len(set(runs)))
    named = {f"Run {x}" if _is_id(x) else x: _result_of(x, url) for x in runs}
    compared = compare_runs(named)
    if as_json:
        figures = {name: result.rows() for name, result in named.items()}
        print(json.dumps(compared.as_json() | {"measurements": figures}, indent=2))
    else:
        print_tables(compared.tables, compared.cautions)


def download(
    run: Id,
    variant: Annotated[
        str | None, typer.Option(metavar="NAME", show_default="the recommended one")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to save NAME.onnx in.")
    ] = Path(),
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Save a variant's file, as it was timed on the recommended target, and print its path."""
    from quantbench.bundle.contents import weights_of
    from quantbench.client.client import Client

    with Client(url) as client:
        result = client.result(run)
        chosen = PurePosixPath(result.file(variant))
        out.mkdir(parents=True, exist_ok=True)
        client.download(run, str(chosen), path := out / chosen.name)
        for weights in weights_of(result, str(chosen), path):
            client.download(run, weights, out / PurePosixPath(weights).name)
    print(path)


def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help=_SOURCE)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    variant: Annotated[
        str | None, typer.Option(metavar="NAME", show_default="the recommended one")
    ] = None,
    runtime: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A runtime that the variant was timed on.",
            show_default="recommended",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="A batch size that was timed.", show_default="recommended"
        ),
    ] = None,
    form: Annotated[
        Literal["folder", "triton"],
        typer.Option("--format", help="triton writes a Triton model repository."),
    ] = "folder",
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Write a folder to deploy: the timed file, its preprocessing, predict.py and a model card."""
    from quantbench.bundle import exporting
    from quantbench.bundle.card import example_input
    from quantbench.bundle.choice import choose
    from quantbench.client.client import Client

    choice = choose(_result_of(run, url), variant, runtime, batch_size)
    if _is_id(run):
        with Client(url) as client:
            path = client.export(
                int(run), out, variant=variant, runtime=runtime, batch_size=batch_size, format=form
            )
    else:
        path = exporting.export(
            choice.result, out, variant=variant, runtime=runtime, batch_size=batch_size, format=form
        )
    needs, script = (shlex.quote(str(x)) for x in (path.with_name("requirements.txt"), path))
    print(
        f"Exported {choice.variant.name}, as measured on {choice.target.label} at batch size "
        f"{choice.timed.batch_size}. Its model card is {out / 'README.md'}. To try it:\n"
        f"  pip install -r {needs}\n  python {script} {example_input(choice.deployment)}",
        file=sys.stderr,
    )


def note(
    run: Id,
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="The run's new note.")
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="NAME=VALUE", help="Add a label. NAME= removes it."),
    ] = None,
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Change a run's note or labels, and print them."""
    from quantbench.client.client import Client

    changes = options.pairs_from(labels)
    with Client(url) as client:
        found = client.run(run)
        if labels or text is not None:
            merged = found.labels | changes
            kept = {name: value for name, value in merged.items() if value}
            found = client.annotate(run, note=text, labels=kept if labels else None)
    for line in filter(None, [*map("=".join, found.labels.items()), found.note]):
        print(line)


def cancel(run: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """End a run on a server."""
    from quantbench.client.client import Client

    with Client(url) as client:
        client.cancel(run)
    print(f"Run {run} is cancelled.", file=sys.stderr)


def _result_of(source: str, url: str) -> "Result":
    from quantbench.client.client import Client
    from quantbench_cli.gating import read_result

    if not _is_id(source):
        return read_result(Path(source))
    with Client(url) as client:
        return client.result(int(source))


def _is_id(source: str) -> bool:
    return source.isdecimal() and not Path(source).exists()
