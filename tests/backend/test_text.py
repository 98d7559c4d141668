"""Bytes as text, and files that are replaced whole."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.atomic import atomic_path
from quantbench.text import decode

ASCII_ROWS = "a fine and moving film about the sea,1\n" * 10_000


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp1252", x) for x in ("café", "£20 only", "it’s “fine” – really", "Größe über alles")),
        ("cp1250", "Zażółć gęślą jaźń, bardzo dobry"),
        ("cp1253", "Πολύ καλή ταινία, την προτείνω"),
        ("cp932", "とても良い映画でした。おすすめです"),
        ("gb18030", "这是一部非常好的电影"),
        *((x, "é 😀") for x in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")),
    ],
)
def test_a_late_line_decides_the_encoding(encoding, text):
    decoded = decode(f"{ASCII_ROWS}{text}\r\n".encode(encoding))
    assert (decoded[:9], decoded[len(ASCII_ROWS) :][:99]) == (ASCII_ROWS[:9], f"{text}\n")


@pytest.mark.parametrize(
    ("encoding", "text"), [("utf-8", "1.8× as fast"), ("cp1253", "Πολύ καλή ταινία, την προτείνω")]
)
def test_the_end_of_one_long_line_decides_the_encoding(encoding, text):
    """As in the JSON that a server sends."""
    line = ASCII_ROWS.replace("\n", " ") + text

    assert decode(line.encode(encoding))[len(ASCII_ROWS) :] == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_utf8_always_reads_as_utf8(text):
    assert decode(text.encode()) == text


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    def write(text):
        with atomic_path(tmp_path / "file") as partial:
            partial.write_text(text, "ascii")

    write("old")
    with pytest.raises(UnicodeError):
        write("é")

    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
