"""Keep the comments of a spec while it is written anew. Each goes with a top-level key."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import yaml

from quantbench.errors import BadInput
from quantbench.record import plain_key
from quantbench.schema.spec_reader import as_yaml, decode_spec, text_of


class Comment(NamedTuple):
    key: str
    text: str


def comments_in(*texts: str) -> list[Comment]:
    found: list[Comment] = []
    for text in texts:
        with suppress(BadInput, yaml.YAMLError):  # JSON with tabs is no YAML, and has no comments
            decode_spec(text)  # it has the limits on size and depth
            known = {each.text for each in found}
            found += [x for x in _comments(text_of(text, "spec")) if x.text not in known]
    return found


def commented(written: Mapping[str, object], comments: Sequence[Comment]) -> str:
    """Each comment stands above its key, or at the top if that is gone."""
    parts = [f"{each.text}\n" for each in comments if each.key not in written]
    for key, value in written.items():
        parts += [f"{each.text}\n" for each in comments if each.key == key]
        is_scalar = not isinstance(value, dict | list)  # `as_yaml` would put it in braces
        entry = {key: value}
        parts.append(yaml.safe_dump(entry, allow_unicode=True) if is_scalar else as_yaml(entry))
    return "".join(parts)


def _comments(text: str) -> Iterator[Comment]:
    masked = list(text)  # since a # within a value starts no comment
    for token in yaml.scan(text, yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken):
            start, end = token.start_mark.index, token.end_mark.index
            masked[start:end] = text[start:end].replace("#", "x")
    root = yaml.compose(text, yaml.SafeLoader)
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    keys = [(key.start_mark.index, plain_key(key.value)) for key, _ in pairs]
    for found in re.finditer(r"(^)?#.*", "".join(masked), re.MULTILINE):
        before = [key for start, key in keys if start < found.start()]
        after = [key for start, key in keys if start > found.start()]
        owners = before[::-1] if found[1] is None else after  # a line of its own heads the next
        yield Comment(next(iter(owners), ""), found[0].rstrip())
