"""The memory available to this process, under host, cgroup, SLURM and ulimit limits."""

import contextlib
import os
from collections.abc import Iterator

import psutil

from tomo_scmd.runtime import cgroups


def get_available_bytes() -> int:
    """Return the bytes that the process can still allocate under the tightest limit."""
    host_bytes = psutil.virtual_memory().available
    return max(min([host_bytes, *cgroups.read_available_bytes(), *_read_job_available_bytes()]), 0)


def _read_job_available_bytes() -> Iterator[int]:
    """Yield the bytes left under `ulimit -v` and SLURM's limit, which may not use a cgroup."""
    process = psutil.Process()
    per_node, per_cpu, cpus = (
        os.environ.get(f"SLURM_{name}", "")
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    with contextlib.suppress(ValueError):
        if megabytes := int(per_node) if per_node else int(per_cpu) * int(cpus):
            yield megabytes * 2**20 - process.memory_info().rss
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        yield limit - process.memory_info().vms
