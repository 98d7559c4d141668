"""Which nodes compute in a narrow float format."""

from quantbench.record import Record
from quantbench.schema.options.steps import FloatFormat


class FloatPlan(Record):
    format: FloatFormat
    nodes: dict[str, tuple[int, ...]]  # by name: the inputs to narrow. Its first output follows
