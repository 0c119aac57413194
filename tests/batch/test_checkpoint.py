"""Checkpoint directories on file systems without flock or without free space."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

KILLED_RUN_SCRIPT = """
import fcntl, os, platform, socket, sys

def fail_flock(*_):
    raise OSError(int(sys.argv[1]), "flock is not supported")

def exit_after_first_slab(stage):
    if stage.total and stage.done:
        os._exit(9)

fcntl.flock = fail_flock
socket.gethostname = platform.node = lambda: "another-node"
import tomo_scmd
tomo_scmd.reconstruct(
    "scan.h5", output="a.tif", method="fbp", slab=1, progress=exit_after_first_slab
)
"""


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_killed_run_resumes_without_flock(run_cli, monkeypatch, caplog, error_number):
    def fail_flock(*_):
        raise OSError(error_number, "flock is not supported")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", fail_flock)
    process = subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, str(error_number)])
    assert process.returncode == 9
    status, text = run_cli("reconstruct scan.h5 -o a.tif --method fbp --slab 1")
    assert status == 0, text
    assert "0 of 3 slabs" not in text
    assert "does not support flock" in caplog.text
    assert sorted(os.listdir()) == ["a.tif", "scan.h5"]


def test_insufficient_disk_space_is_reported_in_a_suitable_unit(run_cli, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=49_000))
    status, text = run_cli("reconstruct scan.h5 -o a.tif --method fbp")
    assert status == 1
    assert "49.2 kB of disk space, but the free space is 49.0 kB. Free at least 152 bytes" in text
    assert not Path("a.tif.unfinished").exists()
