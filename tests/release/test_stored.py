"""What a release stored opens, whole: its home, its backup, its results and its tuning records."""

import json
import lzma
from contextlib import closing

import httpx
import pytest

from benchmarks.harness.stacks import open_stack, wait_for
from quantbench import Result, Spec
from quantbench.schema.kernel_tuning import KernelTrial
from tests.migrations.stored_home import PASSWORD, USER, answer
from tests.release.breaks import within
from tests.release.releases import RELEASES, check_released_clients_read, unpack_home

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def check_served(stack, told):
    url = stack.start_server(login="required").url
    headers = {"Authorization": f"Bearer {told['token']}"}
    with closing(
        httpx.Client(base_url=f"{url}/api/v1", headers=headers, trust_env=False, timeout=60)
    ) as api:
        queued = f"/runs/{told['queued_run']}"
        wait_for(lambda: api.get(queued).json()["status"] == "succeeded")
        check_released_clients_read(api.get(f"{queued}/result").json())
        api.delete(queued).raise_for_status()

        answers = told["answers"]
        assert within({path: answer(api, path) for path in answers}, answers) == answers
        runs = [f"/runs/{each['id']}" for each in answers["/runs?status=succeeded"]["items"]]
        for page in ("/", "/models", "/schedules/1", "/alerts", *runs):
            api.get(url + page).raise_for_status()
        api.post("/sessions", json={"name": USER, "password": PASSWORD}).raise_for_status()


def test_its_home_says_all_that_it_said_and_finishes_the_run_that_was_queued(release, tmp_path):
    with open_stack("embedded", tmp_path) as stack:
        check_served(stack, unpack_home(release, stack.settings.home))


def test_its_backup_is_restored_onto_postgres(release, tmp_path):
    told = unpack_home(release, tmp_path / "unused")
    backup = tmp_path / "backup.tar"
    backup.write_bytes(lzma.decompress((release / "backup.tar.xz").read_bytes()))
    with open_stack("fleet", tmp_path) as stack:
        restored = stack.command("restore", backup)
        assert restored.returncode == 0, restored.stderr
        check_served(stack, told)


def test_its_results_and_their_specs_lose_nothing_on_being_read(release, tmp_path):
    answers = unpack_home(release, tmp_path)["answers"]
    results = [each for path, each in answers.items() if path.endswith("/result")]
    results.append(json.loads((tmp_path / "results/result.json").read_text()))

    assert len(results) > 5
    for stored in results:
        read = Result.model_validate(stored).model_dump(mode="json")
        assert within(read, stored) == stored
        check_released_clients_read(read)
        spec = Spec.model_validate(stored["spec"]).model_dump(mode="json")
        assert within(spec, stored["spec"]) == stored["spec"]


def test_its_local_tuning_records_are_read(release, tmp_path):
    unpack_home(release, tmp_path)
    [records] = tmp_path.glob("tuning/*.jsonl")

    stored = [json.loads(line) for line in records.read_text().split("\n") if line]
    read = [KernelTrial.model_validate(each).model_dump(mode="json") for each in stored]
    assert len(stored) == 4
    assert within(read, stored) == stored
