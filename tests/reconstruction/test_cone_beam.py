"""Cone-beam projection, reconstruction, simulation and geometry estimation."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_spheres,
    project_spheres,
    rasterize_spheres,
)
from tomo_scmd.loading.resolved_scan import open_scan
from tomo_scmd.runtime.threads import limit_thread_count

GEOMETRY = make_cone_beam(make_angles(60, 360), 40, 32, center=20.3, center_row=14.2)
SPHERES = make_spheres(20, 0.02)
SCAN = tomo.Scan(add_gaussian_noise(project_spheres(SPHERES, GEOMETRY), 0.01), GEOMETRY)
TRUTH = rasterize_spheres(SPHERES, GEOMETRY)
LONG_DISTANCES = {"source_to_axis": 120, "source_to_detector": 180}


@pytest.mark.parametrize("options", [{}, {"center": 52.3, "center_row": 38.6, "roll_deg": -3}])
def test_forward_matches_exact_sphere_projections(options, cone_backend_settings):
    geometry = make_cone_beam([0, 45, 90, 133.3, 200, 311], 96, 96, **options)
    spheres = make_spheres(48)
    data = tomo.projector(geometry, **cone_backend_settings).forward(
        rasterize_spheres(spheres, geometry)
    )
    assert compute_relative_error(data, project_spheres(spheres, geometry)) < 0.02


@given(
    st.integers(1, 21),
    st.floats(-15, 30),
    st.sampled_from([16, 40, 1e6]),
    st.sampled_from([0.3, 1, 1.6]),
    st.sampled_from([0, 0, 4]),
)
def test_forward_and_adjoint_are_matched_and_equal_the_matrix(
    device, rows, center_row, distance, voxel_size, roll
):
    center_row *= min(distance / 40, 1)
    options = {"source_to_axis": distance, "source_to_detector": 1.5 * distance, "roll_deg": roll}
    geometry = make_cone_beam(
        [0, 45, 90, 171], 13, rows, center=5.4, center_row=center_row, **options
    )
    projector = tomo.projector(geometry, size=11, voxel_size=voxel_size, device=device)
    rng = np.random.default_rng(0)
    matrix = projector.matrix()
    for offset in 0, 0.5:
        x, y = rng.random((rows, 11, 11)) - offset, rng.random((4, rows, 13)) - offset
        forward, adjoint = projector.forward(x), projector.adjoint(y)
        assert abs(np.vdot(forward, y) - np.vdot(x, adjoint)) <= 1e-5 * np.vdot(
            abs(forward), abs(y)
        )
        np.testing.assert_allclose(forward.ravel(), matrix @ x.ravel(), atol=1e-4)
        np.testing.assert_allclose(adjoint.ravel(), matrix.T @ y.ravel(), atol=1e-4)
    np.testing.assert_allclose(
        projector.as_linear_operator() @ x.ravel(), forward.ravel(), atol=1e-5
    )


def test_midplane_equals_fan_beam_and_distant_source_equals_parallel_beam():
    geometry = make_cone_beam(make_angles(60, 360), 40, 9)
    data = project_spheres([], geometry, rod=np.array([0.02, 3, -2, 12]))
    distant = make_cone_beam(make_angles(60), 40, 9, source_to_axis=1e7, source_to_detector=1.5e7)
    distant_data = project_spheres(SPHERES, distant)
    for settings in {"method": "fbp"}, {"strength": 1, "passes": 15}:
        cone_image = tomo.reconstruct(tomo.Scan(data, geometry), **settings).image
        fan_image = tomo.reconstruct(tomo.Scan(data, geometry.to_planar()), **settings).image
        assert compute_relative_error(cone_image[4], fan_image[4]) < 0.005
        parallel = tomo.reconstruct(
            tomo.Scan(distant_data, tomo.ParallelBeam(make_angles(60), 40)), **settings
        )
        assert (
            compute_relative_error(
                tomo.reconstruct(tomo.Scan(distant_data, distant), **settings).image, parallel.image
            )
            < 0.01
        )


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": name} for name in ("fbp", "sirt", "sart", "cgls", "mlem")),
        {"method": "kaczmarz", "passes": 2},
        {"method": "fista", "strength": 1, "passes": 15},
        *(
            {"regularizer": name, "passes": 4}
            for name in ("auto", "tv", "huber", "tgv", "entropy", "l2", None)
        ),
        {"loss": "robust", "passes": 4, "mask": np.ones((40, 40)), "upper": np.ones((32, 40, 40))},
    ],
    ids=lambda settings: str(next(iter(settings.values()))),
)
def test_every_method_and_regularizer_reconstructs(settings, cone_backend_settings):
    image = tomo.reconstruct(SCAN, **settings, **cone_backend_settings).image
    assert compute_relative_error(image, TRUTH) < 0.2
    assert np.median(image[TRUTH[14, 20, 20] == TRUTH]) == pytest.approx(0.02, rel=0.06)


def test_image_is_independent_of_thread_count():
    with limit_thread_count(1):
        serial = tomo.reconstruct(SCAN, passes=2).image
    np.testing.assert_array_equal(tomo.reconstruct(SCAN, passes=2).image, serial)


@pytest.mark.parametrize("method", ["fbp", "scmd", "sirt"])
def test_axially_truncated_rod_has_no_bright_end_slices(method):
    result = tomo.reconstruct(
        tomo.Scan(project_spheres([], GEOMETRY, np.array([0.02, 1, 0, 16])), GEOMETRY),
        method=method,
        passes=27 if method == "sirt" else "auto",
    )
    slice_means = result.image[:, 10:30, 12:30].mean(axis=(1, 2))
    # SIRT starts from zero. Its end slices converge slowly, while their neighbors overshoot.
    np.testing.assert_allclose(
        slice_means[2:-2] if method == "sirt" else slice_means, 0.02, rtol=0.06
    )
    assert result.image.max() < 0.025
    assert "slices 0:3,28:32" in result.notes[0]


@pytest.mark.parametrize("method", ["fbp", "scmd"])
@pytest.mark.parametrize(
    ("geometry", "size"),
    [
        (make_cone_beam(make_angles(60, 215) + 20, 40, 32), 40),
        (
            make_cone_beam(
                make_angles(90, 360), 24, 32, center=3.3, source_to_axis=80, source_to_detector=120
            ),
            40,
        ),
        (make_cone_beam(-make_angles(60, 360), 40, 32, roll_deg=4, center_row=17), 40),
    ],
    ids=["short", "offset", "rolled"],
)
def test_short_offset_and_rolled_scans_reconstruct(geometry, size, method, cone_backend_settings):
    scan = tomo.Scan(project_spheres(SPHERES, geometry), geometry)
    image = tomo.reconstruct(
        scan, method=method, size=size, passes=4, **cone_backend_settings
    ).image
    assert compute_relative_error(image, rasterize_spheres(SPHERES, geometry, size)) < 0.17
    np.testing.assert_allclose(image[15, 19:23, 18:22], 0.02, rtol=0.08)


def test_simulated_cone_beam_data_is_exact():
    geometry = make_cone_beam(make_angles(5, 360), 32, 24, center=14, center_row=9.5, roll_deg=5)
    spheres = [
        {"value": v, "center": (x, y), "height": z, "radii": (r, r, r)}
        for v, x, y, z, r in make_spheres(1)
    ]
    scan = tomo.simulate(tomo.Phantom(ellipsoids=spheres), geometry)
    np.testing.assert_allclose(scan.data, project_spheres(make_spheres(16), geometry), atol=1e-3)
    assert compute_relative_error(scan.truth, rasterize_spheres(make_spheres(16), geometry)) < 0.06
    for phantom in "ellipses", "grains", "resolution", scan.truth:
        simulated = tomo.simulate(phantom, geometry)
        middle = np.s_[:, 6:16]
        assert (
            compute_relative_error(
                tomo.projector(geometry).forward(simulated.truth)[middle], simulated.data[middle]
            )
            < 0.12
        )


@pytest.fixture
def tiff_scan(tmp_path):
    """Return a directory of TIFF frames with reversed rotation, its settings and its truth."""
    geometry = make_cone_beam(-make_angles(90, 360), 48, 56, center=26.2, center_row=25, roll_deg=2)
    spheres = [*make_spheres(24, 0.02), (0.03, 6, 4, 19, 4), (0.03, -7, 3, -17, 4)]
    data = project_spheres(spheres, geometry, np.array([0.01, -2, 3, 17]))
    for view, frame in enumerate(np.random.default_rng(0).poisson(30_000 * np.exp(-data))):
        tifffile.imwrite(tmp_path / f"view_{view:03}.tif", frame.astype(np.uint16))
    settings = {
        "source_to_axis": 96,
        "source_to_detector": 144,
        "pixel_size": 1.5,
        "center_row": 25,
    }
    rod = rasterize_spheres([(0.01, -2, 3, 0, 17)], geometry.select_rows(25, 1))
    return (
        tmp_path,
        settings | {"angles_deg": make_angles(90, 360)},
        rasterize_spheres(spheres, geometry) + rod,
    )


def test_center_roll_and_rotation_direction_are_estimated_from_frames(tiff_scan):
    directory, settings, truth = tiff_scan
    result = tomo.reconstruct(directory, **settings)
    assert (result.recipe.beam, result.recipe.reverse) == ("cone", True)
    assert result.recipe.center == pytest.approx(26.2, abs=0.25)
    assert result.recipe.tilt_deg == pytest.approx(2, abs=0.3)
    assert compute_relative_error(result.image, truth) < 0.1
    binned = tomo.reconstruct(directory, **settings, binning=2).image
    assert (
        compute_relative_error(binned, truth.reshape(28, 2, 24, 2, 24, 2).mean(axis=(1, 3, 5)))
        < 0.13
    )


@pytest.mark.parametrize(("method", "tolerance"), [("fbp", 1e-4), ("scmd", 0.02)])
def test_slabs_and_row_selections_read_all_required_rows(tiff_scan, method, tolerance):
    directory, settings, _ = tiff_scan
    slabs = tomo.reconstruct(
        directory, output=directory / "out" / "a.tif", slab=12, method=method, **settings
    )
    full = tomo.reconstruct(directory, recipe=slabs.recipe)
    interior = np.s_[:, 8:40, 8:40]
    assert max(map(compute_relative_error, slabs.image[interior], full.image[interior])) < tolerance
    assert slabs.geometry == full.geometry
    assert [note for note in slabs.notes if "cone" in note] == [
        note for note in full.notes if "cone" in note
    ]
    selected = tomo.reconstruct(directory, recipe=slabs.recipe, rows="42:46")
    assert (
        compute_relative_error(selected.image[interior], full.image[42:46][interior])
        < 2 * tolerance
    )
    without_halo = tomo.load(directory, recipe=slabs.recipe, rows="42:46")
    assert (without_halo.rows, without_halo.geometry.center_row) == (4, 25 - 42)
    assert "slices 0:4 extend beyond" in tomo.reconstruct(without_halo, method="fbp").notes[-1]


def test_slabs_and_preview_handle_an_empty_midplane(tmp_path):
    geometry = make_cone_beam(make_angles(40, 360), 24, 72, **LONG_DISTANCES)
    spheres = [(0.02, 1, -1, z, 9) for z in (-22, 22)]
    scan = tomo.Scan(add_gaussian_noise(project_spheres(spheres, geometry), 0.03), geometry)
    truth = rasterize_spheres(spheres, geometry)
    for method in "sirt", "scmd":
        full = tomo.reconstruct(scan, method=method)
        slabs = tomo.reconstruct(scan, method=method, output=tmp_path / f"{method}.npy", slab=18)
        assert compute_relative_error(slabs.image[:], truth) < 1.05 * compute_relative_error(
            full.image, truth
        )
    np.save(tmp_path / "scan.npy", scan.data)
    recipe = tomo.Recipe.from_values(
        angles_deg=make_angles(40, 360), pixel_size=1.5, **LONG_DISTANCES
    )
    with open_scan(tmp_path / "scan.npy", recipe) as resolved_scan:
        assert truth[resolved_scan.select_representative_slice()].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_cone_beam(make_angles(9), 16, 8, source_to_axis=-5), "must be positive"),
        (lambda: make_cone_beam(make_angles(9), 16, 8, source_to_detector=5), "from the source"),
        (lambda: make_cone_beam(make_angles(9), 16, 0), "rows must"),
        (
            lambda: tomo.reconstruct(
                tomo.Scan(
                    np.ones((24, 31, 9)),
                    make_cone_beam(
                        make_angles(24, 360), 9, 31, **LONG_DISTANCES, center_row=-200, roll_deg=3
                    ),
                )
            ),
            "leave the detector",
        ),
        (lambda: make_cone_beam(make_angles(9), 16, 8, center_row=900), "63°"),
        (
            lambda: tomo.projector(
                make_cone_beam(make_angles(9), 16, 8, source_to_axis=9, source_to_detector=13.5)
            ),
            "passes through",
        ),
        (lambda: tomo.Scan(SCAN.data[:, :5], GEOMETRY), r"needs \(60, 32, 40\)"),
        (lambda: tomo.projector(GEOMETRY).forward(TRUTH[0]), "a slice for each row"),
        (lambda: tomo.prepare(SCAN, rows="1,5"), "adjacent"),
        (lambda: tomo.simulate("foam", GEOMETRY, rows=3), "geometry has 32 rows"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(tomo.TomoError, match=message):
        call()


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("arc_deg", [210, 360])
def test_rotation_direction_is_estimated_with_an_empty_midplane(direction, arc_deg):
    geometry = make_cone_beam(direction * make_angles(72, arc_deg), 48, 56, center=25)
    data = project_spheres(
        [(v, x, y, z + 15, r) for v, x, y, z, r in make_spheres(17, 0.03)], geometry
    )
    scan = tomo.Scan(add_gaussian_noise(data, 0.02), geometry.with_angles(make_angles(72, arc_deg)))
    assert tomo.prepare(scan).settings["reverse"] is (direction < 0)


def test_wrong_rotation_direction_of_arrays_is_reported():
    scan = tomo.Scan(
        project_spheres([], GEOMETRY, np.array([0.02, 8, 3, 5])),
        GEOMETRY.with_angles(-make_angles(60, 360)),
    )
    assert "negated" in tomo.reconstruct(scan, method="fbp").notes[0]


@pytest.mark.parametrize("roll", [-1.5, 2])
def test_roll_is_estimated_for_an_oblate_object(roll):
    geometry = make_cone_beam(make_angles(60, 360), 64, 40, center=33, roll_deg=roll)
    ellipsoid = {"value": 0.02, "center": (0.03, 0), "radii": (0.72, 0.68, 0.36)}
    data = tomo.simulate(tomo.Phantom(ellipsoids=[ellipsoid]), geometry, noise=0.003).data
    prepared = tomo.prepare(tomo.Scan(data, make_cone_beam(make_angles(60, 360), 64, 40)))
    assert prepared.settings["tilt_deg"] == pytest.approx(roll, abs=0.3)


def test_center_is_estimated_for_a_truncated_object_on_an_incomplete_short_scan():
    geometry = make_cone_beam(np.linspace(0, 196, 99), 64, 8, center=34)
    data = project_spheres(make_spheres(30, 0.02), geometry, np.array([0.01, 1, -1, 45]))
    prepared = tomo.prepare(tomo.Scan(data, geometry.with_center(31.5)), reverse=False)
    assert prepared.geometry.center == pytest.approx(34, abs=0.25)
