"""Tests of the projectors against analytic line integrals, ASTRA and the system matrix."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.ndimage import shift

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_ellipses,
    make_fan_beam,
    project_ellipses,
    rasterize_ellipses,
)


@pytest.mark.parametrize("beam", [tomo.ParallelBeam, make_fan_beam])
@pytest.mark.parametrize(
    ("columns", "center", "size", "voxel_size"),
    [(96, None, 96, 1), (97, 52.3, 96, 1), (96, 44, 81, 1), (96, 50.5, 140, 0.6), (160, 77, 75, 2)],
)
def test_forward_matches_exact_line_integrals(
    backend_settings, beam, columns, center, size, voxel_size
):
    geometry = beam(make_angles(40, 360) + 1, columns, center=center)
    phantom = make_ellipses(size * voxel_size / 2)
    projector = tomo.projector(geometry, size=size, voxel_size=voxel_size, **backend_settings)
    data = projector.forward(rasterize_ellipses(phantom, size, voxel_size))
    assert data.dtype == np.float32
    assert compute_relative_error(data, project_ellipses(phantom, geometry)) < 0.015


def build_astra_matrix(geometry, size, voxel_size):
    astra = pytest.importorskip("astra")
    angles, half_width = np.deg2rad(geometry.angles_deg), size * voxel_size / 2
    if isinstance(geometry, tomo.FanBeam):
        distances = geometry.source_to_axis, geometry.source_to_detector - geometry.source_to_axis
        projector_type, beam_arguments = (
            "line_fanflat",
            ("fanflat", geometry.pixel_size, geometry.columns, angles, *distances),
        )
    else:
        projector_type, beam_arguments = (
            "linear",
            ("parallel", geometry.pixel_size, geometry.columns, angles),
        )
    projection_geometry = astra.geom_postalignment(
        astra.create_proj_geom(*beam_arguments), (geometry.columns - 1) / 2 - geometry.center
    )
    volume = astra.create_vol_geom(size, size, -half_width, half_width, -half_width, half_width)
    return astra.matrix.get(
        astra.projector.matrix(astra.create_projector(projector_type, projection_geometry, volume))
    )


@pytest.mark.parametrize(
    ("columns", "center", "size", "voxel_size"),
    [(32, None, 32, 1), (33, None, 32, 1), (32, 18.7, 33, 1), (41, 17, 20, 1.7)],
)
def test_parallel_beam_weights_match_astra(columns, center, size, voxel_size):
    geometry = tomo.ParallelBeam(make_angles(23, 360), columns, center=center)
    astra_weights = build_astra_matrix(geometry, size, voxel_size)
    projector = tomo.projector(geometry, size=size, voxel_size=voxel_size)
    rng = np.random.default_rng(0)
    image, data = rng.standard_normal((size, size)), rng.standard_normal((23, columns))
    assert (
        compute_relative_error(projector.forward(image).ravel(), astra_weights @ image.ravel())
        < 1e-4
    )
    assert (
        compute_relative_error(projector.adjoint(data).ravel(), astra_weights.T @ data.ravel())
        < 1e-4
    )


@pytest.mark.parametrize(("columns", "center", "size"), [(64, None, 64), (65, 36.4, 63)])
def test_fan_beam_projection_matches_astra(columns, center, size):
    geometry, image = (
        make_fan_beam(make_angles(23, 360), columns, center=center),
        rasterize_ellipses(make_ellipses(size / 2), size),
    )
    expected = build_astra_matrix(geometry, size, 1) @ image.ravel()
    assert (
        compute_relative_error(tomo.projector(geometry, size=size).forward(image).ravel(), expected)
        < 0.01
    )


@st.composite
def draw_projector(draw):
    columns, size = draw(st.integers(2, 150)), draw(st.integers(2, 150))
    voxel_size = draw(st.sampled_from([1.0, 1.0, 0.3, 0.8, 1.3, 3.5]))
    angle_strategy = st.sampled_from([0, 45, 90, 135, 180, -90]) | st.floats(-720, 720)
    angles = [*draw(st.lists(angle_strategy, max_size=30)), 7, 77]
    center = (columns - 1) / 2 + draw(st.floats(-0.6, 0.6)) * columns
    center = draw(st.sampled_from([center, round(2 * center) / 2]))
    geometry = tomo.ParallelBeam(angles, columns, center=center)
    if draw(st.booleans()):
        distance = (draw(st.floats(0.72, 5)) * size + 3) * voxel_size
        geometry = make_fan_beam(
            angles,
            columns,
            center=center,
            source_to_axis=distance,
            source_to_detector=1.5 * distance,
        )
    return tomo.projector(geometry, size=size, voxel_size=voxel_size)


@settings(max_examples=120)
# Rays that pass exactly through voxel centers.
@example(projector=tomo.projector(make_fan_beam([45, 225], 31), size=27, voxel_size=1.3), slices=1)
@example(
    projector=tomo.projector(make_fan_beam(make_angles(70, 360), 41, center=18.5), size=37),
    slices=2,
)
@example(projector=tomo.projector(make_fan_beam(make_angles(5, 360), 9), size=7), slices=261)
@example(projector=tomo.projector(tomo.ParallelBeam(make_angles(70), 150)), slices=1)
@example(projector=tomo.projector(tomo.ParallelBeam(make_angles(360, 360), 31)), slices=1)
@example(
    projector=tomo.projector(tomo.ParallelBeam(make_angles(360, 360), 15), voxel_size=0.7), slices=3
)
@given(
    projector=draw_projector(), slices=st.sampled_from([1, 1, 2, 3, 4, 7, 8, 13, 17, 32, 37, 50])
)
def test_native_kernels_match_system_matrix_for_random_geometries(device, projector, slices):
    grid_settings = {"size": projector.size, "voxel_size": projector.voxel_size}
    projector = tomo.projector(projector.geometry, device=device, **grid_settings)
    rng, geometry = np.random.default_rng(0), projector.geometry
    image = rng.standard_normal((slices, projector.size, projector.size))
    data = rng.standard_normal((geometry.views, slices, geometry.columns))
    matrix = projector.matrix()
    for actual, expected in (
        (projector.forward(image).swapaxes(0, 1), matrix @ image.reshape(slices, -1).T),
        (projector.adjoint(data), matrix.T @ data.swapaxes(1, 2).reshape(-1, slices)),
    ):
        tolerance = 1e-4 * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(actual.reshape(slices, -1), expected.T, atol=tolerance, rtol=0)


def compute_adjoint_error(projector, adjoint):
    """Return the relative error of the dot product test ⟨A x, y⟩ = ⟨x, Aᵀ y⟩.

    Positive vectors detect a scale error, and zero-mean vectors detect a shift.
    """
    rng, max_error = np.random.default_rng(1), 0
    for offset in 0, 0.5:
        image = rng.random((projector.size, projector.size)) - offset
        data = rng.random((projector.geometry.views, projector.geometry.columns)) - offset
        forward_product = np.sum(projector.forward(image) * data)
        max_error = max(
            max_error, abs(forward_product - np.sum(image * adjoint(data))) / abs(forward_product)
        )
    return max_error


@pytest.mark.parametrize("beam", [tomo.ParallelBeam, make_fan_beam])
@pytest.mark.parametrize(("columns", "size"), [(24, 24), (15, 24), (600, 601)])
def test_adjoint_passes_dot_product_test(backend_settings, beam, columns, size):
    projector = tomo.projector(
        beam(make_angles(12, 360) + 2, columns), size=size, **backend_settings
    )
    if backend_settings == {"backend": "astra", "device": "cuda"}:
        pytest.skip("ASTRA's GPU back projection is not the exact adjoint")
    # The GPU computes ray coordinates in float32, so the rounding error grows with `size`.
    tolerance = max(2e-5, 4e-7 * size * (backend_settings["device"] == "cuda"))
    assert compute_adjoint_error(projector, projector.adjoint) < tolerance


def test_dot_product_test_detects_scaled_shifted_and_masked_adjoints():
    projector = tomo.projector(tomo.ParallelBeam(make_angles(36), 18), size=24)
    field_of_view = np.hypot(*(np.indices((24, 24)) - 11.5)) < 9
    for incorrect_adjoint in (
        lambda data: 1.1 * projector.adjoint(data),
        lambda data: shift(projector.adjoint(data), (0, 0.5), order=1, mode="nearest"),
        lambda data: projector.adjoint(data) * field_of_view,
    ):
        assert compute_adjoint_error(projector, incorrect_adjoint) > 0.05


@pytest.mark.parametrize("size", [32, 33])
def test_grid_aligned_rays_are_continuous_in_angle_and_conserve_mass(backend_settings, size):
    angles, image = (
        np.array([0, 45, 90, 135, 180, 270.0]),
        rasterize_ellipses(make_ellipses(size / 2), size),
    )
    aligned, perturbed = (
        tomo.projector(
            tomo.ParallelBeam(angles + angle_offset, 33), size=size, **backend_settings
        ).forward(image)
        for angle_offset in (0, 1e-3)
    )
    np.testing.assert_allclose(aligned, perturbed, atol=0.01)
    np.testing.assert_allclose(aligned.sum(axis=1), image.sum(), rtol=0.01)


def test_forward_is_independent_of_memory_layout_and_dtype():
    projector = tomo.projector(tomo.ParallelBeam(make_angles(9), 20))
    image = np.random.default_rng(0).integers(0, 99, (3, 20, 20)).astype(np.float32)
    flipped = np.ascontiguousarray(image[::-1, :, ::-1])[::-1, :, ::-1]
    for variant in flipped, np.asfortranarray(image), image.astype(">f8"), image.astype(np.uint8):
        np.testing.assert_array_equal(projector.forward(variant), projector.forward(image))


def test_linear_operator_matches_system_matrix():
    projector = tomo.projector(make_fan_beam(make_angles(9), 12), voxel_size=0.5)
    operator, matrix = projector.as_linear_operator(), projector.matrix()
    np.testing.assert_allclose(operator @ np.eye(144), matrix.toarray(), atol=1e-5)
    np.testing.assert_allclose(operator.T @ np.ones(108), matrix.sum(axis=0), rtol=1e-5)


def test_shape_errors_report_expected_shape():
    projector = tomo.projector(tomo.ParallelBeam(make_angles(9), 12))
    with pytest.raises(tomo.TomoError, match=r"\(12, 12\)"):
        projector.forward(np.ones((12, 13)))
    with pytest.raises(tomo.TomoError, match=r"\(9, 12\)"):
        projector.adjoint(np.ones((12, 9)))
