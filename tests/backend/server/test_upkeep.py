"""Deleting, cleaning up, and the bucket with its cache."""

import os
import uuid
from datetime import timedelta
from threading import Event, Thread

import pytest

from benchmarks.harness.stacks import open_stack, wait_for
from quantbench.errors import Conflict, NotFound, QuantbenchError, Unreachable
from quantbench.planning.dag import Outcome
from quantbench.schema.assets import Manifest
from quantbench.schema.evidence import Built
from quantbench.storage.local import digest_of
from quantbench.storage.s3 import Bucket
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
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


def test_a_wrong_key_is_named_as_the_cause(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")

    with pytest.raises(QuantbenchError, match=r"answered 403.*AWS_"):
        Bucket("s3://tests", tmp_path, 0).create()
