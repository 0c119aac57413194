"""CPU and memory limits of the process's Linux control groups, in cgroup v1 and v2."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC_DIRECTORY = Path("/proc/self")
# By cgroup version: the limit file, the usage file, and the prefix of memory.stat's subtree totals.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}
# By cgroup version: the files that hold the quota and the period, in that order.
_CPU_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def read_available_bytes() -> Iterator[int]:
    """Yield the bytes still available under each memory limit that applies to the process."""
    for version, directory in _find_directories("memory"):
        limit_file, usage_file, prefix = _MEMORY_FILES[version]
        with contextlib.suppress(OSError, ValueError):  # No limit: no file, or "max".
            limit, usage = (int(_read_text(directory / name)) for name in (limit_file, usage_file))
            counters = dict(map(str.split, _read_text(directory / "memory.stat").splitlines()))
            # The kernel reclaims both file LRU lists before it kills a process. The `file` and
            # `cache` counters also include tmpfs and shared memory, which it cannot drop.
            reclaimable = sum(
                int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file")
            )
            yield limit - max(usage - reclaimable, 0)


def read_cpu_quotas() -> Iterator[int]:
    """Yield each CPU quota that applies to the process, rounded up to whole cores."""
    for version, directory in _find_directories("cpu"):
        with contextlib.suppress(OSError, ValueError):  # No quota: no file, or "max".
            text = " ".join(_read_text(directory / name) for name in _CPU_FILES[version])
            quota, period = map(int, text.split())
            if quota > 0:  # In cgroup v1, -1 means no quota.
                yield math.ceil(quota / period)


def _find_directories(controller: str) -> Iterator[tuple[int, Path]]:
    """Yield (version, directory) of the process's cgroup and of each visible ancestor."""
    cgroup_paths = {}
    for line in _read_text(_PROC_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths[1 if controllers else 2] = PurePosixPath(path)
    for version, mount_root, mount_point in _find_mounts(controller):
        if version in cgroup_paths and cgroup_paths[version].is_relative_to(mount_root):
            relative_path = cgroup_paths[version].relative_to(mount_root)
            for ancestor in (relative_path, *relative_path.parents):
                yield version, mount_point / ancestor


def _find_mounts(controller: str) -> Iterator[tuple[int, str, Path]]:
    """Yield (version, root, mount point) of each cgroup mount that may have `controller`.

    In a container, the root is often the container's own cgroup instead of "/".
    """
    for line in _read_text(_PROC_DIRECTORY / "mountinfo").split("\n"):
        mount_fields, _, filesystem_fields = line.partition(" - ")
        match filesystem_fields.split(" "):
            case ["cgroup2", *_]:
                version = 2
            case ["cgroup", _, options] if controller in options.split(","):
                version = 1
            case _:
                continue
        mount_root, mount_point = map(_decode_octal_escapes, mount_fields.split(" ")[3:5])
        yield version, mount_root, Path(mount_point)


def _decode_octal_escapes(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)


def _read_text(path: Path) -> str:
    """Return the file's text, or "" if it cannot be read, as on systems other than Linux."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
