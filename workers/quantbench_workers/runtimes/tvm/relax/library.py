"""A compiled model on disk, and what is known of it."""

from quantbench.record import Record
from quantbench.schema.kernels import Role

LIBRARY, CONTENTS = "library.so", "contents.json"


class Call(Record):
    """One call of a kernel."""

    kernel: str
    task: str  # the hash of what it computes, by which its tuning records are found
    layer: str | None
    role: Role
    precision: str
    tuned: bool = False


class Contents(Record):
    inputs: list[str]
    outputs: list[str]
    calls: list[Call]
    is_quantized: bool
    instructions: dict[str, int]  # how often each that multiplies occurs in the generated code
