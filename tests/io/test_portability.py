"""Simulate the file system behavior of macOS and Windows, and interpreter shutdown."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.results import make_random_image, make_result


@pytest.mark.parametrize(("name", "resource_fork"), [("a", "._slice_0000.tif"), ("a.zarr", "._0")])
def test_os_metadata_files_do_not_prevent_replacing_a_directory(tmp_path, name, resource_fork):
    directory, image = tmp_path / name, make_random_image(2, 8, 8)
    directory.mkdir()
    (directory / ".DS_Store").write_bytes(b"view")
    make_result(2 * image).save(directory)
    for filename in ".DS_Store", "Thumbs.db", "desktop.ini", resource_fork:
        (directory / filename).write_bytes(b"view")
    with pytest.raises(tomo.FileError, match="exists already"):
        make_result(image).save(directory)
    make_result(image).save(directory, overwrite=True)
    np.testing.assert_array_equal(tomo.load_result(directory).image, image)
    (directory / "._notes").write_text("user data")
    with pytest.raises(tomo.FileError, match="never replaced"):
        make_result(image).save(directory, overwrite=True)


def test_output_locked_by_another_program_is_preserved_and_reported(tmp_path, monkeypatch):
    def deny_access(path, target):
        raise PermissionError(13, "Access is denied")

    image = make_random_image(8, 8)
    make_result(image).save(tmp_path / "a.tif")
    monkeypatch.setattr(Path, "replace", deny_access)
    with pytest.raises(tomo.FileError, match="no program has it open"):
        make_result(2 * image).save(tmp_path / "a.tif", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
    np.testing.assert_array_equal(tomo.load_result(tmp_path / "a.tif").image, image)


def test_thread_reconstructs_after_main_thread_exits():
    code = (
        "import threading, tomo_scmd as tomo\n"
        "scan = tomo.simulate('ellipses', tomo.ParallelBeam(range(0, 180, 6), 32), noise=0.02)\n"
        "tomo.reconstruct(scan)\n"
        "def reconstruct_after_exit():\n"
        "    threading.main_thread().join()\n"
        "    print(tomo.reconstruct(scan).image.shape)\n"
        "threading.Thread(target=reconstruct_after_exit).start()"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "(32, 32)"
