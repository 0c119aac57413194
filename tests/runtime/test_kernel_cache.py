"""The kernel disk cache, tested in a minimal package with a copy of `runtime/jit.py`."""

import os
import shutil
import subprocess
import sys

import pytest

from tomo_scmd.runtime import jit

INLINE_FUNCTION = """from small.runtime.jit import inline_function
@inline_function
def get_number():
    return {}
"""
KERNEL = """from small.runtime.jit import kernel
from small.inlined import get_number
@kernel
def compute_result():
    return get_number()
print(compute_result())
"""
OVERLOADED_KERNEL = """from small.runtime.jit import kernel
@kernel
def double(value):
    return 2 * value
"""
CALL_BOTH_SIGNATURES = "print(double(3), double(0.25), double.stats.cache_hits.total())"
# A second process caches another signature just before this one's first rename. This one then dies.
INTERLEAVED_WRITERS = """
import os, subprocess, sys
replace = os.replace
def replace_and_exit(source, target):
    code = "from small.kernels import double; double(3)"
    subprocess.run([sys.executable, "-B", "-c", code], check=True)
    replace(source, target)
    os._exit(0)
os.replace = replace_and_exit
double(0.25)
"""
FULL_DISK = """
import errno, os
def raise_disk_full(source, target):
    raise OSError(errno.ENOSPC, "No space left on device")
os.replace = raise_disk_full
"""


def test_changed_inline_function_invalidates_cache_and_cache_is_optional(tmp_path):
    def run_kernel(number):
        (package / "inlined.py").write_text(INLINE_FUNCTION.format(number))
        environment = {name: text for name, text in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        unwritable_homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(package / "inlined.py"))
        command = [sys.executable, "-B", "-m", "small.kernels"]
        return int(
            subprocess.check_output(command, cwd=tmp_path, env=environment | unwritable_homes)
        )

    package = tmp_path / "small"
    (package / "runtime").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "runtime")
    (package / "kernels.py").write_text(KERNEL)
    assert [run_kernel(1), run_kernel(2)] == [1, 2]
    shutil.rmtree(package / "__pycache__")
    (package / "__pycache__").touch()  # A file, so that even root can write no cache there.
    assert run_kernel(3) == 3


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs code in a new process, with the kernel `double` imported."""

    def run_in_subprocess(code):
        command = [sys.executable, "-B", "-c", f"from small.kernels import double\n{code}"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    (tmp_path / "small" / "runtime").mkdir(parents=True)
    shutil.copy(jit.__file__, tmp_path / "small" / "runtime")
    (tmp_path / "small" / "kernels.py").write_text(OVERLOADED_KERNEL)
    return run_in_subprocess


def test_concurrent_writers_keep_each_signature_with_its_own_code(run_script):
    run_script(INTERLEAVED_WRITERS)
    assert run_script(CALL_BOTH_SIGNATURES) == "6 0.5 2"


def test_truncated_cache_files_are_replaced(run_script, tmp_path):
    assert run_script(CALL_BOTH_SIGNATURES) == "6 0.5 0"
    for path, size in zip((tmp_path / "cache").rglob("*.nbc"), (0, 100), strict=True):
        os.truncate(path, size)
    assert run_script(CALL_BOTH_SIGNATURES) == "6 0.5 0"
    assert run_script(CALL_BOTH_SIGNATURES) == "6 0.5 2"


def test_kernels_run_when_the_cache_disk_is_full(run_script):
    assert run_script(FULL_DISK + CALL_BOTH_SIGNATURES) == "6 0.5 0"
