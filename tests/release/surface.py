"""What programs are written against, as JSON: Python names, commands, routes and schemas."""

import inspect
import json
import subprocess
import sys
from typing import Literal, get_args, get_origin, get_type_hints

import httpx
import typer
from pydantic import BaseModel

import quantbench
from quantbench_cli.main import app


def surface(url):
    """`url` is that of a running server."""
    spec_schema = subprocess.check_output([sys.executable, "-m", "quantbench_cli", "schema"])
    return {
        "python": python_names(),
        "commands": dict(_commands("quantbench", typer.main.get_command(app))),
        "openapi": httpx.get(f"{url}/openapi.json", trust_env=False).json(),
        "spec": json.loads(spec_schema),
        "result": quantbench.Result.model_json_schema(),
    }


def python_names():
    """By the way that a program reaches them, since the inner classes' own names are private."""
    names = {}
    for name in quantbench.__all__:
        value = getattr(quantbench, name)
        names[name] = _parameters(value) if inspect.isfunction(value) else None
        if inspect.isclass(value):
            names |= dict(_members(name, value))
    error = quantbench.QuantbenchError("cause", "remedy")
    return names | {f"QuantbenchError.{name}": None for name in vars(error)}


def _members(path, kind):
    """With those of all that it gives back. A spec's parts are data, which its schema describes."""
    members = {}
    for base in kind.__mro__[::-1]:
        if base.__module__.startswith("quantbench"):
            members |= vars(base)
    gives = {name: field.annotation for name, field in getattr(kind, "model_fields", {}).items()}
    yield from ((f"{path}.{name}", None) for name in gives)
    for name, member in members.items():
        is_internal = name.startswith(("_", "model_")) and name not in _PROTOCOLS
        if not is_internal:
            yield f"{path}.{name}", _parameters(member) if inspect.isfunction(member) else None
    if kind is quantbench.Client:
        gives = {name: get_type_hints(members[name])["return"] for name in ("run", "runs")}
    for name, annotation in gives.items() if kind is not quantbench.Spec else ():
        for inner in _models_in(annotation):
            yield from _members(f"{path}.{name}", inner)


_PROTOCOLS = ("__init__", "__enter__", "__exit__", "_repr_html_")


def _models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _parameters(function):
    return [
        {
            "names": [each.name],
            "by_position": each.kind is not each.KEYWORD_ONLY,
            "required": each.default is each.empty,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(function).parameters.values()
    ]


def _commands(path, command):
    yield path, [_flag(each) for each in command.params]
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def _flag(parameter):
    is_argument = parameter.param_type_name == "argument"
    annotation = parameter.type_descriptor.annotation
    return {
        "names": [] if is_argument else [*parameter.opts, *parameter.secondary_opts],
        "by_position": is_argument,
        "required": parameter.required,
        "default": repr(parameter.default or None),
        "is_switch": getattr(parameter, "is_flag", False),
        "is_repeatable": parameter.multiple or parameter.nargs == -1,
        "choices": list(get_args(annotation)) if get_origin(annotation) is Literal else None,
        "minimum": getattr(parameter, "min", None),
        "maximum": getattr(parameter, "max", None),
    }
