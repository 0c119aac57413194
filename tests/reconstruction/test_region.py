"""A box of `volume_shape` and `volume_center`, against the whole volume and analytic spheres."""

import functools
import json
import re

import h5py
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
    make_ellipse_scan,
    make_fan_beam,
    make_spheres,
    project_rod_phantom,
    project_spheres,
    write_exchange_file,
)
from tomo_scmd.geometry import VoxelBox, region
from tomo_scmd.reconstruction.resolution import create_job

SPHERES, ROD = make_spheres(32), np.array([0.5, 1, -2, 26])
CONE = make_cone_beam(make_angles(60, 360), 64, 30, center_row=12.5)
# The same voxels as indices of the default volume, and as settings. The pitch at the axis is 1.
CROP, BOX = np.s_[4:10, 17:33, 18:30], {"volume_shape": (6, 16, 12)}
CENTERS = {"cone": (-8, 7, -6), "parallel": (-8, 7, -1), "fan": (-8, 7, -1)}


@functools.cache
def make_scan(beam):
    if beam == "cone":
        return tomo.Scan(add_gaussian_noise(project_spheres(SPHERES, CONE, ROD), 0.01), CONE)
    if beam == "fan":
        scan, _ = make_ellipse_scan(geometry=make_fan_beam(make_angles(60, 360), 64))
        return tomo.Scan(np.repeat(scan.data[:, None], 16, axis=1), scan.geometry)
    geometry = tomo.ParallelBeam(make_angles(60), 64, center=32.4)
    return tomo.Scan(add_gaussian_noise(project_rod_phantom(geometry, 16), 0.01), geometry)


@functools.cache
def reconstruct_whole(beam, method="scmd"):
    return tomo.reconstruct(make_scan(beam), method=method)


