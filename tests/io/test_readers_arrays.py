"""Containers of named arrays, and sinograms in either axis order."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from tests.support.ground_truth import make_angles, make_ellipses, make_fan_beam, project_ellipses
from tests.support.scan_files import ANGLES, DARK, FLAT, VIEWS, read_source
from tomo_scmd import ParallelBeam, TomoError

CONTAINERS = {
    "a.mat": savemat,
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
}


@pytest.fixture(params=CONTAINERS)
def write_arrays(request, tmp_path):
    def write(**arrays):
        CONTAINERS[request.param](tmp_path / request.param, arrays)
        return tmp_path / request.param

    return write


def test_roles_follow_from_the_array_names(write_arrays):
    source = read_source(write_arrays(walnut=VIEWS, theta_deg=ANGLES / 60, flats=FLAT, dark=DARK))
    assert_array_equal(source.projections, VIEWS)
    assert_array_equal(source.angles_deg, ANGLES / 60)
    assert_array_equal([source.flats[0], source.darks[0]], [[FLAT], [DARK]])


def test_settings_select_arrays_by_name(write_arrays):
    path = write_arrays(a=VIEWS, b=ANGLES, c=FLAT, angles=np.ones((2, 2)))
    source = read_source(path, dataset="a", angles_deg=f"{path.name}::b", flats="::c")
    assert_array_equal(source.angles_deg, ANGLES)
    assert_array_equal(source.flats[0], [FLAT])
    source = read_source(f"{path}::a", angles_deg="::b")
    assert_array_equal(source.projections, VIEWS)
    with pytest.raises(TomoError, match="angles must be a vector"):
        read_source(path, dataset="a")


def test_source_distances_are_not_ignored(write_arrays):
    path = write_arrays(sinogram=VIEWS[:, 0], SOD=[100.0])
    with pytest.raises(TomoError, match=r"contains SOD.*source_to_axis"):
        read_source(path)
    assert_array_equal(read_source(path, beam="parallel").projections, VIEWS[:, :1])


def test_stored_angles_determine_the_axis_order(write_arrays):
    source = read_source(write_arrays(sino=VIEWS[:, 0].T, angles=np.deg2rad(ANGLES)))
    assert_array_equal(source.projections, VIEWS[:, :1])
    assert_allclose(source.angles_deg, ANGLES)


@pytest.mark.parametrize(("name", "write"), [("a.npy", np.save), ("a.tif", tifffile.imwrite)])
def test_angles_setting_determines_the_axis_order(tmp_path, name, write):
    write(tmp_path / name, VIEWS[:, 0].T)
    source = read_source(tmp_path / name, angles_deg=ANGLES.tolist())
    assert_array_equal(source.projections, VIEWS[:, :1])
    assert [entry.code for entry in source.diagnostics] == ["transposed_sinogram"]
    assert read_source(tmp_path / name, angles_deg="0:180").projections.shape == (20, 1, 12)


@pytest.mark.parametrize("seed", range(12))
def test_values_determine_the_axis_order_without_an_angle_count(tmp_path, seed):
    rng = np.random.default_rng(seed)
    angles = make_angles([40, 64, 300][seed % 3], rng.choice([60, 180, 360]))
    geometry = make_fan_beam(angles, 64) if seed % 2 else ParallelBeam(angles, 64, center=29)
    is_truncated = seed >= 9
    sinogram = project_ellipses(make_ellipses(60 if is_truncated else rng.uniform(8, 26)), geometry)
    sinogram = sinogram / sinogram.max() + rng.normal(0, 0.02, sinogram.shape)
    if is_truncated:  # With views of the open beam at both ends.
        sinogram[:4] = sinogram[-4:] = 0
    values = np.uint16(9000 * np.exp(-sinogram)) if seed % 4 < 2 else sinogram
    for stored in [values] if is_truncated else [values, values.T]:
        np.save(tmp_path / "a.npy", stored)
        for settings in {}, {"angles_deg": "0:180"}:
            assert_array_equal(
                read_source(tmp_path / "a.npy", **settings).projections[:, 0], values
            )
