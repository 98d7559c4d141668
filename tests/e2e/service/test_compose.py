"""docker-compose.yml as Compose reads it, with its commands started as plain processes."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import make_url

from benchmarks.harness.stacks import open_stack
from quantbench import Client
from tests.e2e.commands.manual import ROOT
from tests.e2e.service.backends import free_ports, redis_server, s3_server
from tests.support import missing

SECRETS = {"POSTGRES_PASSWORD": "first", "REDIS_PASSWORD": "second", "S3_SECRET": "third"}


def configure(secrets):
    if not shutil.which("docker-compose"):
        missing("docker-compose")
    flags = ["--env-file", ".env.example", "--profile", "*"]
    return subprocess.run(
        ["docker-compose", *flags, "config", "--format", "json"],
        env={"PATH": os.environ["PATH"]} | secrets,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def services():
    configured = configure(SECRETS)
    assert configured.returncode == 0, configured.stderr
    return json.loads(configured.stdout)["services"]


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    refused = configure({x: y for x, y in SECRETS.items() if x != name})

    assert refused.returncode
    assert name in refused.stderr


def test_all_are_checked_and_none_is_root_or_faces_the_network_unasked(services):
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text()
    for name, service in services.items():
        assert service.get("user", "10001" if "build" in service else "root") not in ("root", "0")
        assert "healthcheck" in service or name == "migrate"
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}


def test_every_worker_has_the_servers_settings_and_the_same_locks(services):
    workers = [service for name, service in services.items() if name.startswith("worker")]

    assert {x for each in workers for x in each.get("profiles", [])} == {"nvidia", "amd", "gaudi"}
    for worker in workers:
        assert worker["environment"].items() >= services["api"]["environment"].items()
        assert {x["target"]: x["source"] for x in worker["volumes"]}["/locks"] == "locks"


def test_each_vendors_worker_names_an_image_whose_python_is_new_enough(services):
    for name in ("worker-amd", "worker-gaudi"):
        assert "ubuntu24.04" in services[name]["build"]["args"]["BASE"]


def test_gaudis_software_is_kept_out_of_roots_folders(services):
    as_intel_sets_them = {
        "HABANA_LOGS": "/var/log/habana_logs/",
        "PYTHONPATH": "/root:/usr/lib/habanalabs/",
    }
    environment = as_intel_sets_them | services["worker-gaudi"]["environment"]

    assert environment["HABANA_LOGS"].startswith("/data/")
    assert environment["PYTHONPATH"].split(":") == ["/usr/lib/habanalabs/"]


def test_its_commands_and_settings_make_a_service(services, tmp_path, workload):
    def started(name, *last):
        """Each has a home of its own, as on a machine of its own."""
        arguments = [*services[name]["command"][1:], *last]
        return stack.start(arguments, {"home": str(tmp_path / name)})

    def is_healthy(name):
        _, program, *arguments = services[name]["healthcheck"]["test"]
        if program == "quantbench":
            return stack.command(*arguments).returncode == 0
        here = [each.replace(":8000", f":{port}") for each in arguments]
        return subprocess.run([sys.executable, *here], env={}, capture_output=True).returncode == 0

    with ExitStack() as cleanup:
        store, settings = services["store"], services["api"]["environment"]
        s3 = cleanup.enter_context(s3_server(tmp_path, store["command"], store["environment"]))
        broker = cleanup.enter_context(ExitStack())
        [redis_port] = free_ports(1)  # only now, or the store could have taken it
        broker.enter_context(redis_server(tmp_path, redis_port, services["redis"]["command"]))
        stack = cleanup.enter_context(open_stack("fleet", tmp_path))
        postgres = services["postgres"]["environment"]
        database = make_url(settings["QUANTBENCH_DATABASE_URL"])
        assert (database.username, database.password) == tuple(
            postgres[f"POSTGRES_{x}"] for x in ("USER", "PASSWORD")
        )
        # Only the addresses change, and the database is a throwaway one.
        stack.values = settings | {
            "QUANTBENCH_DATABASE_URL": stack.values["database_url"],
            "QUANTBENCH_BROKER_URL": settings["QUANTBENCH_BROKER_URL"].replace(
                "@redis:6379", f"@127.0.0.1:{redis_port}"
            ),
            "AWS_ENDPOINT_URL": s3["AWS_ENDPOINT_URL"],
            "home": str(tmp_path / "commands"),
            "lock_dir": str(tmp_path),
        }

        assert started("migrate").wait_to_end() == 0
        assert not is_healthy("worker")
        worker = started("worker")
        stack.command("user", "add", "ada", "--admin", typed="a long password")
        [port] = free_ports(1)
        server = started("api", "--host=127.0.0.1", f"--port={port}")
        token = stack.command("user", "token", "ada").stdout.strip()
        server.wait_to_say("quantbench is at")
        worker.wait_to_say("ready for jobs")
        assert is_healthy("api")
        assert is_healthy("worker")

        url = f"http://127.0.0.1:{port}"
        assert httpx.get(f"{url}/metrics", trust_env=False).status_code == 401
        with Client(url, token=token) as client:
            spec = {
                "variants": ["int8"],
                "timing": {"seconds": 0.2, "loads": 1},
                "sweep": {"batch_sizes": [1]},
            }
            run_id = client.start_run(client.upload_model(workload / "model.onnx"), spec=spec)
            int8 = client.wait(run_id).variant("int8")
            client.download(run_id, int8.file, tmp_path / "int8.onnx")
        assert (tmp_path / "int8.onnx").stat().st_size == int8.size_bytes

        figures = scraped(url, token)
        assert (
            figures["quantbench_runs", "succeeded"] == figures["quantbench_workers", "online"] == 1
        )
        requests = [json.loads(line) for line in server.log.splitlines()]
        assert {"path": "/api/v1/runs", "user": "ada"} in [
            {x: each.get(x) for x in ("path", "user")} for each in requests
        ]
        assert not any(each in server.log + worker.log for each in (token, ":second@", "third"))

        broker.close()
        assert not is_healthy("api")
        readiness = httpx.get(f"{url}/readyz", trust_env=False, timeout=30).json()
        assert readiness == {"database": "ok", "broker": "away", "store": "ok"}


def scraped(url, token):
    text = httpx.get(f"{url}/metrics", auth=("", token), trust_env=False).text
    samples = (x for family in text_string_to_metric_families(text) for x in family.samples)
    return {(each.name, each.labels.get("status")): each.value for each in samples}
