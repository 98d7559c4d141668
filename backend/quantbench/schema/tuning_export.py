"""Tuning records as a file for users: JSON Lines, one trial to a line."""

import json
from collections.abc import Iterable

from quantbench.schema.kernel_tuning import Briefing


def records_file(briefings: Iterable[Briefing]) -> str:
    lines = (
        {"target": briefing.standing.target, **trial.model_dump(mode="json")}
        | {"trace": trial.trace and json.loads(trial.trace)}
        for briefing in briefings
        for trial in (*briefing.earlier, *briefing.own)
    )
    return "".join(json.dumps(line) + "\n" for line in lines)
