"""What a release stored opens, whole, in this one: in place, or moved by a backup."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from alembic.script import ScriptDirectory

from benchmarks.harness.stacks import open_stack
from quantbench.server.background import duties
from quantbench.server.reconciler import reconcile
from quantbench.settings import Settings
from quantbench_cli.service.startup import open_installation
from quantbench_frontend.pages.home import Example
from quantbench_migrations.backup.restoring import restore
from quantbench_migrations.backup.writing import back_up
from quantbench_migrations.migrate import migrating
from tests.backend.server.bench import Bench
from tests.e2e.service.backends import s3_server
from tests.e2e.service.calls import problem
from tests.e2e.service.in_process import serving
from tests.migrations.stored_home import answer
from tests.release.breaks import within

HOMES = sorted(Path(__file__).with_name("homes").glob("*.tar.xz"))


def unpack(home, stack):
    with tarfile.open(home) as archive:
        archive.extractall(stack.settings.home, filter="data")
    return json.loads((stack.settings.home / "answers.json").read_text())


def check_served(url, answers):
    with closing(httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=60)) as api:
        assert within({path: answer(api, path) for path in answers}, answers) == answers
        for page in ("/", "/models", "/models/1", "/runs/1", "/runs/2", "/runs/1/report.html"):
            assert "réseau" in api.get(url + page).raise_for_status().text
        assert api.post("/runs", json={"model_id": 2, "data_id": 1}).json()["id"] == 3
        assert api.post("/runs/2/retry").json()["status"] == "queued"
        assert "used by runs: 1, 2, 3" in problem(api.delete("/datasets/1"), 409)


def test_there_is_a_home_of_every_revision(embedded):
    with open_installation(embedded.settings) as there, migrating(there.database.url) as config:
        revisions = {each.revision for each in ScriptDirectory.from_config(config).walk_revisions()}

    assert {home.name.partition(".")[0] for home in HOMES} == revisions


@pytest.mark.parametrize("home", HOMES, ids=lambda path: path.name)
def test_a_stored_home_says_all_that_it_said(embedded, home):
    answers = unpack(home, embedded)
    with open_installation(embedded.settings) as installation:
        service = Bench(installation, embedded.folder).service
        reconcile(installation)
        for duty in duties(service):
            duty()
        with serving(service, example=Example()) as url:
            check_served(url, answers)


def test_a_backup_moves_the_oldest_home_to_postgres_and_a_bucket(embedded, tmp_path):
    answers, backup = unpack(HOMES[0], embedded), tmp_path / "backup.tar"
    assert "2 models, 1 data set, 2 runs" in embedded.command("backup", backup).stderr

    (elsewhere := tmp_path / "fleet").mkdir()
    with s3_server(elsewhere) as s3, open_stack("fleet", elsewhere) as fleet:
        fleet.values |= s3 | {"store_url": "s3://moved"}
        assert fleet.command("restore", backup).returncode == 0
        check_served(fleet.start_server("--workers=0").url, answers)


def test_a_backup_of_either_database_restores_its_runs_and_ids(bench, tmp_path):
    run = bench.service.runs.get(bench.start_run("a"))
    bench.service.uploads.delete_model(bench.add_model().id)
    back_up(bench.installation, backup := tmp_path / "backup.tar", tmp_path)

    with open_installation(Settings(home=tmp_path / "new")) as target:
        restore(target, backup, tmp_path)

        assert (restored := Bench(target, tmp_path)).service.runs.get(run.id) == run
        assert restored.add_model().id == run.model_id + 2
