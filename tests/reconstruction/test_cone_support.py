"""A cone beam's corners are left out only if the views show that they are empty."""

import math

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles
from tomo_scmd.geometry import Grid
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.reconstruction.resolution import create_job

DISTANCES = {"source_to_axis": 100, "source_to_detector": 200, "pixel_size": 2}


def simulate_balls(corner_value, arc_deg=360):
    geometry = tomo.ConeBeam(make_angles(72, arc_deg), 40, rows=16, **DISTANCES)
    balls = [(1, (0, 0), 0.5), (corner_value, (0.82, 0.82), 0.12)]
    ellipsoids = [{"value": v, "center": c, "radii": [r] * 3} for v, c, r in balls if v]
    return tomo.simulate(tomo.Phantom(ellipsoids=ellipsoids), geometry, noise=0.01)


@pytest.mark.parametrize(
    ("corner_value", "arc_deg", "is_restricted"),
    [(0, 360, True), (1, 360, False), (0.1, 360, False), (0, 220, False)],
)
def test_support_is_restricted_only_if_the_outermost_rays_measure_air(
    corner_value, arc_deg, is_restricted
):
    job = create_job(simulate_balls(corner_value, arc_deg), None, {})
    assert math.isfinite(job.grid.support_radius) == is_restricted


def test_ball_in_a_corner_is_reconstructed():
    scan = simulate_balls(1)
    is_ball = (scan.truth > 0.9 * scan.truth.max()) & (np.arange(40) > 32)
    assert tomo.reconstruct(scan).image[is_ball].mean() > 0.7 * scan.truth.max()


def test_restricted_operator_equals_the_full_one_on_the_support():
    geometry = tomo.ConeBeam(make_angles(9, 360), 30, rows=7, **DISTANCES)
    full, restricted = (
        create_native_operator(geometry, Grid(30, 1.0, support_radius=radius))
        for radius in (math.inf, 11.2)
    )
    is_inside = (np.hypot(*np.ogrid[-14.5:15, -14.5:15]) <= 11.2)[..., None]
    volume = np.random.default_rng(0).random((30, 30, 7), np.float32)
    data = full.forward(volume * is_inside)
    np.testing.assert_allclose(restricted.forward(volume), data, atol=1e-5)
    expected, actual = np.zeros_like(volume), np.zeros_like(volume)
    full.add_adjoint(data, expected)
    restricted.add_adjoint(data, actual)
    np.testing.assert_allclose(actual, expected * is_inside, atol=1e-4)