def rasterize_box(box):
    """Return the spheres and the rod at the voxel centers of `box`."""
    x, y, z = (
        origin + step * indices
        for origin, step, indices in zip(
            box.origin, box.steps, np.indices(box.shape)[::-1], strict=True
        )
    )
    rod = ROD[0] * (np.hypot(x - ROD[1], y - ROD[2]) < ROD[3])
    return rod + sum(
        value * ((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < radius**2)
        for value, a, b, c, radius in SPHERES
    )


@pytest.mark.parametrize(("method", "tolerance"), [("scmd", 0.015), ("fbp", 0.001)])
@pytest.mark.parametrize("beam", CENTERS)
def test_region_matches_the_whole_volume(beam, method, tolerance):
    scan, whole = make_scan(beam), reconstruct_whole(beam, method)
    result = tomo.reconstruct(scan, method=method, volume_center=CENTERS[beam], **BOX)
    assert compute_relative_error(result.image, whole.image[CROP]) < tolerance
    assert result.recipe.strength == whole.recipe.strength
    assert result.geometry == scan.geometry
    corner = [part.start for part in CROP[::-1]]
    assert result.volume_origin == pytest.approx(
        whole.volume_origin + np.multiply(whole.box.steps, corner)
    )
    assert np.array_equal(tomo.reconstruct(scan, recipe=result.recipe).image, result.image)


def test_region_solves_for_a_small_part_of_the_voxels():
    settings = {"strength": 1, "volume_center": CENTERS["cone"], **BOX}
    part, whole = (create_job(make_scan("cone"), None, s) for s in (settings, {}))
    assert np.prod(part.problem.volume_shape) < 0.12 * np.prod(whole.problem.volume_shape)


@pytest.mark.parametrize("method", ["sirt", "sart", "cgls", "mlem", "fista"])
def test_classical_methods_keep_the_level_of_a_region(method):
    scan = make_scan("parallel").select_rows(slice(7, 8))
    result = tomo.reconstruct(scan, method=method, volume_shape=(8, 8), volume_center=(3, -6))
    assert result.image.mean() == pytest.approx(
        reconstruct_whole("parallel").image[7, 34:42, 31:39].mean(), rel=0.04
    )


def test_finer_cubic_voxels_match_the_spheres(device):
    settings = {"volume_shape": (15, 24, 21), "volume_center": (-6.3, 5, -3.1), "voxel_size": 0.5}
    result = tomo.reconstruct(make_scan("cone"), device=device, strength=1, passes=4, **settings)
    assert result.box == VoxelBox((15, 24, 21), 0.5, 0.5, (-6.3, 5, -3.1))
    assert compute_relative_error(result.image, rasterize_box(result.box)) < 0.05


def test_volume_shape_of_the_whole_volume_equals_size():
    result = tomo.reconstruct(make_scan("cone"), volume_shape=(30, 64, 64))
    assert compute_relative_error(result.image, reconstruct_whole("cone").image) < 1e-4


def test_low_counts_give_the_level_of_the_whole_volume():
    clean, _ = make_ellipse_scan(96, 90, noise=0)
    counts = np.random.default_rng(0).poisson(8 * np.exp(-2 * clean.data / clean.data.max()))
    scan = tomo.Scan.from_counts(counts, clean.geometry, flats=8)
    whole, part = (tomo.reconstruct(scan, **box) for box in ({}, {"volume_shape": (24, 24)}))
    assert part.recipe.loss == "poisson"
    assert part.image.mean() == pytest.approx(whole.image[36:60, 36:60].mean(), rel=0.04)


def test_mask_has_the_shape_of_the_region():
    mask = np.random.default_rng(0).random((5, 12, 9)) < 0.9
    settings = {"volume_shape": mask.shape, "volume_center": (3, 2, 1), "voxel_size": 0.7}
    image = tomo.reconstruct(make_scan("cone"), mask=mask, passes=2, **settings).image
    assert np.array_equal(image > 0, mask)


@pytest.mark.parametrize("beam", ["cone", "parallel"])
def test_slabs_match_the_region_in_memory(beam, tmp_path):
    scan, settings = make_scan(beam), {"strength": 1, "passes": 5, "voxel_size": 0.8}
    settings |= {"volume_shape": (9, 14, 10), "volume_center": (-6, 5, -2)}
    expected = tomo.reconstruct(scan, **settings)
    tomo.reconstruct(scan, output=tmp_path / "a.h5", slab=5, **settings)
    result = tomo.load_result(tmp_path / "a.h5")
    assert compute_relative_error(result.image, expected.image) < 0.01
    assert (result.box, result.geometry) == (expected.box, scan.geometry)
    assert result.recipe.volume_shape == (9, 14, 10)


def test_command_line_writes_a_region_and_its_recipe_repeats_it(run_cli):
    _, truth = write_exchange_file("wide.h5", rows=5)
    options = "--volume-shape 2,10,14 --volume-center=-5,3,1.5"
    assert run_cli(f"reconstruct wide.h5 -o a.tif {options}")[0] == 0
    assert run_cli("reconstruct wide.h5 -o b.tif --recipe a.tif")[0] == 0
    first, second = (tomo.load_result(name) for name in ("a.tif", "b.tif"))
    assert compute_relative_error(first.image, truth[3:, 24:34, 20:34]) < 0.05
    assert np.array_equal(first.image, second.image)
    status, output = run_cli(f"reconstruct wide.h5 -o a.png --preview {options}")
    assert status == 0
    assert "1 × 10 × 14" in output
    assert re.search(r"Row +4", output)


def test_saved_files_locate_the_region(tmp_path):
    settings = {"volume_shape": (3, 5, 7), "volume_center": (4, -6, 2), "voxel_size": 0.5}
    result = tomo.reconstruct(make_scan("cone"), method="fbp", **settings)
    for name in "a.h5", "a.tif", "a.zarr":
        result.save(tmp_path / name)
        assert tomo.load_result(tmp_path / name).volume_origin == (2.5, -5, 1.5)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["image"].attrs["origin_xyz"].tolist() == [2.5, -5, 1.5]
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert [file.imagej_metadata[f"{axis}origin"] for axis in "xyz"] == [-5, -10, -3]
    multiscale = json.loads((tmp_path / "a.zarr/.zattrs").read_text())["multiscales"][0]
    assert multiscale["coordinateTransformations"][1]["translation"] == [1.5, 5, 2.5]


@pytest.mark.parametrize(
    ("beam", "settings", "message"),
    [
        ("parallel", {"volume_shape": (17, 8, 8)}, "one for each of its rows, 0:16"),
        ("parallel", {"volume_shape": (8, 8), "volume_center": (900, 0)}, "outside the field"),
        ("cone", {"volume_shape": (8, 8, 8), "volume_center": (0, 0, 90)}, "outside the field"),
        ("cone", {"volume_shape": (8, 8, 300)}, "passes through"),
        ("cone", {"volume_shape": (8, 0, 8)}, "volume_shape"),
        ("cone", {"volume_shape": 8}, "volume_shape"),
        ("cone", {"volume_center": (0, np.nan, 0)}, "volume_center"),
    ],
)
def test_invalid_box_is_refused(beam, settings, message):
    with pytest.raises(tomo.InputError, match=message):
        tomo.reconstruct(make_scan(beam), **settings)


@given(
    st.tuples(*[st.integers(1, 30)] * 3),
    st.tuples(*[st.floats(-20, 20)] * 3),
    st.floats(0.1, 2),
    st.floats(0, 9),
)
def test_enclosing_grid_has_the_voxels_of_the_box(shape, center, voxel_size, margin):
    box = VoxelBox(shape, voxel_size, voxel_size, center)
    padded = region.resize_box(box, region.compute_bounds(box) + margin * np.array([[-1], [0.5]]))
    grid = region.enclose_box(padded, CONE)
    outer, (y, x) = grid.get_box(CONE, CONE.rows), region.locate_in_plane(box, grid)
    slices = region.locate_slices(box, outer)
    corner = x.start, y.start, slices.start
    assert outer.origin + np.multiply(outer.steps, corner) == pytest.approx(box.origin, abs=1e-6)
    assert min(corner) >= 0
    assert np.less_equal((slices.stop, y.stop, x.stop), outer.shape).all()
