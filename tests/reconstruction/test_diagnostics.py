"""Typed diagnostics, and their stored form."""

import json

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, make_disk, project_ellipses


@pytest.fixture(scope="module")
def result():
    """Return a result with an info about a NaN, and a warning about a truncated object."""
    geometry = tomo.ParallelBeam(make_angles(30), 32)
    data = project_ellipses(make_disk(1, 2, 1, 24), geometry)
    data[3, 5] = np.nan
    return tomo.reconstruct(tomo.Scan(data, geometry), method="sirt", passes=1)


def test_diagnostics_have_codes_and_severities(result):
    severities = {diagnostic.code: diagnostic.severity for diagnostic in result.diagnostics}
    assert severities == {"unusable": "info", "truncated_object": "warning"}
    assert result.notes == tuple(diagnostic.message for diagnostic in result.diagnostics)


@pytest.mark.parametrize("filename", ["image.tif", "image.h5", "image.npy", "image.zarr", "slices"])
def test_diagnostics_round_trip_through_saved_results(result, tmp_path, filename):
    result.save(tmp_path / filename)
    assert tomo.load_result(tmp_path / filename).diagnostics == result.diagnostics


def test_record_with_only_notes_loads(result, tmp_path):
    path, marker = tmp_path / "image.npy", b"\ntomo-scmd\n"
    result.save(path)
    array_bytes, _, record_json = path.read_bytes().rpartition(marker)
    record = json.loads(record_json)
    del record["diagnostics"]
    path.write_bytes(array_bytes + marker + json.dumps(record).encode())
    loaded = tomo.load_result(path)
    np.testing.assert_array_equal(loaded.image, result.image)
    assert loaded.notes == result.notes
    assert {(entry.code, entry.severity) for entry in loaded.diagnostics} == {("note", "info")}
