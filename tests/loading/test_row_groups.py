"""A large block is prepared in groups of rows, which must not change its values."""

import numpy as np

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, make_disk, project_ellipses
from tomo_scmd.loading import step


def test_invalid_row_is_interpolated_across_row_groups(tmp_path, monkeypatch):
    geometry = tomo.ParallelBeam(make_angles(24), 32)
    sinogram = project_ellipses(make_disk(0.05, 3, 2, 8), geometry)
    expected = sinogram[:, None] * np.linspace(1, 2, 5)[:, None]
    data = expected.astype(np.float32)
    data[:, 2] = np.nan
    np.save(tmp_path / "scan.npy", data)
    monkeypatch.setattr(step, "_ROW_GROUP_VALUES", sinogram.size)
    scan = tomo.load(tmp_path / "scan.npy", angles_deg=geometry.angles_deg, logarithm=False)
    assert not scan.weights[:, 2].any()
    np.testing.assert_allclose(scan.data, expected, atol=0.01)
