"""quantbench doctor, example and schema"""

import json
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quantbench.errors import BadInput, QuantbenchError
from quantbench_cli import options

if TYPE_CHECKING:
    from quantbench_workers.runtimes.registry import Available, Unavailable

_NAME_WIDTH = 22


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Check each runtime that is ready on a small model.")
    ] = False,
    device: options.Device = None,
    only: Annotated[
        str | None,
        typer.Option("--runtimes", metavar="A,B", help="Look only at these.", show_default="all"),
    ] = None,
) -> None:
    """List the devices and runtimes, and say of each what it can do, or what is missing."""
    from quantbench.schema.options.targets import RUNTIME_NAMES
    from quantbench_workers.devices.discovery import pin_to
    from quantbench_workers.runtimes.registry import Available

    if device:
        pin_to(device)
    names = options.spec_from(None, runtimes=only).runtimes if only else RUNTIME_NAMES
    devices, found = _devices(), _probes(names)
    runtimes: list[dict[str, Any]] = [
        {"name": name, "available": isinstance(each, Available), **each.model_dump(mode="json")}
        for name, each in found.items()
    ]
    if not as_json:
        _print_devices(devices)
    for runtime in runtimes:
        if self_test and isinstance(ready := found[runtime["name"]], Available):
            runtime["checks"] = _checks(runtime["name"], ready)
        if not as_json:
            _print_runtime(runtime)
    if as_json:
        print(json.dumps({"devices": devices, "runtimes": runtimes}, indent=2))
    failed = [x["name"] for x in runtimes for c in x.get("checks", ()) if c["status"] == "failed"]
    if failed:
        raise QuantbenchError(
            f"The self-test failed on {', '.join(dict.fromkeys(failed))}.",
            "Do not trust its figures. Please report this, with the output of --json.",
        )


def _devices() -> list[dict[str, Any]]:
    from quantbench.errors import Unsupported
    from quantbench_workers.devices.cpu import processor_name
    from quantbench_workers.devices.discovery import VENDORS, cards_of

    devices: list[dict[str, Any]] = [{"name": "cpu", "available": True, "model": processor_name()}]
    for kind in VENDORS:
        try:
            devices += [
                {"name": f"{kind}:{number}", "available": True, "model": card.model, **card.facts}
                for number, card in enumerate(cards_of(kind))
            ]
        except Unsupported as error:
            devices.append({"name": kind, "available": False, "reason": str(error)})
    return devices


def _probes(names: Iterable[str]) -> dict[str, "Available | Unavailable"]:
    from quantbench_workers.process.child import Helper
    from quantbench_workers.runtimes.registry import Unavailable, probe

    found = {}
    with Helper() as helper:
        for name in names:
            try:
                found[name] = helper.call(probe, name)
            except QuantbenchError as error:
                found[name] = Unavailable(reason=str(error))
    return found


def _checks(runtime: str, found: "Available") -> list[dict[str, Any]]:
    from quantbench.schema.options.targets import RuntimeOptions
    from quantbench_cli.local.runner import local_workspace
    from quantbench_workers.jobs.conformance import self_test

    with local_workspace() as workspace:
        checks = self_test(next(RuntimeOptions().targets(runtime)), found, workspace)
    return [each.model_dump() for each in checks]


def _print_devices(devices: list[dict[str, Any]]) -> None:
    print("Devices")
    for each in devices:
        details = (each.get(key) for key in ("model", "uuid", "reason"))
        driver = f", driver {each['driver']}" if each.get("driver") else ""
        print(f"{each['name']:<{_NAME_WIDTH}} {', '.join(filter(None, details))}{driver}")
    print("\nRuntimes")


def _print_runtime(runtime: Mapping[str, Any]) -> None:
    state = runtime.get(
        "reason"
    ) or "ready: version {version} on {device}, export profile {form[name]}".format(**runtime)
    print(f"{runtime['name']:<{_NAME_WIDTH}} {state}", flush=True)
    for check in runtime.get("checks", ()):
        print("  {status:<8} {name}: {detail}".format(**check), flush=True)


def example(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Train a small model that reads digits, and write it with samples to try things on."""
    from quantbench_cli.local.runner import check_writable, write_together
    from quantbench_workers.example import as_pictures, write_example

    check_writable(folder)
    for path in (folder / name for name in ("model.onnx", "samples.npz", "pictures")):
        if path.exists():
            raise BadInput(f"'{path}' is there already.", "Choose another folder.")
    print("Training the example's model…", file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        write_example(made := Path(name))
        pictures = as_pictures(made / "evaluation.npz", made)
        write_together(
            {
                folder / "model.onnx": made / "model.onnx",
                folder / "samples.npz": made / "evaluation.npz",
                **{folder / "pictures" / each.name: each for each in pictures},
            }
        )
    print(f"Wrote model.onnx, samples.npz and pictures/ to {folder}", file=sys.stderr)


def schema() -> None:
    """Print the JSON Schema of a spec, for an editor to complete and check with."""
    from quantbench.schema.spec_reader import spec_schema

    print(json.dumps(spec_schema(), indent=1))
