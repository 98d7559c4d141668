"""Entities: a token classifier, and sentences with a tag for each word."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from quantbench.errors import BadData
from quantbench.inputs.decoding.base import Brought, Decoding
from quantbench.inputs.tables import TablePlan, table_plan, takes_text, text_plan
from quantbench.portable.plans import OUTSIDE, PREFIXED
from quantbench.text import listed

TOKENS, TAGS = "tokens", "tags"  # the columns of a stored table of tagged sentences


@dataclass(frozen=True, kw_only=True)
class Entities(Decoding):
    task = "entities"
    needs = "a model with named tags for each token, and text as CoNLL, JSON Lines or a table"

    reading: TablePlan | None
    tags: Mapping[str, str]  # the data's, as the model would write them


def recognise(brought: Brought) -> Entities | None:
    model, data = brought.model, brought.data
    output = next((each for each in model.outputs if len(each.shape or ()) == 3), None)
    is_tagged = brought.has("tags")
    has_prefixes = any(name[:2] == "B-" for name in model.classes)
    if data.kind == "arrays":  # whose labels are scored token by token, unless this is asked for
        fits = brought.is_stated and bool(model.classes)
    else:
        fits = data.kind == "table" and takes_text(model)
        fits = fits and (is_tagged or has_prefixes or brought.is_stated)
    if not (output and fits):
        return None
    if not model.classes:
        raise BadData(
            "the model does not name its tags.",
            "List them in the order of its outputs, as 'classes' in the spec: [O, B-PER, I-PER].",
        )
    reading, tags, notes = None, dict[str, str](), list[str]()
    if data.annotations and is_tagged:
        reading = text_plan(model, data.columns, brought.table, [0])
        counts = data.annotations.counts
        tags = _spelt_as(model.classes, list(counts), brought.options.label_names)
        notes += _on_the_tags(model.classes, tags, counts, brought.options.label_names)
    elif data.kind == "table":
        reading = table_plan(model, data.columns, brought.table, insist=False)
    words = "Each word takes the tag of its first piece, and a long text is read in parts."
    return Entities(
        outputs=(output.name,),
        why="the labels are tags" if is_tagged else "its classes are tags",
        has_labels=is_tagged or data.label_range is not None,
        reading=reading and replace(reading, in_words=words, label=None),
        classes=model.classes,
        notes=tuple(notes),
        tags=tags,
    )


def type_of(tag: str) -> str:
    return found[2] if (found := PREFIXED.fullmatch(tag)) else tag


def _spelt_as(
    classes: tuple[str, ...], written: list[str], numbered: tuple[str, ...] | None
) -> dict[str, str]:
    """A negative number is no label, and is left out."""
    names, types = numbered or classes, {type_of(x).casefold(): type_of(x) for x in classes}
    tags = {}
    for tag in written:
        if tag.isdecimal() and int(tag) >= len(names):
            raise BadData(
                f"it has the tag {tag:.20}, but only {len(names)} tags are named.",
                "List the data's tags in their order, as task.label_names in the spec.",
            )
        if not re.fullmatch(r"-\d+", tag):
            name = names[int(tag)] if tag.isdecimal() else tag
            prefix = f"{name[0].upper()}-" if PREFIXED.fullmatch(name) else ""
            tags[tag] = prefix + types.get(type_of(name).casefold(), type_of(name))
    return tags


def _on_the_tags(
    classes: tuple[str, ...],
    tags: Mapping[str, str],
    counts: Mapping[str, int],
    numbered: tuple[str, ...] | None,
) -> Iterator[str]:
    if not numbered and any(map(str.isdecimal, tags)):
        yield (
            f"The tags are numbers, and were taken in the model's order ({listed(classes, 4)}). "
            "If the data has another, list it as task.label_names in the spec."
        )
    words = Counter[str]()
    for written, tag in tags.items():
        words[type_of(tag)] += counts[written]
    known = set(map(type_of, classes)) | {OUTSIDE}
    if unknown := sorted(words.keys() - known):
        yield (
            f"{sum(words[each] for each in unknown):,} words have a tag that the model lacks "
            f"({listed(unknown)}), and their entities count as missed."
        )
    if unlabelled := sorted(known - words.keys() - {OUTSIDE}):
        yield f"The labels have no {listed(unlabelled)}, so those that are found count as wrong."
