"""The Fourier back end, against exact projections and the native back end."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomo_scmd as tomo
from tests.support.ground_truth import compute_relative_error, make_angles, make_fan_beam
from tomo_scmd.backends.selection import resolve_backend
from tomo_scmd.geometry import Grid
from tomo_scmd.operators.fourier import FourierOperator
from tomo_scmd.reconstruction.methods import create_workload
from tomo_scmd.runtime.threads import limit_thread_count

geometries = st.builds(
    lambda seed, columns, offset: tomo.ParallelBeam(
        np.r_[0, 45, 90, np.random.default_rng(seed).uniform(-400, 400, 9)],
        columns,
        center=columns * offset,
    ),
    st.integers(0, 1000),
    st.integers(40, 90),
    st.floats(0.2, 0.8),
)


@given(geometries, st.integers(48, 70), st.sampled_from([0.7, 1, 1.5]))
def test_projections_match_exact_line_integrals(geometry, size, voxel_size):
    grid = {"size": size, "voxel_size": voxel_size}
    scan = tomo.simulate("ellipses", geometry, **grid)
    fourier_error, native_error = (
        compute_relative_error(
            tomo.projector(geometry, backend=backend, **grid).forward(scan.truth), scan.data
        )
        for backend in ("fourier", "native")
    )
    assert fourier_error < min(0.03, 1.15 * native_error)


@given(geometries, st.integers(2, 40), st.sampled_from([1, 2, 3, 19]), st.sampled_from([0, 1]))
def test_adjoint_is_the_transpose(geometry, size, slice_count, mean):
    rng, operator = np.random.default_rng(0), FourierOperator(geometry, Grid(size, 1.0))
    volume = rng.normal(mean, 1, (size, size, slice_count)).astype(np.float32)
    projections = operator.forward(volume)
    data = projections + rng.normal(mean, 1, projections.shape).astype(np.float32)
    adjoint = np.ones_like(volume)
    operator.add_adjoint(data, adjoint)
    expected = np.vdot(projections.astype(float), data)
    assert np.vdot(volume.astype(float), adjoint - 1) == pytest.approx(expected, rel=2e-5)


def test_slices_that_share_a_transform_do_not_mix():
    operator = FourierOperator(tomo.ParallelBeam(make_angles(20), 40, center=17.3), Grid(40, 1.0))
    volume = np.random.default_rng(0).random((40, 40, 19), np.float32)
    single_slices = [operator.forward(volume[..., [z]].copy()) for z in range(19)]
    np.testing.assert_allclose(operator.forward(volume), np.dstack(single_slices), atol=2e-3)


def test_results_do_not_depend_on_the_thread_count():
    projector = tomo.projector(tomo.ParallelBeam(make_angles(90), 200), backend="fourier")
    image = np.random.default_rng(0).random((4, 200, 200), np.float32)
    with limit_thread_count(1):
        expected = projector.adjoint(projector.forward(image))
    np.testing.assert_array_equal(projector.adjoint(projector.forward(image)), expected)


@pytest.mark.parametrize(
    "settings",
    [{}, {"method": "fbp"}, {"method": "fbp", "size": 64, "voxel_size": 1.5}, {"method": "cgls"}],
)
def test_images_are_as_good_as_the_native_ones(settings):
    geometry = tomo.ParallelBeam(make_angles(160), 96, center=46.3)
    grid = {name: settings[name] for name in ("size", "voxel_size") if name in settings}
    scan = tomo.simulate("ellipses", geometry, noise=0.03, rows=3, **grid)
    fourier, native = (tomo.reconstruct(scan, backend=b, **settings) for b in ("fourier", "native"))
    assert fourier.recipe.backend == "fourier"
    assert tomo.psnr(fourier.image, scan.truth) > tomo.psnr(native.image, scan.truth) - 0.3


@pytest.mark.parametrize(
    ("geometry", "settings", "expected"),
    [
        (tomo.ParallelBeam(make_angles(900), 1024), {}, "fourier"),
        (tomo.ParallelBeam(make_angles(900), 1024), {"method": "fbp"}, "fourier"),
        (tomo.ParallelBeam(make_angles(900), 1024), {"method": "mlem"}, "native"),
        (tomo.ParallelBeam(make_angles(900), 1024), {"voxel_size": 0.5}, "native"),
        (tomo.ParallelBeam(make_angles(90), 1024), {}, "native"),
        (tomo.ParallelBeam(make_angles(900), 256), {}, "native"),
        (make_fan_beam(make_angles(900), 1024), {}, "native"),
    ],
)
def test_auto_selects_it_where_it_is_faster(geometry, settings, expected):
    recipe = tomo.Recipe(device="cpu", **settings)
    assert resolve_backend(recipe, create_workload(recipe, geometry, 0))[0].backend == expected


def test_recipe_that_names_it_still_works_for_a_fan_beam():
    scan = tomo.simulate("ellipses", make_fan_beam(make_angles(40, 360), 32))
    result = tomo.reconstruct(scan, method="fbp", backend="fourier")
    assert result.recipe.backend == "native"
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["native_fallback"]
    np.testing.assert_array_equal(result.image, tomo.reconstruct(scan, method="fbp").image)
