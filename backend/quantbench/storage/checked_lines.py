"""JSON Lines in which each object starts with its own checksum, so damage costs only its line."""

import zlib

_START = b'{"crc32": "%08x", '


def with_checksum(json_object: bytes) -> bytes:
    rest = json_object.removeprefix(b"{")
    return _START % zlib.crc32(rest) + rest


def checked(line: bytes) -> bytes | None:
    """The object as it was given, or None if the line is damaged or has no checksum."""
    rest = line.removesuffix(b"\n")[len(_START % 0) :]
    return b"{" + rest if line.startswith(_START % zlib.crc32(rest)) else None
