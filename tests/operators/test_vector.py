import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import tomo_scmd as tomo
from tests.support.ground_truth import compute_relative_error
from tests.support.trajectories import make_vectors, project_balls, rasterize_balls
from tomo_scmd.geometry import Grid
from tomo_scmd.geometry.grid import SliceAxis
from tomo_scmd.operators.cone import ConeOperator
from tomo_scmd.operators.cpu import ray_tracing
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.operators.sparse import build_system_matrix
from tomo_scmd.operators.vector import ReversedRowsOperator, VectorOperator
from tomo_scmd.runtime.threads import limit_thread_count

ANGLES = np.arange(0, 720, 55)
LARGE_BALLS = [(1, 2, -1, 1, 24), (0.5, -8, 6, -5, 10)]
OPERATOR_TYPES = {
    "helix": ConeOperator,
    "mirrored": ConeOperator,
    "downward": ReversedRowsOperator,
    "inclined": VectorOperator,
    "random": VectorOperator,
}


def make_case(name, is_cone):
    vectors = make_vectors(ANGLES, 4, 35 * (name == "inclined"), is_cone)
    vectors[:, 6:9] *= -1 if name == "mirrored" else 1
    vectors[:, 9:] *= -1.3 if name == "downward" else 1
    if name == "random":
        rotations = Rotation.random(len(ANGLES), rng=1).as_matrix()
        vectors = (vectors.reshape(-1, 4, 3) @ rotations).reshape(-1, 12)
    return vectors, "cone" if is_cone else "parallel"


@pytest.mark.parametrize("is_cone", [True, False])
@pytest.mark.parametrize("name", OPERATOR_TYPES)
def test_projections_match_analytic_chords(name, is_cone):
    vectors, beam = make_case(name, is_cone)
    geometry = tomo.VectorGeometry(vectors, rows=40, columns=56, beam=beam)
    operator = create_native_operator(geometry, Grid(56, 1.0, slice_axis=SliceAxis(54, 1.0, 1.0)))
    assert type(operator) is OPERATOR_TYPES[name]
    volume = (
        rasterize_balls(LARGE_BALLS, (54, 56, 56), 1).transpose(1, 2, 0).astype(np.float32, "C")
    )
    expected = project_balls(LARGE_BALLS, vectors, 40, 56, is_cone)
    assert compute_relative_error(operator.forward(volume).swapaxes(1, 2), expected) < 0.02


@pytest.mark.parametrize("is_cone", [True, False])
@pytest.mark.parametrize("name", OPERATOR_TYPES)
def test_both_directions_equal_the_matrix_on_an_off_center_grid(name, is_cone, monkeypatch):
    monkeypatch.setattr(ray_tracing, "_MAX_BLOCK_SIZE", 4)
    vectors, beam = make_case(name, is_cone)
    geometry = tomo.VectorGeometry(vectors, rows=7, columns=10, beam=beam)
    grid = Grid(9, 0.8, center=(1.1, -2.3), slice_axis=SliceAxis(11, 0.6, 0.7))
    operator, matrix = create_native_operator(geometry, grid), build_system_matrix(geometry, grid)
    rng = np.random.default_rng(0)
    volume, data = (rng.random(shape, np.float32) for shape in ((9, 9, 11), (len(ANGLES), 10, 7)))
    assert_allclose(operator.forward(volume).ravel(), matrix @ volume.ravel(), atol=1e-4)
    total = volume.copy()
    operator.add_adjoint(data, total)
    assert_allclose((total - volume).ravel(), matrix.T @ data.ravel(), atol=1e-4)


def test_result_does_not_depend_on_the_thread_count():
    projector = tomo.projector(
        tomo.VectorGeometry(make_vectors(ANGLES, 0, 20), rows=24, columns=24)
    )
    image = np.random.default_rng(0).random((24, 24, 24))
    with limit_thread_count(1):
        expected = projector.adjoint(projector.forward(image))
    assert_array_equal(projector.adjoint(projector.forward(image)), expected)


@pytest.mark.parametrize("name", ["mirrored", "downward", "inclined"])
def test_every_back_end_projects_vectors(name, cone_backend_settings):
    vectors, _ = make_case(name, True)
    geometry = tomo.VectorGeometry(vectors[:4], rows=8, columns=16)
    reference = tomo.projector(geometry, device="cpu")
    image = rasterize_balls([(1, 2, 1, 0, 5)], (geometry.fixed_slice_count, 16, 16))
    actual = tomo.projector(geometry, **cone_backend_settings).forward(image)
    assert compute_relative_error(actual, reference.forward(image)) < 0.06


@pytest.mark.parametrize("is_cone", [True, False])
def test_simulation_is_exact(is_cone):
    vectors, beam = make_case("random", is_cone)
    ball = {"value": 2, "center": (0.25, -0.125), "height": 0.25, "radii": (0.5,) * 3}
    geometry = tomo.VectorGeometry(vectors, rows=12, columns=16, beam=beam)
    scan = tomo.simulate(tomo.Phantom(ellipsoids=[ball]), geometry, voxel_size=1)
    assert_allclose(
        scan.data, project_balls([(2, 2, -1, 2, 4)], vectors, 12, 16, is_cone), atol=1e-4
    )
