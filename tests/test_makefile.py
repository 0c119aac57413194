"""The Makefile's choice of interpreter. These tests install no packages."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RUNNING_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
MISSING_VERSION = "3.99"

pytestmark = pytest.mark.skipif(os.name == "nt" or not shutil.which("make"), reason="needs make")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A checkout whose .venv has the running Python version and the core dependencies."""
    for name in "PYTHON", "MAKEFLAGS":
        monkeypatch.delenv(name, raising=False)
    for name in "Makefile", "pyproject.toml":
        shutil.copy2(ROOT / name, tmp_path)
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    (tmp_path / "tomo_scmd").mkdir()
    (tmp_path / ".python-version").write_text(f"{RUNNING_VERSION}\n")
    venv.create(tmp_path / ".venv", symlinks=True)
    for name in "has-uv", "has-core":
        (tmp_path / ".venv" / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_broken_shim_on_path_is_skipped(checkout, monkeypatch):
    for name in "shims", "bin":
        (checkout / name).mkdir()
    shim = checkout / "shims" / f"python{RUNNING_VERSION}"
    shim.write_text("#!/bin/sh\nexit 127\n")
    shim.chmod(0o755)
    (checkout / "bin" / shim.name).symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"{checkout}/shims:{checkout}/bin", prepend=os.pathsep)
    output = subprocess.check_output([".ci/find-python"], text=True)
    assert output.strip() == os.path.realpath(sys.executable)


@pytest.mark.parametrize("arguments", [[], [f"PYTHON={sys.executable}"]], ids=["path", "explicit"])
def test_missing_python_stops_make_and_keeps_the_venv(checkout, arguments):
    (checkout / ".python-version").write_text(f"{MISSING_VERSION}\n")
    process = subprocess.run(["make", "demo", *arguments], capture_output=True, text=True)
    assert process.returncode != 0
    assert f"uv python install {MISSING_VERSION}" in process.stderr
    assert (checkout / ".venv" / "has-core").exists()


@pytest.mark.parametrize("version", [RUNNING_VERSION, MISSING_VERSION])
def test_only_a_venv_of_another_version_is_recreated(checkout, version):
    (checkout / ".python-version").write_text(f"{version}\n")
    commands = subprocess.check_output(["make", "--dry-run", "demo"], text=True)
    for command in "venv --clear", "uv pip install":
        assert (command in commands) == (version != RUNNING_VERSION)
