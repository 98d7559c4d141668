"""quantbench schedule, and quantbench alert"""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from quantbench.schema.options.hub import is_on_hub
from quantbench_cli import options

schedules = typer.Typer(no_args_is_help=True, help="Measure a model again and again, on a server.")
alerts = typer.Typer(no_args_is_help=True, help="See and handle what a server's schedules found.")

Id = Annotated[int, typer.Argument(metavar="ID")]
Cron = Annotated[str | None, typer.Option(metavar="LINE", help="Such as '30 2 * * *'.")]
Zone = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as Europe/Berlin.", show_default="UTC")
]
Data = Annotated[
    str | None, typer.Option(metavar="PATH|ID", help="Samples to upload, or an upload's id.")
]
OnNewVersion = Annotated[
    bool | None, typer.Option(help="Also run on each new version.", show_default=False)
]
Threshold = Annotated[
    str | None,
    typer.Option(metavar="PERCENT", help="The least change to alert on.", show_default="5"),
]


@schedules.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    model: Annotated[
        str, typer.Option(metavar="NAME", help="An uploaded model's name, or hf:NAME[@REVISION].")
    ],
    cron: Cron = "0 2 * * *",
    timezone: Zone = None,
    data: Data = None,
    calibration: Data = None,
    config: options.ConfigPath = None,
    on_new_version: OnNewVersion = None,
    threshold: Threshold = None,
    baseline: Annotated[
        int | None,
        typer.Option(metavar="RUN", help="A finished run, to judge its first run against."),
    ] = None,
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Make a schedule, and print its id."""
    body = _settings(url, cron, timezone, data, calibration, config, on_new_version, threshold)
    body |= {"name": name, "hub" if is_on_hub(model) else "model_name": model}
    body |= {} if baseline is None else {"baseline_run_id": baseline}
    print(_told(_ask(url, "POST", "/schedules", json=body))["id"])


@schedules.command()
def edit(
    schedule: Id,
    name: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    cron: Cron = None,
    timezone: Zone = None,
    data: Data = None,
    calibration: Data = None,
    config: options.ConfigPath = None,
    on_new_version: OnNewVersion = None,
    threshold: Threshold = None,
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Change what is given, and keep the rest."""
    table = None
    if (data or calibration) and not config:  # new samples are read as its own spec says
        table = _ask(url, "GET", f"/schedules/{schedule}")["spec"].get("table")
    body = _settings(
        url, cron, timezone, data, calibration, config, on_new_version, threshold, table
    )
    _told(
        _ask(url, "PATCH", f"/schedules/{schedule}", json=body | ({"name": name} if name else {}))
    )


@schedules.command()
def pause(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Make no runs until it is resumed."""
    _told(_ask(url, "PATCH", f"/schedules/{schedule}", json={"paused": True}))


@schedules.command()
def resume(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Go on from its next time."""
    _told(_ask(url, "PATCH", f"/schedules/{schedule}", json={"paused": False}))


@schedules.command()
def trigger(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Run it now, and print the run's id."""
    print(_ask(url, "POST", f"/schedules/{schedule}/trigger")["run_id"])


@schedules.command()
def remove(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Delete it, with its history and alerts. Its runs stay."""
    _ask(url, "DELETE", f"/schedules/{schedule}")


@schedules.command("list")
def list_schedules(
    url: options.Url = options.LOCAL_SERVER, as_json: options.AsJson = False
) -> None:
    """List them, each with its id and its next time."""
    items = _all(url, "/schedules")
    for line in [json.dumps(items, indent=2)] if as_json else map(_in_a_line, items):
        print(line)


@alerts.command("list")
def list_alerts(
    ended: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    url: options.Url = options.LOCAL_SERVER,
    as_json: options.AsJson = False,
) -> None:
    """List the active ones."""
    items = _all(url, "/alerts", state=[] if ended else ["open", "acknowledged"])
    lines = (f"{x['id']}\t{x['state']}\t{x['schedule_name']}\t{x['message']}" for x in items)
    for line in [json.dumps(items, indent=2)] if as_json else lines:
        print(line)


@alerts.command()
def acknowledge(alert: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Say that someone is on it."""
    _ask(url, "POST", f"/alerts/{alert}/acknowledge")


@alerts.command()
def accept(alert: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Make its figures the new baseline."""
    _ask(url, "POST", f"/alerts/{alert}/accept")


def _settings(
    url: str,
    cron: str | None,
    timezone: str | None,
    data: str | None,
    calibration: str | None,
    config: Path | None,
    on_new_version: bool | None,
    threshold: str | None,
    table: dict[str, Any] | None = None,
) -> dict[str, Any]:
    from quantbench.client.client import Client
    from quantbench_cli.service.submission import with_files_uploaded

    def id_of(samples: str) -> int:
        if samples.isdecimal() and not Path(samples).exists():
            return int(samples)
        path = options.existing(Path(samples))
        return client.upload_dataset(path, table=spec.table if spec else table)

    with Client(url) as client:
        spec = with_files_uploaded(client, options.spec_from(config)) if config else None
        given = {
            "cron": cron,
            "timezone": timezone,
            "spec": spec.as_sent() if spec else None,
            "data_id": data and id_of(data),
            "calibration_id": calibration and id_of(calibration),
            "on_new_version": on_new_version,
            "threshold_percent": threshold,
        }
    return {key: value for key, value in given.items() if value is not None}


def _ask(url: str, method: str, route: str, **request: Any) -> Any:
    from quantbench.client.connection import Connection

    with closing(Connection(url)) as server:
        return server.ask(method, route, **request)


def _all(url: str, route: str, **parameters: Any) -> list[Any]:
    from quantbench.client.connection import Connection

    with closing(Connection(url)) as server:
        return list(server.items(route, parameters))


def _told(schedule: Any) -> Any:
    print(_in_a_line(schedule), file=sys.stderr)
    if not schedule.get("baseline_run_id"):
        print(
            "It has no baseline, so its first run is taken for good, whatever that measures. "
            f"To take one now: quantbench schedule trigger {schedule['id']}",
            file=sys.stderr,
        )
    return schedule


def _in_a_line(schedule: Any) -> str:
    when = f"{schedule['in_words']}, {schedule['timezone']}"
    following = next((f"next at {each}" for each in schedule["next_times"]), "paused")
    words = [str(schedule["id"]), schedule["name"], schedule["model_name"], when, following]
    return "\t".join(words if schedule.get("baseline_run_id") else [*words, "no baseline yet"])
