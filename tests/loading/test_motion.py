"""Detection and correction of per-view shifts in scans that are not tilt series."""

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    make_angles,
    make_cone_beam,
    make_ellipses,
    make_fan_beam,
    make_spheres,
    project_ellipses,
    project_rod_phantom,
    project_spheres,
)

HALF_TURN = tomo.ParallelBeam(make_angles(90), 80)
FULL_TURN = tomo.ParallelBeam(make_angles(120, 360), 80)
FAN = make_fan_beam(make_angles(120, 360), 80)


def make_shifts(kind, view_count, seed=3):
    """Return (views, 2) shifts: jitter of 1.5 pixels RMS, or a linear drift of 2.5 pixels."""
    if kind == "jitter":
        return np.random.default_rng(seed).normal(0, 1.5, (view_count, 2))
    return np.linspace([1.25, -1.25], [-1.25, 1.25], view_count)


def simulate_sinogram(geometry, column_shifts=0, radius=34, noise=0.01):
    """Return exact line integrals, averaged over each pixel, with a center for each view."""
    ellipses, centers = make_ellipses(radius, 0.02), geometry.center + np.zeros(geometry.views)
    data = [
        [project_ellipses(ellipses, geometry[view].with_center(center + dx))[0] for dx in offsets]
        for offsets in [(-1 / 3, 0, 1 / 3)]
        for view, center in enumerate(centers + column_shifts)
    ]
    return tomo.Scan(add_gaussian_noise(np.mean(data, axis=1), noise), geometry)


def compute_shift_errors(scan, shifts, center):
    """Return the RMS (row, column) error of shifts and center, less a translation of the object."""
    errors = np.reshape(scan.settings["shifts"], (-1, 2)) - shifts
    errors[:, 1] += scan.geometry.center - center
    angles_rad = np.deg2rad(scan.geometry.angles_deg)
    basis = np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=1)
    column_errors = errors[:, 1] - basis @ np.linalg.lstsq(basis, errors[:, 1])[0]
    return np.array([errors[:, 0].std(), np.sqrt(np.mean(column_errors**2))])


@pytest.mark.parametrize(
    ("geometry", "kind"),
    [(HALF_TURN, "jitter"), (FULL_TURN, "drift"), (FAN, "jitter"), (FAN, "drift")],
)
def test_column_shifts_and_center_of_a_sinogram_are_recovered(geometry, kind):
    shifts = make_shifts(kind, geometry.views) * [0, 1]
    scan = tomo.prepare(simulate_sinogram(geometry, shifts[:, 1] + 2))
    assert compute_shift_errors(scan, shifts, geometry.center + 2).max() < 0.08
    assert scan.geometry.center == pytest.approx(geometry.center + 2, abs=0.6)
    assert [each.code for each in scan.diagnostics].count("motion") == 1


@pytest.mark.parametrize("axes", [(1, 1), (1, 0)])
def test_cone_beam_drift_is_recovered(axes):
    geometry, spheres = make_cone_beam(make_angles(60, 360), 32, 32), make_spheres(18, 0.05)
    shifts = make_shifts("drift", geometry.views) * axes
    views = (
        make_cone_beam([angle], 32, 32, center_row=15.5 + row, center=15.5 + column)
        for angle, (row, column) in zip(geometry.angles_deg, shifts, strict=True)
    )
    data = np.concatenate([project_spheres(spheres, view) for view in views])
    scan = tomo.prepare(tomo.Scan(add_gaussian_noise(data, 0.01), geometry))
    assert compute_shift_errors(scan, shifts, geometry.center).max() < 0.08


def test_recipe_reproduces_any_rows_of_a_jittering_stack():
    geometry = tomo.ParallelBeam(make_angles(60), 48)
    shifts = make_shifts("jitter", geometry.views)
    data = add_gaussian_noise(project_rod_phantom(geometry, 40, shifts=shifts), 0.005)
    raw = tomo.Scan(data, geometry)
    scan = tomo.prepare(raw)
    assert compute_shift_errors(scan, shifts, geometry.center).max() < 0.1
    recipe = tomo.Recipe.from_values(**scan.settings)
    rows = tomo.prepare(raw, recipe=recipe, rows="18:21")
    np.testing.assert_allclose(rows.data, scan.data[:, 18:21], atol=1e-5)


def test_explicit_settings_keep_their_meaning():
    shifts = make_shifts("drift", FULL_TURN.views) * [0, 1] + [0, 1]
    raw = simulate_sinogram(FULL_TURN, shifts[:, 1])
    assert tomo.prepare(raw, align=False).settings["shifts"] is None
    given = (0.0, 0.5) * FULL_TURN.views
    assert tomo.prepare(raw, shifts=given).settings["shifts"] == given
    scan = tomo.prepare(raw, center=39.5)
    assert scan.geometry.center == 39.5
    assert compute_shift_errors(scan, shifts, 39.5).max() < 0.08


@pytest.mark.parametrize(
    ("geometry", "radius", "noise", "hardening"),
    [
        (HALF_TURN, 34, 0, 0),
        (HALF_TURN, 34, 0.15, 0),
        (HALF_TURN[::5], 34, 0.01, 0),
        (HALF_TURN[:50], 34, 0.01, 0),
        (HALF_TURN, 70, 0.01, 0),
        (FULL_TURN.with_center(12.3), 60, 0.01, 0),
        (FAN, 34, 0.003, 0.2),
    ],
)
def test_still_scan_gets_no_shifts(geometry, radius, noise, hardening):
    data = simulate_sinogram(geometry, radius=radius, noise=noise).data
    scan = tomo.prepare(tomo.Scan(data - hardening * data**2, geometry))
    assert (scan.settings["align"], scan.settings["shifts"]) == (False, None)
