"""`nonnegative="auto"` keeps small negative regions, and is not misled by artifacts."""

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    make_angles,
    make_cone_beam,
    make_disk,
    make_fan_beam,
    make_spheres,
    project_ellipses,
    project_spheres,
    rasterize_ellipses,
)

GEOMETRY = tomo.ParallelBeam(make_angles(90), 96)
BODY = [(1, 1, -2, 38, 32)]
POROUS_BODY = BODY + make_disk(-1, 12, 8, 6) + make_disk(-1, -14, -9, 9)
PINS = make_disk(10, -16, 16, 2.5) + make_disk(10, 24, -8, 2.5)


def resolve_nonnegative(data, geometry):
    scan = tomo.Scan(add_gaussian_noise(data, 0.01, seed=4), geometry)
    return tomo.reconstruct(scan, strength=1, passes=1).recipe.nonnegative


@pytest.mark.parametrize(
    ("value", "radius", "geometry"),
    [
        (-0.2, 5, GEOMETRY),
        (-0.06, 9, GEOMETRY),
        (-0.3, 6, tomo.ParallelBeam(make_angles(30), 96)),
        (-0.2, 5, make_fan_beam(make_angles(120, 360), 96)),
    ],
    ids=["small", "faint", "few views", "fan"],
)
def test_negative_region_keeps_its_value(value, radius, geometry):
    data = project_ellipses(BODY + make_disk(value - 1, -12, 7, radius), geometry)
    image = tomo.reconstruct(tomo.Scan(add_gaussian_noise(data, 0.01), geometry)).image
    is_inside = rasterize_ellipses(make_disk(1, -12, 7, radius - 2), 96) == 1
    assert image[is_inside].mean() == pytest.approx(value, rel=0.3)


def test_region_in_one_row_is_detected():
    data = project_ellipses(POROUS_BODY, GEOMETRY)[:, None].repeat(6, axis=1)
    data[:, 4] += project_ellipses(make_disk(-1.3, 15, -15, 3), GEOMETRY)
    assert resolve_nonnegative(data, GEOMETRY) is False


def test_cone_beam_region_is_detected_and_cone_artifacts_are_not():
    geometry = make_cone_beam(make_angles(60, 360), 48, 24)
    spheres = make_spheres(24)
    assert resolve_nonnegative(project_spheres(spheres, geometry), geometry) is True
    data = project_spheres([*spheres, (-1.4, -6, -6, 1, 4)], geometry)
    assert resolve_nonnegative(data, geometry) is False


@pytest.mark.parametrize(
    "add_artifact",
    [
        lambda data: data + np.random.default_rng(0).normal(0, 1, 96),
        lambda data: data - 0.2 * data**2 / data.max(),
        lambda data: np.minimum(data + project_ellipses(PINS, GEOMETRY), 100),
        lambda data: np.roll(data, 1, axis=1),
    ],
    ids=["stripes", "beam hardening", "starved rays", "wrong center"],
)
def test_artifacts_keep_nonnegativity(add_artifact):
    data = add_artifact(project_ellipses(POROUS_BODY, GEOMETRY))
    assert resolve_nonnegative(data, GEOMETRY) is True


@pytest.mark.parametrize(
    "geometry",
    [
        tomo.ParallelBeam(make_angles(18), 96),
        tomo.ParallelBeam(make_angles(50, 100), 96),
        tomo.ParallelBeam(make_angles(90), 56),
    ],
    ids=["few views", "limited angle", "truncated"],
)
def test_incomplete_data_keeps_nonnegativity(geometry):
    assert resolve_nonnegative(project_ellipses(POROUS_BODY, geometry), geometry) is True
