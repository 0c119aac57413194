import sys

import pytest

from tests.support.ground_truth import write_exchange_file


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """The app's data directory, with scan.h5. The working directory is its parent."""
    (data_directory := tmp_path / "data").mkdir()
    write_exchange_file(data_directory / "scan.h5")
    monkeypatch.setattr(sys, "argv", ["app.py", "--data", str(data_directory)])
    monkeypatch.chdir(tmp_path)
    return data_directory
