"""Search, filter and sort the lists."""

import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    Text,
    and_,
    cast,
    false,
    func,
    or_,
    select,
    true,
    tuple_,
)
from sqlalchemy.orm import Session, contains_eager

from quantbench.errors import NotFound
from quantbench.protocol.resources import RunOrder, RunQuery
from quantbench.server.db.tables import LARGEST_ID, ModelRow, RunRow, UploadRow

# Each rises along the list. Runs that tie stand newest first.
_SORT_KEYS: dict[RunOrder, ColumnElement[Any]] = {
    "model": func.lower(ModelRow.name),
    "speedup": -func.coalesce(RunRow.speedup, 0.0),
}
# A word, or two that a list shows as one fact. The dots between its facts are no words.
_TERM = re.compile(r"run\s+#?\d+(?!\S)|commit\s+\S+|[^\s·]+", re.IGNORECASE)

Condition = ColumnElement[bool]


def holding(words: str, *columns: Any) -> Condition:
    """Each word is somewhere in these columns, in any letter case."""
    found = (or_(*(x.icontains(word, autoescape=True) for x in columns)) for word in words.split())
    return and_(true(), *found)


def matching_uploads(words: str, table: type[UploadRow]) -> Condition:
    columns = table.name, table.filename, table.owner
    return _each_term(words, columns, lambda term: _is_version(term, table))


def matching_runs(wanted: RunQuery) -> Select[RunRow]:
    query = select(RunRow).join(RunRow.model).options(contains_eager(RunRow.model))
    recommended = RunRow.recommendation["variant"].as_string()
    columns = ModelRow.name, recommended, RunRow.owner, RunRow.keywords, RunRow.failure
    query = query.where(_each_term(wanted.q, columns, _is_fact_of_run))
    if wanted.model_name is not None:
        query = query.where(ModelRow.name == wanted.model_name)
    if wanted.status:
        query = query.where(RunRow.status.in_(wanted.status))
    if wanted.schedule_id is not None:
        query = query.where(RunRow.schedule_id == wanted.schedule_id)
    for label in wanted.label:
        marked = f"\t{label}\t" if "=" in label else f"\t{label}="
        query = query.where(RunRow.keywords.contains(marked.lower(), autoescape=True))
    return query


def sorted_by_key(session: Session, wanted: RunQuery) -> Select[RunRow]:
    """From the cursor on, for an order that is not that of the ids."""
    key, query = _SORT_KEYS[wanted.sort], matching_runs(wanted)
    if wanted.cursor is not None:
        run_id = min(max(wanted.cursor, 0), LARGEST_ID)
        own = select(key).select_from(RunRow).join(RunRow.model).where(RunRow.id == run_id)
        if (start := session.scalar(own)) is None:
            raise NotFound(
                f"This page began with run {wanted.cursor}, which is gone.", "List from the start."
            )
        query = query.where(tuple_(key, -RunRow.id) >= (start, -run_id))
    return query.order_by(key)


def _each_term(
    words: str, columns: tuple[Any, ...], is_fact: Callable[[str], Condition]
) -> Condition:
    """Each is in the columns' text, or is a fact as the lists write it."""
    terms = _TERM.findall(words)
    return and_(true(), *(holding(each, *columns) | is_fact(each.lower()) for each in terms))


def _is_fact_of_run(term: str) -> Condition:
    if number := re.fullmatch(r"(?:run\s+)?#?(\d{1,9})", term):
        return RunRow.id == int(number[1])
    if commit := re.fullmatch(r"commit\s+(.+)", term):
        stored: ColumnElement[str] = RunRow.tags["commit"].as_string()
        return stored.istartswith(commit[1], autoescape=True)
    if ":" in term:  # a label is shown as 'team: vision', and stored as 'team=vision'
        return holding(term.replace(":", "=", 1), RunRow.keywords)
    return (RunRow.status == term) | _is_version(term, ModelRow) | _is_failed_variant(term)


def _is_failed_variant(term: str) -> Condition:
    """Its name, or the word that a list puts before the names."""
    quoted = '"' if term == "failed" else f'"{term}"'
    return cast(RunRow.failed_variants, Text).icontains(quoted, autoescape=True)


def _is_version(term: str, table: type[UploadRow]) -> Condition:
    version = re.fullmatch(r"v(\d{1,9})", term)
    return table.version == int(version[1]) if version else false()
