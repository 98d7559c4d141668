"""Ranking: a cross-encoder or an embedder, and a table of queries and passages."""

from dataclasses import dataclass, replace

from quantbench.errors import BadData
from quantbench.inputs.decoding.base import Brought, Decoding
from quantbench.inputs.tables import TablePlan, find_column, takes_text, text_plan
from quantbench.portable.inputs.numbers import number_in
from quantbench.schema.assets import Column, ModelSummary, TensorInfo
from quantbench.schema.options.metrics import Pooling

_PASSAGES = ("passage", "document", "doc", "text", "context", "answer", "sentence", "positive")
_RELEVANCE = ("relevance", "relevant", "rel", "is selected")
_LEAST_EMBEDDING = 32  # values in a row. Fewer are classes
_TRUTHS = {"": 0.0, "false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}


@dataclass(frozen=True, kw_only=True)
class Ranking(Decoding):
    task = "ranking"
    needs = "a cross-encoder or an embedder, and a table with query, passage and relevance"

    reading: TablePlan
    embeds: bool  # each text by itself; else it scores the pair
    pooling: Pooling
    searches_all: bool  # whether every passage of the table is a candidate for every query

    @property
    def values_in_use(self) -> str | None:
        return "fp32's embeddings" if self.embeds else None  # an index may hold those


def recognise(brought: Brought) -> Ranking | None:
    model, columns, asked = brought.model, brought.data.columns, brought.table
    named = find_column(columns, _RELEVANCE)
    is_meant = brought.is_stated or named is not None
    queries = ["query", "question"] if is_meant else ["query"]
    query = find_column(columns, asked.text[:1] if asked.text else queries)
    passage = find_column(columns, asked.text[1:] if asked.text else _PASSAGES)
    if query is None or passage is None or not takes_text(model):
        return None
    output = _scored_or_embedded(model, brought.options.output)
    embeds = len(output.shape or ()) == 3 or (model.leading_with(output.name).class_count or 3) > 2
    is_classifier = _gives_classes(model, output) and (embeds or not is_meant)
    if is_classifier or (asked.text and not is_meant):
        return None
    label = find_column(columns, [asked.label] if asked.label else [*_RELEVANCE, "label", "score"])
    grades = {1.0} if label is None else _grades(columns[label])
    searches_all = embeds and min(grades) > 0
    pooling = brought.options.pooling or model.pooling or "mean"
    among = "all the table's passages" if searches_all else "the passages in its own rows"
    words = f"Each query of '{columns[query].name}' ranks {among}"
    words += ", by cosine similarity." if embeds else "."
    if len(output.shape or ()) == 3:
        words += f" Its tokens' vectors are pooled by {pooling}; task.pooling can say otherwise."
    reading = text_plan(model, columns, asked, [query, passage])
    return Ranking(
        outputs=(output.name,),
        why="the table has queries and passages",
        has_labels=label is not None or searches_all,
        reading=replace(reading, in_words=words, label=label),
        embeds=embeds,
        pooling=pooling,
        searches_all=searches_all,
    )


def grade_in(cell: str) -> float | None:
    """A negative grade, which some collections give to spam, counts as 0."""
    number = _TRUTHS.get(cell.lower(), number_in(cell.replace(",", "."), "point"))
    return None if number is None else max(0.0, number)


def _gives_classes(model: ModelSummary, output: TensorInfo) -> bool:
    led = model.leading_with(output.name)
    if led.values_for_each_sample == 1 or model.task == "embedding":
        return False
    is_named = bool(model.classes) or "logit" in output.name.lower()
    return is_named or (led.class_count or _LEAST_EMBEDDING) < _LEAST_EMBEDDING


def _scored_or_embedded(model: ModelSummary, stated: str | None) -> TensorInfo:
    """BERT's own `pooler_output` is no sentence's embedding."""
    outputs = [each for each in model.outputs if stated in (None, each.name)] or model.outputs
    return min(outputs, key=lambda each: ("pooler" in each.name, len(each.shape or "??")))


def _grades(column: Column) -> set[float]:
    if column.values is None and column.decimals:  # too many to have been listed
        return {0, 1}
    grades = {cell: grade_in(cell) for cell in column.values or ["?"]}
    if odd := [cell for cell, grade in grades.items() if grade is None]:
        raise BadData(
            f"its column '{column.name}' is no relevance: {column.not_a_number or odd[0]}.",
            "Write 0 for a passage that does not answer the query, and 1 or more if it does.",
        )
    return {*filter(None, grades.values()), *[0] * (0 in grades.values() or column.empty > 0)}
