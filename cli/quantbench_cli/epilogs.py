"""The example at the foot of each command's --help."""

import typer

_EXAMPLES = """
run model.onnx --data samples.npz --variants int8,sparse --out results
tune model.onnx --variants int8 --batch-sizes 1 --minutes 10 --out results
compress model.onnx --variant int8 --calibration samples.npz -o int8.onnx
submit model.onnx --data samples.npz --url http://127.0.0.1:8000 --wait
list --search resnet --label team=vision --sort speedup
show 12 --format csv
compare 12 results/result.json
download 12 --variant int8 --out models
export results --variant int8 --out bundle
note 12 'Deployed on Monday.' --label stage=production
cancel 12
serve --port 8080 --example
worker --device cuda:0
migrate --home /srv/quantbench
cleanup --home /srv/quantbench
verify --home /srv/quantbench
backup quantbench.tar
restore quantbench.tar --home /srv/quantbench
example demo
doctor --self-test
schema
import quark config.py
import gaudi gaudi_config.json
import trtexec dense.log sparse.log --out results
schedule add nightly --model resnet18 --cron '0 2 * * *' --data samples.npz
schedule edit 1 --threshold 10
schedule pause 1
schedule resume 1
schedule trigger 1
schedule remove 1
schedule list --json
alert list --all
alert acknowledge 3
alert accept 3
user add NAME --admin
user password NAME
user token NAME --label CI
user remove NAME
user list
"""


def add_examples(app: typer.Typer, prefix: str = "") -> None:
    for command in app.registered_commands:
        name = command.name or getattr(command.callback, "__name__", "")
        command.epilog = _example_of(f"{prefix}{name}")
    for group in app.registered_groups:
        group.epilog = _example_of(f"{prefix}{group.name}")
        assert group.typer_instance
        add_examples(group.typer_instance, f"{prefix}{group.name} ")


def _example_of(words: str) -> str:
    line = next(each for each in _EXAMPLES.splitlines() if f"{each} ".startswith(f"{words} "))
    return f"Example: quantbench {line}"
