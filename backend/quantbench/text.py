"""Users' bytes as text, and names in messages."""

import codecs
import re
from collections.abc import Iterable, Sequence
from itertools import islice

MARKDOWN_FENCE = re.compile(r"^```\w*$", re.MULTILINE)

# Unicode, and the code pages that Windows saves in.
_ENCODINGS = [
    *(f"utf-{x}" for x in ("8", "8-sig", "16", "16-le", "16-be", "32", "32-le", "32-be")),
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 932, 949, 950)),
    "gb18030",
]
_BEYOND_ASCII = re.compile(rb"[^\x01-\x7f]")
_LONG_ASCII = re.compile(rb"[\x01-\x7f]{200,}")
_LINES_SAMPLED = 200
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def encoding_of(lines: Iterable[bytes]) -> str:
    import chardet

    # Lines of plain ASCII tell nothing, and a large file may start with millions.
    sample = b"".join(islice(filter(_BEYOND_ASCII.search, lines), _LINES_SAMPLED))
    if b"\0" in sample:  # a line of UTF-16 or UTF-32 ends in mid-character
        sample = sample[: len(sample) // 4 * 4]
    else:  # chardet reads only the start, and a whole JSON file can be one line
        sample = _LONG_ASCII.sub(lambda run: run[0][:100] + run[0][-100:], sample)
    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def encoding_named(name: str) -> str:
    """One name for each, as 'cp1252' for 'Windows-1252'. Raises LookupError for an unknown one."""
    try:
        "".encode(name)  # which refuses codecs that are not for text, such as zip
    except ValueError as error:
        raise LookupError(name) from error
    return codecs.lookup(name).name.removesuffix("-sig")  # a byte-order mark is always skipped


def well_formed(text: str) -> str:
    """With U+FFFD for half a surrogate pair, which JSON can hold and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def decode(content: bytes) -> str:
    text = content.decode(encoding_of(content.splitlines(keepends=True)), errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{name:.100}'" for name in names[:most]) + more


def plural(amount: int, noun: str) -> str:
    """Such as '1 layer', '2 boxes' and '1,200 entities'."""
    if amount != 1:
        noun = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{amount:,} {noun}"


def in_markdown(words: str) -> str:
    """On one line, and with no markup of its own."""
    return re.sub(r"[\\`*_\[\]<>|&~#@$]", r"\\\g<0>", " ".join(words.split()))
