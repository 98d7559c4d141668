"""quantbench schema"""

import json


def schema() -> None:
    """Print the JSON Schema of a spec, for an editor to complete and check with."""
    from quantbench.schema.spec_schema import spec_schema

    print(json.dumps(spec_schema(), indent=1))
