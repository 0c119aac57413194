"""Memory limits and CPU quotas, read from simulated cgroup file systems."""

import threading

import numba
import psutil
import pytest

from tomo_scmd.errors import DeviceError
from tomo_scmd.runtime import cgroups, limits, memory, threads

HOST_CORE_COUNT = 64


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    """Return a function that mounts one hierarchy. `controllers` is "" for cgroup v2."""

    def mount_hierarchy(controllers, cgroup_path, files, mount_root="/"):
        mount_point = tmp_path / f"mount {controllers}"
        for name, content in files.items():
            (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
            (mount_point / name).write_text(f"{content}\n")
        filesystem = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw"
        escaped_path = str(mount_point).replace(" ", r"\040")
        with (tmp_path / "mountinfo").open("ab") as file:
            file.write(b"20 1 8:1 / /media/5\xb5m rw - ext4 /dev/sda1 rw\n")
            file.write(
                f"30 20 0:9 {mount_root} {escaped_path} rw shared:4 - {filesystem}\n".encode()
            )
        with (tmp_path / "cgroup").open("a") as file:
            file.write(f"{1 if controllers else 0}:{controllers}:{cgroup_path}\n")

    monkeypatch.setattr(cgroups, "_PROC_DIRECTORY", tmp_path)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", HOST_CORE_COUNT)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    threads._get_max_thread_count.cache_clear()
    yield mount_hierarchy
    threads._get_max_thread_count.cache_clear()


def test_v2_page_cache_is_available_but_shared_memory_is_not(mount_cgroups):
    files = {
        "job/memory.max": 16_000,
        "job/memory.current": 15_900,
        "job/memory.stat": "anon 400\nfile 15500\nshmem 500\nactive_file 14000\ninactive_file 1000",
        "job/step/memory.max": "max",
        "job/step/memory.current": 100,
    }
    mount_cgroups("", "/job/step", files)
    assert limits.get_available_bytes() == 15_100


def test_v1_page_cache_of_the_whole_subtree_is_available(mount_cgroups):
    files = {
        "job/memory.limit_in_bytes": 16_000,
        "job/memory.usage_in_bytes": 15_900,
        "job/memory.stat": "active_file 7\ntotal_active_file 14000\ntotal_inactive_file 1000",
        "job/step/memory.limit_in_bytes": 9223372036854771712,
        "job/step/memory.usage_in_bytes": 100,
    }
    mount_cgroups("memory", "/job/step", files)
    assert limits.get_available_bytes() == 15_100


@pytest.mark.parametrize(("usage", "expected_bytes"), [(300, 700), (1200, 0)])
def test_memory_limit_applies_without_memory_stat(mount_cgroups, usage, expected_bytes):
    mount_cgroups("", "/", {"memory.max": 1000, "memory.current": usage})
    assert limits.get_available_bytes() == expected_bytes


def test_memory_error_scales_the_unit_to_the_size(mount_cgroups):
    mount_cgroups("", "/", {"memory.max": 30_000_000, "memory.current": 0})
    with pytest.raises(DeviceError, match=r"40\.0 MB of memory, but only 30\.0 MB"):
        memory.check_available(10_000_000, "The volume", "Reduce size.")


def test_host_limits_apply_without_cgroups(mount_cgroups):
    assert threads.get_thread_count() == HOST_CORE_COUNT
    assert 0 < limits.get_available_bytes() <= psutil.virtual_memory().total


def test_slurm_memory_limit_applies_without_cgroups(mount_cgroups, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert limits.get_available_bytes() == 0


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("parent_quota", "child_quota", "expected_count"),
    [
        (None, None, HOST_CORE_COUNT),
        (None, 100_000, 2),
        (150_000, None, 3),
        (150_000, 400_000, 3),
        (400_000, 125_000, 3),
        (None, 1_000, 1),
        (None, 50_000_000, HOST_CORE_COUNT),
    ],
)
def test_smallest_cpu_quota_limits_the_thread_count(
    mount_cgroups, version, parent_quota, child_quota, expected_count
):
    files = {}
    for directory, quota in ("job", parent_quota), ("job/step", child_quota), ("other", 1_000):
        if version == 1:
            files[f"{directory}/cpu.cfs_quota_us"] = quota or -1
            files[f"{directory}/cpu.cfs_period_us"] = 50_000
        else:
            files[f"{directory}/cpu.max"] = f"{quota or 'max'} 50000"
    mount_cgroups("cpu,cpuacct" if version == 1 else "", "/job/step", files)
    assert threads.get_thread_count() == expected_count


def test_nested_cgroup_in_a_container_on_a_hybrid_host(mount_cgroups):
    files = {"step/cpu.cfs_quota_us": 200_000, "step/cpu.cfs_period_us": 100_000}
    mount_cgroups("cpu,cpuacct", "/docker/abc/step", files, mount_root="/docker/abc")
    mount_cgroups("cpuset", "/", {})
    mount_cgroups("", "/", {})
    assert threads.get_thread_count() == 2


def test_mount_of_an_unrelated_cgroup_is_ignored(mount_cgroups):
    mount_cgroups("", "/job", {"cpu.max": "100000 100000"}, mount_root="/other")
    assert threads.get_thread_count() == HOST_CORE_COUNT


def test_numba_num_threads_overrides_the_cpu_quota(mount_cgroups, monkeypatch):
    mount_cgroups("", "/", {"cpu.max": "200000 100000"})
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(HOST_CORE_COUNT))
    assert threads.get_thread_count() == HOST_CORE_COUNT


def test_thread_pool_stays_within_the_cpu_quota(mount_cgroups):
    def get_thread_id():
        submitted.wait()
        return threading.get_ident()

    mount_cgroups("", "/", {"cpu.max": "200000 100000"})
    submitted = threading.Event()
    with threads._get_pool.__wrapped__(0) as pool:
        futures = [pool.submit(get_thread_id) for _ in range(8)]
        submitted.set()
    assert len({future.result() for future in futures}) <= 2
