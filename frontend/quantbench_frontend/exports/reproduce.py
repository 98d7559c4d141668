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
    """For a folder that holds the files under the names that they were uploaded with.

    Where two share a name, as exporters' model.onnx do, the later is in a folder of its own.
    """
    paths: dict[tuple[str, int], str] = {}  # by the upload's kind and id

    def path_of(kind: str, upload_id: int, name: str, folder: str) -> str:
        while name in paths.values() and not is_on_hub(name):
            name = f"{folder}/{name}"
        return paths.setdefault((kind, upload_id), name)

    model = path_of("model", run.model_id, _source(service.uploads.model(run.model_id)), "")
    written, words = as_typed(spec), ["quantbench", "run", model]
    for role, data_id in (("data", run.data_id), ("calibration", run.calibration_id)):
        if data_id:
            name = _path(service.uploads.dataset(data_id))
            words += [f"--{role}", path_of("data", data_id, name, role)]
    for variant in written["variants"]:
        if isinstance(variant, dict) and (model_id := variant.pop("model_id", None)):
            try:
                name = _source(service.uploads.model(model_id))
            except NotFound:  # an earlier release let it be deleted
                name = f"{variant['name']}.onnx"
            variant["file"] = path_of("model", model_id, name, variant["name"])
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
