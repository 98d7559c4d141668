"""quantbench user"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantbench_cli.options import Home

if TYPE_CHECKING:
    from quantbench.server.accounts import Accounts

app = typer.Typer(no_args_is_help=True, help="Manage a server's accounts, with its settings.")

Name = Annotated[str, typer.Argument(metavar="NAME")]

_EVERYONE = 100_000


@app.command()
def add(
    name: Name,
    admin: Annotated[bool, typer.Option("--admin", help="May manage users, and all runs.")] = False,
    home: Home = None,
) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    with _accounts(home) as accounts:
        user = accounts.add_user(name, _password(), "admin" if admin else "member")
    print(f"Added the {user.role} {user.name}.", file=sys.stderr)


@app.command()
def password(name: Name, home: Home = None) -> None:
    """Set a user's password, end their sessions, and lift a lock from wrong ones."""
    with _accounts(home) as accounts:
        accounts.change_user(name, _password())


@app.command()
def token(
    name: Name,
    label: Annotated[str, typer.Option(metavar="TEXT", help="What it is for.")] = "command line",
    home: Home = None,
) -> None:
    """Print a new API token for a user."""
    from quantbench.protocol.resources import Caller

    with _accounts(home) as accounts:
        print(accounts.add_token(Caller(name=name), label).secret)


@app.command()
def remove(name: Name, home: Home = None) -> None:
    """Remove a user, with their sessions and tokens. Their schedules pass to an admin."""
    with _accounts(home) as accounts:
        accounts.remove_user(name)


@app.command("list")
def list_users(home: Home = None) -> None:
    """List the users, each with their role."""
    with _accounts(home) as accounts:
        for user in accounts.users(None, _EVERYONE).items:
            print(f"{user.name}\t{user.role}")


@contextmanager
def _accounts(home: Path | None) -> Iterator["Accounts"]:
    from quantbench.settings import load_settings
    from quantbench_cli.service.startup import open_installation

    with open_installation(load_settings(home)) as installation:
        yield installation.accounts


def _password() -> str:
    """Never from a flag, which other users of the machine can see."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
