"""Deleting, cleaning up, and the bucket with its cache."""

import os
import socket
import uuid
from contextlib import closing
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection
from threading import Event, Thread
from urllib.parse import urlsplit

import pytest

from benchmarks.harness.stacks import open_stack, wait_for
from quantbench.errors import BadInput, Conflict, Damaged, NotFound, QuantbenchError, Unreachable
from quantbench.planning.dag import Outcome
from quantbench.protocol.monitoring import ScheduleSettings
from quantbench.schema.assets import Manifest
from quantbench.schema.evidence import Built
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.uploads import Received
from quantbench.server.verification import file_faults
from quantbench.settings import Settings
from quantbench.storage.hashes import digest_of
from quantbench.storage.local import Store
from quantbench.storage.s3 import Bucket
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.damage import damage, damage_stored, flipped, halved, rot
from tests.e2e.service.backends import s3_server

AT_ONCE = timedelta(0)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with (
        s3_server(tmp_path_factory.mktemp("s3")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(params=["embedded", "fleet"])
def bench(request, tmp_path):
    with open_stack(request.param, tmp_path) as stack:
        if request.param == "fleet":
            request.getfixturevalue("s3")
            stack.values["store_url"] = f"s3://tests/{uuid.uuid4().hex}"
        with open_installation(stack.settings) as installation:
            yield Bench(installation, tmp_path)


@pytest.fixture
def bucket(s3, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    (bucket := Bucket(f"s3://tests/{uuid.uuid4().hex}", cache, cache_bytes=2500)).create()
    return bucket


@pytest.fixture
def new_file(tmp_path):
    def new_file():
        (path := tmp_path / uuid.uuid4().hex).write_bytes(os.urandom(1000))
        return path

    return new_file


def stored(bench):
    return {each.digest for each in bench.installation.store.listing()}


def test_files_go_only_when_the_last_thing_that_uses_them_has_gone(bench, new_file):
    artifacts, run = bench.installation.artifacts, bench.start_run("a")
    (model,) = stored(bench)
    made, _never_used = artifacts.keep(new_file()), artifacts.keep(new_file())
    built = Built(draft=Manifest(entry="made", files={"made": made}), steps=())
    bench.leases.finish(bench.claim(run, "Build a"), Outcome(output=built))
    model_id = bench.service.runs.get(run).model_id

    assert artifacts.clean_up().files == 0  # a job may be about to refer to it
    assert artifacts.clean_up(AT_ONCE).size_bytes == 1000
    assert stored(bench) == {model, made}
    with pytest.raises(Conflict, match=f"used by runs: {run}"):
        bench.service.uploads.delete_model(model_id)
    with pytest.raises(Conflict, match="Cancel it first"):
        bench.service.runs.delete(run)

    bench.service.runs.cancel(run)
    bench.service.runs.delete(run)
    artifacts.clean_up(AT_ONCE)
    assert stored(bench) == {model}

    bench.service.uploads.delete_model(model_id)
    artifacts.clean_up(AT_ONCE)
    assert stored(bench) == set()
    assert bench.start_run() > run  # an old link never leads to a new run


def test_an_old_unused_file_that_is_stored_again_during_a_clean_up_stays(
    bench, new_file, monkeypatch
):
    artifacts, store = bench.installation.artifacts, bench.installation.store
    digest = artifacts.keep(path := new_file())
    listed, stored_again, listing = Event(), Event(), store.listing

    def slow_listing():
        files = list(listing())
        listed.set()
        stored_again.wait(30)
        return iter(files)

    monkeypatch.setattr(store, "listing", slow_listing)
    (cleaning := Thread(target=artifacts.clean_up, args=[AT_ONCE])).start()
    wait_for(listed.is_set)
    artifacts.keep(path)
    stored_again.set()
    cleaning.join()

    assert store.has(digest)


def test_a_damaged_file_is_not_given_out_and_an_upload_mends_it(bench, tmp_path):
    installation = bench.installation
    bench.add_model()
    (digest,), content = stored(bench), bench.last_upload
    (lent := tmp_path / "lent").mkdir()
    for how in (flipped, halved):
        damage_stored(installation.store, digest, how)

        with pytest.raises(Damaged, match="Upload or build it again"):
            installation.artifacts.lend([digest], Store(lent))
        assert str(*file_faults(installation)).startswith(f"The file {digest:.12} is damaged")

        (again := tmp_path / how.__name__).write_bytes(content)
        bench.service.uploads.add_model(Received(again, "net", "net.onnx"))
        assert file_faults(installation) == []
    assert installation.artifacts.path(digest).read_bytes() == content


def test_an_upload_that_a_run_or_a_schedule_names_in_any_way_stays(bench):
    service, (main, brought, nightly) = bench.service, (bench.add_model(x).id for x in "abc")
    spec = {"variants": [{"name": "theirs", "model_id": brought}]}
    run = service.runs.start(parse_spec(spec), main).id
    with pytest.raises(Conflict, match=f"used by runs: {run}"):
        service.uploads.delete_model(brought)

    service.runs.cancel(run)
    service.runs.delete(run)
    settings = ScheduleSettings(name="watch", cron="@daily", model_name="c", spec=spec)
    schedule = service.schedules.add(settings)
    for named in (brought, nightly):
        with pytest.raises(Conflict, match="The schedule 'watch' uses it"):
            service.uploads.delete_model(named)
    service.uploads.delete_model(bench.add_model("c").id)  # it has another version to follow

    service.schedules.remove(schedule.id)
    service.uploads.delete_model(brought)


def test_another_database_neither_opens_this_store_nor_stores_in_it_nor_cleans_it(
    bench, new_file, tmp_path
):
    bench.add_model()
    store_url = bench.installation.settings.store_url or str(bench.installation.store.root)
    mixed = Settings(home=tmp_path / "other", store_url=store_url)

    with pytest.raises(BadInput, match="belongs to another database"), open_installation(mixed):
        pass
    with open_installation(mixed, migrate=False) as other:
        for attempt in (
            partial(other.artifacts.clean_up, AT_ONCE),
            lambda: other.artifacts.keep(new_file()),
        ):
            with pytest.raises(BadInput, match="belongs to another database"):
                attempt()
    assert len(stored(bench)) == 1

    with open_installation(mixed, adopt_store=True) as other:
        with pytest.raises(BadInput, match="belongs to another database"):
            bench.installation.artifacts.clean_up(AT_ONCE)
        assert other.artifacts.clean_up(AT_ONCE).files == 1


def test_damage_to_a_cached_file_does_not_reach_the_stored_one(embedded, new_file, tmp_path):
    (made := tmp_path / "made").hardlink_to(cached := new_file())
    with open_installation(embedded.settings) as installation:
        digest = installation.artifacts.keep(made)
        damage(cached)

        assert digest_of(installation.artifacts.path(digest)) == digest


def test_a_store_whose_disk_is_not_mounted_is_away_and_is_not_started_anew(embedded, new_file):
    with open_installation(embedded.settings) as installation:
        Bench(installation, embedded.folder).add_model()
        (known,) = installation.store.listing()
    installation.store.root.rename(embedded.folder / "unmounted")

    with open_installation(embedded.settings) as installation:
        with pytest.raises(Unreachable, match="mounted"):
            installation.artifacts.path(known.digest)
        with pytest.raises(Unreachable, match="mounted"):
            installation.artifacts.keep(new_file())


def test_the_cache_drops_the_longest_unused_and_pulls_them_again(bucket, new_file):
    files = {bucket.add(path): path for path in (new_file() for _ in range(4))}
    for age, digest in enumerate(files):
        os.utime(bucket.path(digest), (age, age))

    assert {each.name for each in bucket.root.glob("*/*")} == set(list(files)[2:])
    assert all(bucket.path(x).read_bytes() == path.read_bytes() for x, path in files.items())


def test_a_pulled_file_that_is_damaged_is_pulled_again(bucket, new_file):
    digest = bucket.add(path := new_file())
    rot(bucket.path(digest))

    assert bucket.path(digest).read_bytes() == path.read_bytes()


def test_a_file_that_does_not_have_its_hash_is_refused_and_not_cached(bucket, new_file):
    bucket.add(new_file(), wrong := "a" * 64)

    with pytest.raises(QuantbenchError, match="damaged"):
        bucket.path(wrong)
    with pytest.raises(NotFound):
        bucket.path("b" * 64)
    assert list(bucket.root.glob("*/*")) == []


@pytest.mark.parametrize("arrived", [0, 400])
def test_what_an_upload_that_was_cut_off_left_is_replaced(bucket, new_file, arrived):
    whole, part = new_file(), new_file()
    part.write_bytes(whole.read_bytes()[:arrived])
    bucket.add(part, digest_of(whole))

    assert bucket.path(bucket.add(whole)).read_bytes() == whole.read_bytes()


def test_a_second_upload_that_is_cut_off_leaves_the_first_whole(bucket, new_file):
    def send_only_its_headers(request, **_):
        address = urlsplit(request.url)
        with closing(HTTPConnection(address.netloc)) as connection:
            connection.putrequest("PUT", address.path)
            for name, value in request.headers.items():
                connection.putheader(name, value)
            connection.endheaders()
            connection.sock.shutdown(socket.SHUT_WR)
            connection.getresponse()  # so the store has dealt with it
        raise ConnectionAbortedError

    digest = bucket.add(path := new_file())
    bucket._client.meta.events.register("before-send.s3.PutObject", send_only_its_headers)
    bucket._size_of = lambda _: None  # as it was when the second worker looked
    with pytest.raises(Unreachable):
        bucket.add(path)

    bucket.verify(digest)


def test_a_large_file_goes_in_parts_and_comes_back(bucket, tmp_path):
    (path := tmp_path / "large").write_bytes(os.urandom(9 * 2**20))

    assert bucket.path(bucket.add(path)).read_bytes() == path.read_bytes()


def test_a_wrong_key_is_named_as_the_cause(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")

    with pytest.raises(QuantbenchError, match=r"answered 403.*AWS_"):
        Bucket("s3://tests", tmp_path, 0).create()
