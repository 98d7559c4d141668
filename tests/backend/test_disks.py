"""A full disk is named, however a library words it; and a home on a network is noticed."""

import errno
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import psycopg
import pytest

from quantbench.atomic import atomic_path
from quantbench.errors import BadData, BadInput, DiskFull
from quantbench.settings import Settings
from quantbench.storage import disks
from quantbench_cli import main
from quantbench_cli.service.startup import open_installation
from quantbench_workers.jobs import inspector
from quantbench_workers.workspace import scratch_folder
from tests.workers import doubles

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(disks, "_in_use", [])
    with scratch_folder(Settings(home=tmp_path / "home")):
        return tmp_path / "home"


def caused_by(cause):
    error = BadData("It cannot be read.")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "named"),
    [
        (OSError(errno.ENOSPC, "No space"), "home"),
        (OSError(errno.EDQUOT, "Quota", "/source/a", None, "/target/b"), "/target"),
        (OSError("30000 requested and 24059 written"), "home"),
        (RuntimeError("Error while serializing: No space left on device (os error 28)"), "home"),
        (caused_by(OSError(errno.ENOSPC, "No space")), "home"),
        (psycopg.errors.DiskFull("could not extend file: No space left on device"), "server"),
    ],
)
def test_a_full_disk_is_told_in_all_its_wordings(error, named):
    assert disks.full_disk(error).cause.endswith(f"{named} is full.")


@on_linux
def test_once_there_is_room_again_a_folder_of_each_disk_is_named(home, monkeypatch):
    monkeypatch.setattr(disks, "_is_full", lambda _: False)
    disks.note_use(home / "scratch", Path("/proc"), home / "gone")

    error = disks.full_disk(OSError(errno.ENOSPC, "No space"))

    assert error.cause == f"The disk that holds {home} or /proc is full."


def test_a_vague_error_is_blamed_on_a_disk_only_while_that_is_full(home, monkeypatch):
    vague = RuntimeError("Protobuf serialization failed.")
    assert disks.full_disk(vague) is None

    monkeypatch.setattr(shutil, "disk_usage", lambda _: (10**9, 10**9, 0))

    assert str(home) in disks.full_disk(vague).cause
    assert disks.full_disk(BadData("No column is called 'No space left on device'.")) is None
    assert disks.full_disk(PermissionError(errno.EACCES, "Permission denied")) is None


@on_linux
def test_a_command_names_the_folder_that_it_could_not_write_to(tmp_path, monkeypatch, capsys):
    def command():
        with atomic_path(tmp_path / "backups" / "nightly.tar"):
            doubles.fill_the_disk()

    monkeypatch.setattr(main, "app", command)
    for leave_this_process_alone in ("gc", "atexit", "signal"):
        monkeypatch.setattr(main, leave_this_process_alone, Mock())

    with pytest.raises(SystemExit, match="1"):
        main.main()
    assert f"The disk that holds {tmp_path / 'backups'} is full." in capsys.readouterr().err


@on_linux
def test_a_check_that_fills_the_disk_names_the_home_and_does_not_blame_the_file(
    home, monkeypatch, pytestconfig
):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)

    with pytest.raises(DiskFull) as raised, inspector._under_limits(BadInput, "a.zip") as child:
        child.call(doubles.fill_the_disk)

    assert raised.value.cause == f"The disk that holds {home} is full."


def mount(monkeypatch, *mounts):
    listed = [SimpleNamespace(mountpoint=str(place), fstype=kind) for place, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: listed)


def test_the_nearest_and_latest_mount_tells_a_folders_file_system(monkeypatch):
    mount(monkeypatch, ("/", "ext4"), ("/u", "autofs"), ("/u", "nfs4"), ("/u/local", "xfs"))

    folders = "/u/ada/new", "/u/local/a", "/u2"
    assert [disks.network_file_system(Path(each)) for each in folders] == ["nfs4", None, None]


def test_sqlite_on_nfs_gets_a_warning(home, monkeypatch, caplog):
    for kind in ("ext4", "nfs4"):
        mount(monkeypatch, (home, kind))
        with open_installation(Settings(home=home), migrate=kind == "ext4"):
            assert caplog.text.count(f"{home} is on {kind}") == (kind == "nfs4")


def test_machines_that_share_a_home_leave_each_others_scratch_folders(home, monkeypatch):
    mount(monkeypatch, (home, "nfs4"))
    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as another machine sees a folder's lock

    with scratch_folder(Settings(home=home)) as first:
        monkeypatch.setattr("platform.node", lambda: "another")
        with scratch_folder(Settings(home=home)):
            assert first.is_dir()
