"""Backups under damage, `verify`, and which stores a released database adopts."""

import errno
import lzma
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quantbench.errors import BadInput, Conflict, Damaged, DiskFull, QuantbenchError
from quantbench.settings import Settings
from quantbench.storage.hashes import digest_of
from quantbench_cli.commands import upkeep
from quantbench_cli.service.startup import open_installation
from quantbench_migrations.backup import archive
from quantbench_migrations.backup.archive import open_backup
from tests.backend.server.bench import Bench
from tests.damage import damage, flipped, rot
from tests.migrations.stored_home import PASSWORD, USER
from tests.release.releases import RELEASES, unpack_home

AT_ONCE = timedelta(0)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A home with a user and two runs, each of its own model, and its backup."""
    folder = tmp_path_factory.mktemp("original")
    with open_installation(Settings(home=folder / "home")) as installation:
        bench = Bench(installation, folder)
        installation.accounts.add_user(USER, PASSWORD, "admin")
        bench.start_run("a"), bench.start_run("a")
        bench.service.uploads.delete_model(bench.add_model().id)
    upkeep.backup(folder / "backup.tar", folder / "home")
    return folder


@pytest.fixture
def home(original, tmp_path):
    return shutil.copytree(original / "home", tmp_path / "home")


@pytest.fixture
def backup(original, tmp_path):
    return shutil.copyfile(original / "backup.tar", tmp_path / "backup.tar")


def query(home, sql):
    with closing(sqlite3.connect(home / "quantbench.db")) as database, database:
        return database.execute(sql).fetchall()


def file_of_model(home, model_id):
    [(digest,)] = query(
        home,
        f"SELECT value FROM models, json_each(manifest, '$.files') WHERE models.id = {model_id}",
    )
    return home / "store" / digest[:2] / digest


def start_of(backup, name):
    with tarfile.open(backup) as members:
        return members.getmember(name).offset_data


def stored(home):
    return set(home.glob("store/??/*"))


def test_a_backup_brings_back_runs_users_and_ids_and_overwrites_nothing(home, backup, tmp_path):
    with pytest.raises(Conflict, match="not empty"):
        upkeep.restore(backup, home)

    upkeep.restore(backup, new := tmp_path / "new")

    assert query(new, "SELECT * FROM jobs") == query(home, "SELECT * FROM jobs")
    with open_installation(Settings(home=new)) as target:
        assert Bench(target, tmp_path).add_model().id == 4
        assert (
            target.accounts.caller_for(target.accounts.sign_in(USER, PASSWORD, "")).role == "admin"
        )
        assert target.artifacts.clean_up(AT_ONCE).files == 0
    upkeep.backup(backup, new)  # it is the same installation


def test_a_damaged_file_is_named_and_the_good_backup_stays_and_mends_it(home, backup, capsys):
    before = backup.read_bytes()
    rot(file := file_of_model(home, 2))

    for command in (lambda: upkeep.backup(backup, home), lambda: upkeep.verify(home)):
        with pytest.raises(Damaged):
            command()
        assert (
            f"{file.name:.12} is damaged. It belongs to model 2, run 2." in capsys.readouterr().err
        )
    assert backup.read_bytes() == before
    with pytest.raises(Damaged):
        upkeep.verify(backup=backup.with_name("backup.tar.new"))

    upkeep.restore(backup, home, mend=True)
    upkeep.verify(home)


def test_a_worse_backup_replaces_a_better_one_only_by_force(home, backup, tmp_path):
    before = backup.read_bytes()
    upkeep.migrate(other := tmp_path / "other")
    query(home, "UPDATE sqlite_sequence SET seq = 1 WHERE name = 'runs'")

    for source, why in [(other, "another installation"), (home, "had come further")]:
        with pytest.raises(QuantbenchError, match=why):
            upkeep.backup(backup, source)
    assert backup.read_bytes() == before

    upkeep.backup(backup, other, force=True)
    assert backup.read_bytes() != before


def test_a_worse_backup_does_not_replace_the_one_beside_either(home, backup):
    for model_id in (1, 2):
        rot(file_of_model(home, model_id))
        for _night in range(2):
            with pytest.raises(Damaged):
                upkeep.backup(backup, home)

    missing = {}
    for path in backup.parent.glob("backup.tar*"):
        with open_backup(path) as each:
            missing[path.name] = len(each.contents.missing)
    assert missing == {"backup.tar": 0, "backup.tar.new": 1, "backup.tar.new.new": 2}


def test_a_backup_is_not_written_over_what_it_is_of(home):
    for own in (home / "quantbench.db", file_of_model(home, 1)):
        with pytest.raises(BadInput, match="Name the file to write"):
            upkeep.backup(own, home)

    upkeep.verify(home)


def test_an_older_copy_of_the_database_cleans_nothing_until_it_adopts_the_store(home, tmp_path):
    shutil.copyfile(home / "quantbench.db", snapshot := tmp_path / "snapshot.db")
    with open_installation(Settings(home=home)) as installation:
        Bench(installation, tmp_path).add_model()
    before = stored(home)
    older = Settings(home=home, database_url=f"sqlite:///{snapshot}")

    with open_installation(older) as installation, pytest.raises(BadInput, match="older copy"):
        installation.artifacts.clean_up(AT_ONCE)
    assert stored(home) == before

    with open_installation(older, adopt_store=True) as installation:
        assert installation.artifacts.clean_up(AT_ONCE).files == 2  # one was unused before


def test_a_file_keeps_one_hold_for_as_long_as_it_is_stored(home):
    query(home, "INSERT INTO holds (digest, at) SELECT digest, at FROM holds")
    query(home, "UPDATE holds SET at = '2001-01-01 00:00:00.000000'")

    with open_installation(Settings(home=home)) as installation:
        assert [installation.artifacts.clean_up(AT_ONCE).files for _ in range(2)] == [1, 0]

    held = query(home, "SELECT digest FROM holds ORDER BY digest")
    assert held == sorted((each.name,) for each in stored(home))


def test_a_clean_up_leaves_the_users_own_hub_folder(home):
    (own := home / "hub/models--some--model").mkdir(parents=True)
    os.utime(own, (0, 0))

    upkeep.cleanup(home)

    assert own.is_dir()


def test_a_backup_is_read_back_before_it_replaces_another(home, backup, monkeypatch):
    before, add_file = backup.read_bytes(), archive.Writer.add_file

    def as_a_bad_disk(writer, digest, content):
        damage(home / "store" / digest[:2] / digest)
        add_file(writer, digest, content)

    monkeypatch.setattr(archive.Writer, "add_file", as_a_bad_disk)
    with pytest.raises(Damaged, match="does not read back"):
        upkeep.backup(backup, home, force=True)
    assert backup.read_bytes() == before


def test_a_full_disk_is_named_and_no_unfinished_backup_stays(home, backup, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    backup.with_name(".killed.backup.partial").write_text("what a killed one left")
    monkeypatch.setattr(archive.Writer, "add_file", full)
    monkeypatch.setattr(archive.Reader, "has_whole", full)

    with pytest.raises(DiskFull, match=f"'{backup.parent}'.*No space left"):
        upkeep.backup(backup, home)
    with pytest.raises(DiskFull, match=r"new/store'.*No space left"):
        upkeep.restore(backup, home.with_name("new"))
    assert list(backup.parent.glob(".*")) == []


def test_all_that_is_whole_is_restored_and_the_rest_is_listed(home, backup, tmp_path, capsys):
    lost = file_of_model(home, 2)
    in_a_row, in_a_file = (
        start_of(backup, "models.jsonl") + 40,
        start_of(backup, f"files/{lost.name}"),
    )
    damage(backup, lambda x: flipped(x[:in_a_row] + b"\xff" + x[in_a_row + 1 :], in_a_file))

    with pytest.raises(Damaged, match="All else is restored"):
        upkeep.restore(backup, new := tmp_path / "new")

    assert capsys.readouterr().err.splitlines() == [
        "Restored 1 model, 0 data sets, 1 run, 1 user and 1 file.",
        "The table 'models' lost 1 row.",
        "The table 'runs' lost 1 row.",
        "The table 'jobs' lost 3 rows.",
        f"The file {lost.name:.12} is missing. It belongs to model 2, run 2.",
    ]
    assert query(new, "SELECT id FROM runs") == [(2,)]


def test_a_backup_that_is_cut_short_gives_what_came_before_the_cut(home, backup, tmp_path):
    first, last = sorted(file_of_model(home, each).name for each in (1, 2))
    cut = start_of(backup, f"files/{last}") + 5
    damage(backup, lambda content: content[:cut])

    with pytest.raises(Damaged):
        upkeep.restore(backup, new := tmp_path / "new")
    assert [each.name for each in stored(new)] == [first]
    assert query(new, "SELECT id FROM runs") == [(1,), (2,)]

    damage(backup, lambda content: content[:600])
    with pytest.raises(BadInput, match="not a whole backup"):
        upkeep.restore(backup, tmp_path / "none")


def all_of(path):
    with open_backup(path) as backup:
        rows = {(x, repr(row)) for x in backup.contents.rows for row in backup.rows(x)}
        return (
            backup.contents,
            rows | set(filter(backup.has_whole, backup.digests)),
            backup.faults(),
        )


@settings(max_examples=60)
@given(st.data())
def test_no_changed_byte_of_a_backup_is_read_as_good_or_lost_in_silence(original, backup, data):
    content = (original / "backup.tar").read_bytes()
    at = data.draw(st.sampled_from([at for at, byte in enumerate(content) if byte]))
    backup.write_bytes(flipped(content, at))

    (contents, read, faults), (wanted, whole, _) = all_of(backup), all_of(original / "backup.tar")

    assert contents == wanted
    assert read <= whole
    assert bool(faults) == (read != whole)


def test_a_restore_takes_over_the_store_in_its_own_home_and_another_only_if_asked(
    home, backup, tmp_path, monkeypatch
):
    (home / "quantbench.db").unlink()
    with pytest.raises(BadInput, match="There is no database"):
        upkeep.cleanup(home)
    upkeep.restore(backup, home)

    monkeypatch.setenv("QUANTBENCH_STORE_URL", str(home / "store"))
    with pytest.raises(BadInput, match="--adopt-store"):
        upkeep.restore(backup, tmp_path / "staging")
    upkeep.restore(backup, tmp_path / "staging", adopt_store=True)
    with pytest.raises(BadInput, match="belongs to another database"):
        upkeep.cleanup(home)


def test_verify_finds_a_row_that_cannot_be_read_and_a_damaged_cache(home, capsys):
    (entry := home / "cache" / ("a" * 64)).mkdir(parents=True)
    (entry / ".sha256.json").write_text("{")
    with pytest.raises(Damaged):
        upkeep.verify(home)
    assert "entries of the cache" in capsys.readouterr().err
    upkeep.verify(home)

    query(home, "UPDATE runs SET request = '{}' WHERE id = 2")
    with pytest.raises(Damaged, match="Row 2 of the table 'runs'"):
        upkeep.verify(home)


@pytest.mark.parametrize("request_column", ["{}", "{"])
def test_a_damaged_row_is_named_and_the_good_backup_stays(home, backup, capsys, request_column):
    before = backup.read_bytes()
    query(home, f"UPDATE runs SET request = '{request_column}' WHERE id = 2")

    with pytest.raises(Damaged) as raised:
        upkeep.backup(backup, home)

    assert "Row 2 of the table 'runs'" in f"{raised.value}{capsys.readouterr().err}"
    assert backup.read_bytes() == before


def test_a_clean_up_stops_at_a_row_that_hides_which_files_are_in_use(home):
    query(home, "UPDATE runs SET request = '{' WHERE id = 2")

    with pytest.raises(Damaged, match="table 'runs'"):
        upkeep.cleanup(home)


def test_a_restore_drops_no_table_of_another_program(backup, tmp_path):
    upkeep.migrate(shared := tmp_path / "shared")
    (foreign := tmp_path / "foreign").mkdir()
    query(foreign, "CREATE TABLE alembic_version AS SELECT '0001' AS version_num")
    for home in (shared, foreign):
        query(home, "CREATE TABLE invoices (id INTEGER)")

    upkeep.restore(backup, shared)
    with pytest.raises(Conflict, match="another program's"):
        upkeep.restore(backup, foreign)

    assert [query(home, "SELECT * FROM invoices") for home in (shared, foreign)] == [[], []]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def released(request, tmp_path):
    unpack_home(request.param, tmp_path / "released")
    return tmp_path / "released"


def add_a_strangers_file(home):
    (path := home / "stranger").write_text("of another database")
    (folder := home / "store" / digest_of(path)[:2]).mkdir(exist_ok=True)
    return path.rename(folder / digest_of(path))


def test_a_released_home_is_whole_and_adopts_its_store(released):
    upkeep.verify(released)
    left_over = add_a_strangers_file(released)

    with open_installation(Settings(home=released)) as installation:
        installation.artifacts.clean_up(AT_ONCE)

    assert not left_over.exists()
    upkeep.verify(released)


def test_a_released_store_is_not_adopted_by_a_new_database_or_one_that_lacks_a_file_of_it(
    released, tmp_path
):
    before = stored(released) | {add_a_strangers_file(released)}
    (moved := tmp_path / "moved").mkdir()
    (released / "quantbench.db").rename(moved / "quantbench.db")

    with pytest.raises(BadInput, match="seems to belong to another database"):
        upkeep.migrate(released)
    with pytest.raises(BadInput, match="seems to belong to another database"):
        upkeep.cleanup(released)
    apart = Settings(home=moved, store_url=str(released / "store"))
    with open_installation(apart) as installation, pytest.raises(BadInput, match="Nothing shows"):
        installation.artifacts.clean_up(AT_ONCE)
    assert stored(released) == before

    add_a_strangers_file(released).unlink()
    with open_installation(apart) as installation:
        assert installation.pairing.is_tied()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_backup_with_a_damaged_file_and_row_gives_all_else(release, tmp_path, capsys):
    (backup := tmp_path / "backup.tar").write_bytes(
        lzma.decompress((release / "backup.tar.xz").read_bytes())
    )
    with tarfile.open(backup) as members:
        files = [each for each in members if each.name.startswith("files/") and each.size]
    row = start_of(backup, "users.jsonl") + 20
    damage(backup, lambda x: flipped(x[:row] + b"\xff" + x[row + 1 :], files[0].offset_data))

    with pytest.raises(Damaged, match="All else is restored"):
        upkeep.restore(backup, new := tmp_path / "new")

    said = capsys.readouterr().err
    assert "The table 'users' lost 1 row." in said
    assert said.count("is missing") == 1
    assert {each.name[6:] for each in files[1:]} <= {each.name for each in stored(new)}
