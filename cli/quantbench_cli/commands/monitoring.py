"""quantbench schedule, and quantbench alert"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quantbench_cli import options

if TYPE_CHECKING:
    from quantbench.client.client import Client
    from quantbench.protocol.monitoring import Schedule

schedules = typer.Typer(no_args_is_help=True, help="Benchmark a model regularly, on a server.")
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
    typer.Option(metavar="PERCENT", help="The smallest change to alert on.", show_default="5"),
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
        typer.Option(metavar="RUN", help="A finished run to compare the first run with."),
    ] = None,
    url: options.Url = options.LOCAL_SERVER,
) -> None:
    """Make a schedule, and print its id."""
    given = _given(
        timezone=timezone,
        on_new_version=on_new_version,
        threshold_percent=threshold,
        baseline_run_id=baseline,
    )
    with _client(url) as client:
        given |= _uploaded(client, data, calibration, config)
        print(_told(client.add_schedule(name, model, cron or "", **given)).id)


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
    """Change a schedule's settings. Those that you leave out stay as they are."""
    given = _given(
        name=name or None,
        cron=cron,
        timezone=timezone,
        on_new_version=on_new_version,
        threshold_percent=threshold,
    )
    with _client(url) as client:
        table = None
        if (data or calibration) and not config:  # new samples are read as its own spec says
            table = client.schedule(schedule).spec.get("table")
        given |= _uploaded(client, data, calibration, config, table)
        _told(client.change_schedule(schedule, **given))


@schedules.command()
def pause(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Start no runs of a schedule until it is resumed."""
    with _client(url) as client:
        _told(client.change_schedule(schedule, paused=True))


@schedules.command()
def resume(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Resume a paused schedule, from its next due time."""
    with _client(url) as client:
        _told(client.change_schedule(schedule, paused=False))


@schedules.command()
def trigger(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Run a schedule now, and print the run's id."""
    with _client(url) as client:
        print(client.trigger_schedule(schedule))


@schedules.command()
def remove(schedule: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Delete a schedule, with its history and alerts. Its runs stay."""
    with _client(url) as client:
        client.delete_schedule(schedule)


@schedules.command("list")
def list_schedules(
    url: options.Url = options.LOCAL_SERVER, as_json: options.AsJson = False
) -> None:
    """List the schedules, each with its id and its next due time."""
    with _client(url) as client:
        items = [each.model_dump(mode="json") for each in client.schedules()]
    for line in [json.dumps(items, indent=2)] if as_json else map(_in_a_line, items):
        print(line)


@alerts.command("list")
def list_alerts(
    ended: Annotated[bool, typer.Option("--all", help="Include alerts that have ended.")] = False,
    url: options.Url = options.LOCAL_SERVER,
    as_json: options.AsJson = False,
) -> None:
    """List the active alerts."""
    with _client(url) as client:
        found = client.alerts(state=[] if ended else ["open", "acknowledged"])
        items = [each.model_dump(mode="json") for each in found]
    lines = (f"{x['id']}\t{x['state']}\t{x['schedule_name']}\t{x['message']}" for x in items)
    for line in [json.dumps(items, indent=2)] if as_json else lines:
        print(line)


@alerts.command()
def acknowledge(alert: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Mark an alert as being worked on."""
    with _client(url) as client:
        client.acknowledge_alert(alert)


@alerts.command()
def accept(alert: Id, url: options.Url = options.LOCAL_SERVER) -> None:
    """Make an alert's figures the new baseline."""
    with _client(url) as client:
        client.accept_alert(alert)


def _client(url: str) -> "Client":
    from quantbench.client.client import Client

    return Client(url)


def _given(**settings: object) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _uploaded(
    client: "Client",
    data: str | None,
    calibration: str | None,
    config: Path | None,
    table: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """The settings that name files."""
    from quantbench_cli.service.submission import with_files_uploaded

    def id_of(samples: str) -> int:
        if samples.isdecimal() and not Path(samples).exists():
            return int(samples)
        path = options.existing(Path(samples))
        return client.upload_dataset(path, table=spec.table if spec else table)

    spec = with_files_uploaded(client, options.spec_from(config)) if config else None
    return _given(
        spec=spec, data_id=data and id_of(data), calibration_id=calibration and id_of(calibration)
    )


def _told(schedule: "Schedule") -> "Schedule":
    print(_in_a_line(schedule.model_dump(mode="json")), file=sys.stderr)
    if not schedule.baseline_run_id:
        print(
            "It has no baseline, so its first run becomes the baseline, whatever it measures. "
            f"To take one now: quantbench schedule trigger {schedule.id}",
            file=sys.stderr,
        )
    return schedule


def _in_a_line(schedule: Any) -> str:
    when = f"{schedule['in_words']}, {schedule['timezone']}"
    following = next((f"next at {each}" for each in schedule["next_times"]), "paused")
    words = [str(schedule["id"]), schedule["name"], schedule["model_name"], when, following]
    return "\t".join(words if schedule.get("baseline_run_id") else [*words, "no baseline yet"])
