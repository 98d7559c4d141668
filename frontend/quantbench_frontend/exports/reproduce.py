"""The command and the API call that make a run again."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from quantbench.errors import NotFound
from quantbench.protocol.resources import RunSummary, StoredModel, Upload
from quantbench.schema.options.hub import HubReference, is_on_hub
from quantbench.schema.spec import Spec
from quantbench.schema.spec_reader import as_typed, as_yaml
from quantbench.server.service import Service


def command(service: Service, run: RunSummary, spec: Spec) -> str:
    """For a folder that holds the files under the names that they were uploaded with."""
    written, model = as_typed(spec), _source(service.uploads.model(run.model_id))
    taken = {model}
    for variant in written["variants"]:
        if isinstance(variant, dict) and "model_id" in variant:
            try:
                file = _source(service.uploads.model(variant.pop("model_id")))
            except NotFound:  # nothing keeps it from being deleted
                file = f"{variant['name']}.onnx"
            # Exporters call every file model.onnx.
            clashes = file in taken and not is_on_hub(file)
            variant["file"] = f"{variant['name']}/{file}" if clashes else file
            taken.add(file)
    words = ["quantbench", "run", model]
    for flag, data_id in (("--data", run.data_id), ("--calibration", run.calibration_id)):
        words += [flag, _path(service.uploads.dataset(data_id))] if data_id else []
    words += ["--config", f"run-{run.id}.yaml", "--out", f"run-{run.id}"]
    # No line of YAML can be that word alone, since all but its keys are indented.
    return f"cat > run-{run.id}.yaml <<'END'\n{as_yaml(written)}END\n{shlex.join(words)}\n"


def api_call(run: RunSummary, spec: Spec, server: str, *, needs_token: bool) -> str:
    body = shlex.quote(json.dumps(new_run_like(run, as_typed(spec)), ensure_ascii=False))
    token = ' -H "Authorization: Bearer $QUANTBENCH_TOKEN"' if needs_token else ""
    return f"curl {shlex.quote(f'{server}api/v1/runs')}{token} \\\n  -d {body}\n"


def new_run_like(run: RunSummary, spec: Mapping[str, Any]) -> dict[str, Any]:
    """The body of POST /runs."""
    uploads = run.model_dump(include={"model_id", "data_id", "calibration_id"}, exclude_none=True)
    return uploads | {"spec": spec}


def _source(model: StoredModel) -> str:
    if not (origin := model.summary.origin):
        return _path(model)
    file = HubReference.parse(model.filename).file
    return f"hf:{origin.repository}{f'/{file}' if file else ''}@{origin.revision}"


def _path(upload: Upload) -> str:
    return f"./{upload.filename}" if upload.filename.startswith(("-", "~")) else upload.filename
