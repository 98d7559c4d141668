"""Which stored files the rows of the database refer to."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import Connection, column, select, table
from sqlalchemy.types import JSON

from quantbench.errors import Damaged
from quantbench.storage.hashes import DIGEST


class _Referrer(NamedTuple):
    columns: tuple[str, ...]
    noun: str  # for what a user knows the row by, or what it is a part of
    id_column: str = "id"


# A result's files are those of its jobs' outcomes, or of earlier ones if it is being retried.
# Uploads come first: a run outlives the upload that it was started from, and never the reverse.
_REFERENCES = {
    "models": _Referrer(("manifest",), "model"),
    "datasets": _Referrer(("manifest",), "data set"),
    "runs": _Referrer(("request", "result"), "run"),
    "jobs": _Referrer(("outcome",), "run", "run_id"),
}


def digests_in(value: object) -> Iterator[str]:
    """Of every manifest within a record, or within its JSON."""
    if isinstance(value, BaseModel):
        yield from digests_in(value.model_dump())
    elif isinstance(value, Mapping):
        for key, each in value.items():
            if key in ("files", "companions") and _is_list_of_files(each):
                yield from each.values()
            else:
                yield from digests_in(each)
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], float)):
        yield from (digest for each in value for digest in digests_in(each))


def _is_list_of_files(value: object) -> bool:
    """And not, say, what is known of a variant that a user has named "files"."""
    return isinstance(value, Mapping) and all(
        isinstance(each, str) and DIGEST.fullmatch(each) for each in value.values()
    )


def digests_in_use(connection: Connection) -> set[str]:
    return {digest for _, _, digest in _references(connection)}


def users_of(connection: Connection, digests: Collection[str]) -> dict[str, list[str]]:
    """What refers to each, in words such as 'model 3' and 'run 12'."""
    users: dict[str, dict[str, None]] = {digest: {} for digest in digests}
    for noun, row_id, digest in _references(connection) if digests else ():
        if digest in users:
            users[digest][f"{noun} {row_id}"] = None
    return {digest: list(names) for digest, names in users.items()}


def _references(connection: Connection) -> Iterator[tuple[str, int, str]]:
    for name, (columns, noun, id_column) in _REFERENCES.items():
        query = select(table(name, column(id_column), *(column(each, JSON) for each in columns)))
        try:
            for row_id, *values in connection.execute(query, execution_options={"yield_per": 50}):
                yield from ((noun, row_id, digest) for digest in digests_in(values))
        except ValueError as error:
            raise Damaged(
                f"A row of the table '{name}' is damaged, so the files in use cannot be told.",
                "'quantbench verify' names it.",
            ) from error
