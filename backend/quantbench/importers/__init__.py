"""Other tools' configurations and results, in our own terms."""

from pydantic import JsonValue

from quantbench.record import Record


class Imported(Record):
    spec: dict[str, JsonValue]
    not_honoured: dict[str, str]  # key: why
    notes: tuple[str, ...]
