"""Limits under systemd, Slurm and containers, from files laid out as the kernel's are."""

import os

import pytest

from quantbench_workers.devices import cgroups, cpu

GB = 10**9
UNLIMITED = 9223372036854771712
VERSION_2 = "30 23 0:26 / {}/ rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
VERSION_1 = """31 23 0:27 / {0}/unified rw shared:5 - cgroup2 cgroup2 rw
32 23 0:28 / {0}/cpuset rw shared:6 - cgroup cgroup rw,cpuset
33 23 0:29 {root} {0}/cpu,cpuacct rw shared:7 - cgroup cgroup rw,cpu,cpuacct
34 23 0:30 {root} {0}/memory rw shared:8 - cgroup cgroup rw,memory"""


def of_version_1(group):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": 150000,
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": 100000,
        f"cpu,cpuacct/{group}/cpu.stat": "nr_throttled 4\nthrottled_time 2500000000",
        f"memory/{group}/memory.limit_in_bytes": GB,
        f"memory/{group}/memory.stat": f"rss 5\ntotal_rss {GB // 4}\ntotal_cache {GB // 2}",
    }


def of_version_2(group):
    return {
        f"{group}/cpu.max": "150000 100000",
        f"{group}/cpu.stat": "nr_throttled 4\nthrottled_usec 2500000",
        f"{group}/memory.max": GB,
        f"{group}/memory.high": "max",
        f"{group}/memory.stat": f"anon {GB // 4}\nfile {GB // 2}",
    }


LAYOUTS = {
    "systemd, on a slice above the unit": (
        "0::/lab.slice/quantbench.service",
        VERSION_2,
        of_version_2("lab.slice")
        | {
            "lab.slice/quantbench.service/cpu.max": "max 100000",
            "lab.slice/quantbench.service/memory.max": 2 * GB,
            "other.slice/memory.max": 1,
        },
        "cgroup",
    ),
    "Slurm, version 1": (
        "5:cpuset:/\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7/step_0\n0::/",
        VERSION_1.replace("{root}", "/"),
        of_version_1("slurm/job_7")
        | {
            "memory/memory.limit_in_bytes": UNLIMITED,
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
        "cgroup",
    ),
    "a container, version 1": (
        "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
        VERSION_1.replace("{root}", "/docker/abc"),
        of_version_1("."),
        "container",
    ),
    "a container, version 2": ("0::/", VERSION_2, of_version_2("."), "container"),
}


@pytest.fixture(autouse=True)
def _own_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(cgroups, "_groups", cgroups._groups.__wrapped__)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)


@pytest.mark.parametrize(("own", "mounts", "files", "whose"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_least_limit_at_or_above_the_process_counts(own, mounts, files, whose, tmp_path):
    (tmp_path / "cgroup").write_text(own)
    (tmp_path / "mountinfo").write_text(mounts.format(tmp_path / "fs"))
    for name, content in files.items():
        (file := tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{content}\n")

    assert (cpu.usable_cores(), cpu.usable_memory_bytes()) == (2, GB)
    assert cpu.environment()["cores_limited_by"] == f"the {whose}'s CPU quota"
    assert (cgroups.free_memory_bytes(), cgroups.throttled_seconds()) == (0.75 * GB, 2.5)


def test_without_cgroups_the_machine_is_the_limit():
    assert (cpu.usable_cores(), cpu.environment()["cores_limited_by"]) == (64, None)
    assert cgroups.free_memory_bytes() > cpu.usable_memory_bytes() > 0
