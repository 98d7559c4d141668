"""Behind real nginx: as the manual sets it up, and as it comes."""

import json
import ssl
from contextlib import contextmanager
from threading import Event

import httpx
import onnx
import pytest

from quantbench import Client
from quantbench.errors import Forbidden, TooLarge, Unreachable
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench, TrustingInspector
from tests.builders import classifier
from tests.e2e.commands.manual import ROOT, USUAL_SERVER, blocks
from tests.e2e.service.backends import free_ports, nginx, self_signed
from tests.e2e.service.in_process import serving

PASSWORD = "long enough to pass"
TWO_MEGABYTES = bytes(2_000_000)


@pytest.fixture(scope="module")
def bench(shared_embedded):
    with open_installation(shared_embedded.settings) as installation:
        yield Bench(installation, shared_embedded.folder)


@contextmanager
def plain_proxy(folder, url, directives=""):
    (port,) = free_ports(1)
    server = (
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; {directives} }} }}"
    )
    with nginx(folder, server, port), Client(f"http://127.0.0.1:{port}") as client:
        yield client


def test_the_manuals_configuration_carries_a_sign_in_an_upload_and_events(bench, tmp_path):
    (configuration,) = blocks(ROOT / "docs/operation.md", "nginx")
    trusted = ssl.create_default_context(cafile=self_signed(tmp_path)[0])
    bench.service.accounts.add_user("ada", PASSWORD, "admin")

    with serving(bench.service, needs_login=True) as url:
        (port,) = free_ports(1)
        outside = f"https://127.0.0.1:{port}"
        browser = {"headers": {"Origin": outside}, "verify": trusted, "trust_env": False}
        here = {"443": f"127.0.0.1:{port}", USUAL_SERVER: url, "/etc/ssl/quantbench": str(tmp_path)}
        for theirs, ours in here.items():
            assert theirs in configuration
            configuration = configuration.replace(theirs, ours)
        with (
            nginx(tmp_path, configuration, port),
            httpx.Client(base_url=f"{outside}/api/v1", timeout=60, **browser) as api,
        ):
            assert api.get("/runs").status_code == 401
            signed_in = api.post("/sessions", json={"name": "ada", "password": PASSWORD})
            assert "Secure" in signed_in.headers["set-cookie"]
            model = api.post("/models", content=TWO_MEGABYTES).raise_for_status().json()
            run_id = api.post("/runs", json={"model_id": model["id"]}).json()["id"]
            with api.stream("GET", f"/runs/{run_id}/events") as stream:
                events = (json.loads(x[5:]) for x in stream.iter_lines() if x.startswith("data:"))
                assert next(events)["status"] == "queued"  # so nginx holds none back
                api.post(f"/runs/{run_id}/cancel")
                assert [each["status"] for each in events] == ["cancelled"]


def test_a_bare_proxy_does_not_open_a_server_without_a_login(bench, tmp_path):
    with (
        serving(bench.service) as url,
        plain_proxy(tmp_path, url, "proxy_http_version 1.0;") as client,  # long the default
        pytest.raises(Forbidden, match="QUANTBENCH_LOGIN=required"),
    ):
        client.run(1)


def test_the_client_names_the_proxys_limit_that_an_upload_met(bench, tmp_path, monkeypatch):
    def slowly(*arguments, inspect=TrustingInspector.model):
        has_given_up.wait(60)
        return inspect(*arguments)

    has_given_up = Event()
    monkeypatch.setattr(TrustingInspector, "model", slowly)
    large, small = tmp_path / "large.onnx", tmp_path / "small.onnx"
    onnx.save(model := classifier(), small)
    model.doc_string = "." * len(TWO_MEGABYTES)
    onnx.save(model, large)
    impatient = "proxy_http_version 1.1; proxy_read_timeout 200ms;"

    with serving(bench.service) as url, plain_proxy(tmp_path, url, impatient) as client:
        with pytest.raises(TooLarge, match=r"413.*client_max_body_size"):
            client.upload_model(large)
        with pytest.raises(Unreachable, match=r"504.*proxy_read_timeout"):
            client.upload_model(small)
        has_given_up.set()
