"""The cache of what has been built, and the store that a job works from."""

import os
import time

import numpy as np
import pytest

from quantbench.errors import Damaged
from quantbench.settings import Settings
from quantbench.storage.local import Store
from quantbench_workers.cache import Cache, cache_key
from quantbench_workers.compress.checkpoints import Checkpoints
from quantbench_workers.workspace import scratch_folder
from tests.builders import classifier, images
from tests.damage import damage, flipped, halved, rot
from tests.workers.harness import compress

LONG_AGO = (1e9, 1e9)


@pytest.fixture
def new_cache(tmp_path):
    """As each job has its own view of the one folder."""
    (root := tmp_path / "store").mkdir()
    return lambda: Cache(tmp_path / "cache", limit_bytes=2500, store=Store(root))


def write_zeros(folder):
    (folder / "file").write_bytes(bytes(1000))
    os.utime(folder / "file", LONG_AGO)


def test_the_cache_builds_once_and_keeps_nothing_of_a_failure(new_cache):
    def fail(folder):
        write_zeros(folder)
        raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        new_cache().fill("key", fail)
    assert list(new_cache().root.iterdir()) == []
    assert new_cache().fill("key", write_zeros) == new_cache().fill("key", fail)


def test_a_full_cache_drops_what_was_longest_unused_and_nothing_of_the_users(new_cache):
    cache, (used_again, stale, new) = new_cache(), map(cache_key, "abc")
    (own := cache.root / "own").mkdir(parents=True)
    os.utime(own, LONG_AGO)
    for days, key in [(3, used_again), (2, stale)]:
        os.utime(cache.fill(key, write_zeros), (time.time() - days * 86400,) * 2)
    cache.find(used_again)

    cache.fill(new, write_zeros)

    assert {folder.name for folder in cache.root.iterdir()} == {used_again, new, "own"}


@pytest.mark.parametrize("name", ["file", ".sha256.json"])
@pytest.mark.parametrize("harm", [rot, lambda path: damage(path, halved), os.remove])
def test_a_damaged_entry_is_built_again(new_cache, name, harm):
    harm(new_cache().fill("key", write_zeros) / name)

    assert new_cache().find("key") is None
    assert (new_cache().fill("key", write_zeros) / "file").read_bytes() == bytes(1000)


def test_an_entry_that_is_damaged_while_in_use_is_not_given_out(new_cache):
    cache = new_cache()
    folder = cache.fill("key", write_zeros)
    damage(folder / "file")

    with pytest.raises(Damaged):
        cache.store.path(cache.stored(folder, "file").files["file"])


def test_nothing_is_kept_that_was_built_while_the_users_file_changed(new_cache, tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(b"first weights")
    os.utime(model, LONG_AGO)
    cache = new_cache()
    cache.store.borrow(model)

    with pytest.raises(Damaged, match=r"model\.onnx' changed while it was in use"):
        cache.fill("key", lambda _: model.write_bytes(b"other weights"))
    assert cache.find("key") is None


@pytest.mark.parametrize("how", [flipped, halved])
def test_a_variant_is_the_same_after_every_file_of_its_cache_is_damaged(workload, tmp_path, how):
    data = {"image": np.load(workload / "calibration.npz")["image"]}
    before = compress(workload / "model.onnx", data, cache=tmp_path)
    files = [x for x in tmp_path.glob("cache/*/[!.]*") if x.stat().st_size]
    for each in files:
        rot(each, how)

    assert {"model.onnx", "plans.json"} <= {each.name for each in files}
    assert compress(workload / "model.onnx", data, cache=tmp_path).model == before.model


def test_a_checkpoint_with_a_byte_changed_is_not_resumed_from(tmp_path):
    (checkpoints := Checkpoints(tmp_path)).save("layer", {"a": np.arange(3), "b": np.eye(2)})
    [file] = tmp_path.iterdir()
    whole = file.read_bytes()
    assert checkpoints.load("layer")["a"].tolist() == [0, 1, 2]

    for at in range(0, len(whole), 5):
        file.write_bytes(flipped(whole, at))
        assert checkpoints.load("layer") is None


def test_no_checkpoint_stays_of_a_build_whose_files_changed(tmp_path, monkeypatch):
    def changed(_):
        assert list(tmp_path.glob("cache/*.checkpoints/*"))
        raise Damaged("It changed while it was in use.")

    monkeypatch.setattr(Store, "verify_all", changed)
    with pytest.raises(Damaged):
        compress(
            classifier(), {"image": images(16)}, [{"prune": {"method": "admm"}}], cache=tmp_path
        )
    assert list(tmp_path.glob("cache/*.checkpoints")) == []


def test_abandoned_scratch_folders_go_and_the_users_own_stay(tmp_path):
    for name in ("quantbench.tmp.abcd1234", "tmpabcd1234", "thesis"):
        (tmp_path / "scratch" / name).mkdir(0o700, parents=True)
    (own := tmp_path / "scratch/tmp_results").mkdir()
    own.chmod(0o755)

    with scratch_folder(Settings(home=tmp_path)):
        pass

    assert {each.name for each in (tmp_path / "scratch").iterdir()} == {"thesis", "tmp_results"}
