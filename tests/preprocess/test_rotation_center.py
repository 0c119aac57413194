"""Accuracy of the estimated center of rotation."""

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    make_angles,
    make_ellipses,
    make_fan_beam,
    project_ellipses,
)


def reconstruct_with_auto_center(data, angles):
    scan = tomo.Scan(data, tomo.ParallelBeam(angles, data.shape[-1]))
    return tomo.reconstruct(scan, method="fbp", center="auto", size=8)


ANGLE_SETS = [
    make_angles(120),
    np.linspace(0, 180, 91),
    make_angles(121, 360),
    np.arange(100) * 111.246,
    make_angles(80, 120),
    -make_angles(24),
]


@given(st.floats(-25, 25), st.sampled_from(ANGLE_SETS), st.sampled_from([128, 129]))
def test_center_is_estimated_for_any_angular_range_and_view_order(offset, angles, columns):
    geometry = tomo.ParallelBeam(angles, columns, center=63.5 + offset)
    data = add_gaussian_noise(project_ellipses(make_ellipses(42), geometry), 0.02) + 3
    assert reconstruct_with_auto_center(data, angles).recipe.center == pytest.approx(
        geometry.center, abs=0.2
    )


@pytest.mark.parametrize(
    ("angles", "center"), [(make_angles(180), 70.3), (make_angles(180, 360), 20.6)]
)
def test_center_is_estimated_for_truncated_object(angles, center):
    geometry = tomo.ParallelBeam(angles, 128, center=center)
    data = add_gaussian_noise(project_ellipses(make_ellipses(110), geometry), 0.003)
    assert reconstruct_with_auto_center(data, angles).recipe.center == pytest.approx(
        center, abs=0.4
    )


def test_limited_angle_scan_warns_or_raises_if_truncated():
    geometry = tomo.ParallelBeam(make_angles(60, 120), 64)
    assert (
        "few directions"
        in reconstruct_with_auto_center(
            project_ellipses(make_ellipses(30), geometry), geometry.angles_deg
        ).notes[0]
    )
    with pytest.raises(tomo.TomoError, match="Pass center"):
        reconstruct_with_auto_center(
            project_ellipses(make_ellipses(70), geometry), geometry.angles_deg
        )


@pytest.mark.parametrize(
    "angles", [make_angles(150, 360), make_angles(100, 230) - 50, np.arange(160) * 137.508]
)
@pytest.mark.parametrize("center", [33.4, 80.1])
def test_center_is_estimated_for_fan_beam(angles, center):
    data = add_gaussian_noise(
        project_ellipses(make_ellipses(60), make_fan_beam(angles, 128, center=center)), 0.01
    )
    result = tomo.reconstruct(
        tomo.Scan(data, make_fan_beam(angles, 128)), method="fbp", center="auto", size=8
    )
    assert result.recipe.center == pytest.approx(center, abs=0.25)


@pytest.mark.parametrize("phantom", ["foam", "grains", "shepp-logan"])
@pytest.mark.parametrize("center", [51.2, 146.7])
def test_large_center_offset_is_estimated_for_truncated_half_turn(phantom, center):
    geometry = tomo.ParallelBeam(make_angles(200), 200, center=center)
    data = tomo.simulate(phantom, geometry, size=300, noise=0.005).data
    assert reconstruct_with_auto_center(data, geometry.angles_deg).recipe.center == pytest.approx(
        center, abs=0.25
    )


def test_estimates_match_published_centers(real_data):
    counts = tifffile.imread(real_data / "sarepy_neutron" / "sinogram_360_neutron_image.tif")
    angles = np.linspace(0, 360, 459)
    neutron_scan = tomo.Scan.from_counts(counts, tomo.ParallelBeam(angles, 503), flats=46_904)
    assert reconstruct_with_auto_center(neutron_scan.data, angles).recipe.center == pytest.approx(
        244.85, abs=0.3
    )
    with h5py.File(real_data / "dls_nxtomo" / "scan.nxs") as file:
        (dark, flat, *projections), angles = (
            file["entry/data/data"][:],
            file["entry/data/rotation_angle"][2:],
        )
    x_ray_scan = tomo.Scan.from_counts(
        projections, tomo.ParallelBeam(angles, 160), flats=flat, darks=dark
    )
    assert reconstruct_with_auto_center(x_ray_scan.data, angles).recipe.center == pytest.approx(
        85.8, abs=0.3
    )


@pytest.mark.parametrize("seed", range(3))
def test_center_is_estimated_for_noisy_half_turn(seed):
    geometry = tomo.ParallelBeam(make_angles(400), 512, center=261.3)
    data = add_gaussian_noise(project_ellipses(make_ellipses(230), geometry), 0.08, seed)
    assert reconstruct_with_auto_center(data, geometry.angles_deg).recipe.center == pytest.approx(
        261.3, abs=0.3
    )
