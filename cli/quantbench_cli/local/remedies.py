"""The specs that findings suggest, as files, and the commands that run them."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from quantbench.schema.result import Finding, Result
from quantbench.schema.spec_reader import as_yaml


def remedy_files(result: Result, out: Path) -> dict[Path, str]:
    paths: dict[str, Path] = {}  # by the spec's text
    for finding in (each for variant in result.variants for each in variant.findings):
        if finding.spec:
            name = f"{len(paths) + 1}-{finding.code}.yaml"
            paths.setdefault(as_yaml(finding.spec), out / "remedies" / name)
    return {path: text for text, path in paths.items()}


class Remedies:
    def __init__(
        self, result: Result, model: Path, flags: Mapping[str, Path | str | None], out: Path
    ) -> None:
        """`flags` are those of the run that the commands repeat."""
        given = (str(word) for pair in flags.items() if pair[1] for word in pair)
        self._command = ["quantbench", "run", str(model), *given]
        self._paths = {text: path for path, text in remedy_files(result, out).items()}

    def command_for(self, finding: Finding) -> str:
        path = self._paths[as_yaml(finding.spec)]
        return shlex.join(
            [*self._command, "--config", str(path), "--out", str(path.with_suffix(""))]
        )
