"""quantbench doctor"""

import json
from typing import Annotated

import typer


def doctor(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List the runtimes, and say of each what it can do here, or why it cannot run."""
    from quantbench_workers.child import Child
    from quantbench_workers.runtimes import Available, probe_all

    with Child() as child:
        found = child.call(probe_all)
    if as_json:
        runtimes = [
            {"name": name, "available": isinstance(each, Available), **each.model_dump(mode="json")}
            for name, each in found.items()
        ]
        print(json.dumps({"runtimes": runtimes}, indent=2))
        return
    for name, each in found.items():
        if isinstance(each, Available):
            print(
                f"{name:<22} ready: version {each.version} on {each.device}, form {each.form.name}"
            )
        else:
            print(f"{name:<22} {each.reason}")
