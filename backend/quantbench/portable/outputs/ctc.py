"""A CTC model's scores as a transcript."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby

from quantbench.portable.types import Array

_SPECIAL = re.compile(r"<.*>|\[.+\]")


def transcript_in(scores: Array, letters: Sequence[str], blank: int) -> str:
    """CTC's greedy path. Without names, each class is a word."""
    path = [int(each) for each, _ in groupby(scores[0].argmax(-1)) if each != blank]
    if not letters:
        return " ".join(map(str, path))
    spelt = (letters[x] for x in path if x < len(letters) and not _SPECIAL.fullmatch(letters[x]))
    return normalized(re.sub("[|\N{LOWER ONE EIGHTH BLOCK}]", " ", "".join(spelt)))


def normalized(transcript: str) -> str:
    """In lower case, and with no punctuation but an apostrophe within a word."""
    text = unicodedata.normalize("NFKC", transcript).casefold().replace("’", "'")
    kept = (" " if unicodedata.category(x)[0] == "P" and x != "'" else x for x in text)
    return " ".join(filter(None, (word.strip("'") for word in "".join(kept).split())))
