"""list, show, compare, download, export, note and cancel, on an earlier release's home."""

import hashlib
import io
import json
import zipfile

import httpx
import numpy as np

from tests.backend.bundle.bundles import printed
from tests.builders import images, run_model
from tests.migrations.test_stored_homes import HOMES, unpack


def test_a_run_is_found_read_compared_fetched_and_cancelled(embedded, tmp_path):
    stored = unpack(HOMES[0], embedded)["/runs/1/result"]
    url = embedded.start_server("--workers=0").url

    def command(*arguments, status=0):
        done = embedded.command(*arguments, "--url", url)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    with httpx.Client(base_url=url, trust_env=False, timeout=60) as web:
        web.post("/api/v1/runs", json={"model_id": 2}).raise_for_status()
        assert web.get("/runs/1/result.csv").text.startswith("\ufeffmodel,variant,")
        assert web.get("/runs/1/result.md").text.startswith("## quantbench: réseau")
        assert web.get("/?cursor=2").headers["location"] == "/runs?cursor=2"
        assert "1 to 8 different" in web.get("/compare", params={"run": [*range(1, 10)]}).text
    command("cancel", 3)
    listed = command("list", "--status=cancelled", "--model=réseau").splitlines()
    assert [line.split("\t")[:2] for line in listed] == [["3", "cancelled"], ["2", "cancelled"]]
    assert command("note", 2, "Trop LENT", "--label=team=a=b") == "team=a=b\nTrop LENT\n"
    assert "NAME=VALUE" in command("note", 2, "--label=", status=2)
    found = command("list", "--search=lent RÉSEAU", "--label=team", "--json")
    assert [each["id"] for each in json.loads(found)] == [2]

    shown = json.loads(command("show", 1, "--json"))
    assert shown["recommendation"]["why"] == stored["recommendation"]["why"]
    (tmp_path / "result.json").write_text(json.dumps(shown | {"commit": "abc1234"}))
    assert "abc1234" in command("compare", 1, tmp_path)
    compared = json.loads(command("compare", 1, tmp_path, "--json"))
    p50 = stored["variants"][0]["measurements"][0]["latency_ms"]["p50"]
    assert compared["measurements"]["Run 1"][0]["p50_ms"] == p50
    [differs] = compared["tables"]["What differs"]
    assert differs[str(tmp_path)]["text"] == "abc1234"

    command("download", 1, "--variant=INT8", "--out", tmp_path / "got")
    digest = hashlib.sha256((tmp_path / "got" / "int8.onnx").read_bytes()).hexdigest()
    assert digest == stored["files"]["variants/int8.onnx"]
    assert "int8" in command("download", 1, "--variant=int9", status=2)

    command("export", 1, "--variant=int8", "--out", bundle := tmp_path / "bundle")
    assert "kept no tokenizer, preprocessing" in (bundle / "README.md").read_text()
    np.savez(tmp_path / "x.npz", image=images(3))
    found = [json.loads(line)["class"] for line in printed(bundle, tmp_path / "x.npz")]
    assert found == run_model(bundle / "int8.onnx", {"image": images(3)})[0].argmax(1).tolist()

    route = f"{url}/api/v1/runs/1/bundle"
    sent = httpx.get(route, params={"variant": "int8"}, trust_env=False, timeout=60)
    assert sent.headers["content-disposition"] == 'attachment; filename="r-seau-int8.zip"'
    sums = zipfile.ZipFile(io.BytesIO(sent.content)).read("r-seau-int8/SHA256SUMS").decode()
    assert sums == (tmp_path / "bundle/SHA256SUMS").read_text()
    assert f"{digest}  int8.onnx" in sums
    refused = httpx.get(route, params={"batch_size": 77}, trust_env=False, timeout=60)
    assert "not timed at batch size 77" in refused.json()["cause"]
