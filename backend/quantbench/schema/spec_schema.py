"""The spec's JSON Schema, for editors that complete and check as one types."""

from typing import Any

from quantbench.schema.options.steps import PRESETS, Step
from quantbench.schema.spec import Spec


def spec_schema() -> dict[str, Any]:
    """It has the short forms of variants and steps, but names only in their usual letter case."""
    schema = Spec.model_json_schema()
    definitions = schema["$defs"]
    for name, words in (("Variant", PRESETS), ("Step", Step.model_fields)):
        definitions[name] = {"anyOf": [{"enum": list(words)}, definitions[name]]}
    schema["properties"]["variants"]["default"] = [each.name for each in Spec().variants]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
