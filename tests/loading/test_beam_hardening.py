"""The settings `beam_hardening` and `metal`, against exact polychromatic scans."""

import h5py
import numpy as np
import pytest
from scipy import ndimage

import tomo_scmd as tomo
from tests.support import polychromatic
from tests.support.ground_truth import (
    make_angles,
    make_cone_beam,
    make_fan_beam,
    project_spheres,
    rasterize_ellipses,
)
from tests.support.polychromatic import (
    CYLINDER,
    ONE_MATERIAL,
    THREE_MATERIALS,
    compute_body_error,
    make_pin_object,
    project_object,
    simulate_counts,
)

SIZE = 96
PARALLEL = tomo.ParallelBeam(make_angles(120), SIZE)
FAN = make_fan_beam(make_angles(180, 360), SIZE)
OFF = {"beam_hardening": None, "metal": False}


def make_scan(materials, geometry, is_polychromatic=True, **options):
    line_integrals = project_object(materials, geometry, is_polychromatic)
    return simulate_counts(line_integrals, geometry, **options)


def make_graded_object(aspect_ratio):
    radii = 0.8 * np.sqrt(np.linspace(0.03, 0.97, 20))
    layers = [(-0.02, 0, 0, radius, aspect_ratio * radius) for radius in radii]
    return {"plastic": [(1.5, 0, 0, 0.8, aspect_ratio * 0.8), *layers]}


def get_codes(scan):
    return {diagnostic.code for diagnostic in scan.diagnostics}


def is_uncorrected(scan):
    return scan.settings["beam_hardening"] is None and scan.settings["metal"] is False


@pytest.mark.parametrize(
    ("materials", "geometry"), [(ONE_MATERIAL, PARALLEL), (THREE_MATERIALS, FAN), (CYLINDER, FAN)]
)
def test_cupping_and_streaks_fall_to_a_fifth(materials, geometry):
    scan = make_scan(materials, geometry)
    corrected = tomo.prepare(scan)
    error, uncorrected_error = (
        compute_body_error(tomo.reconstruct(each).image, materials)
        for each in (corrected, tomo.prepare(scan, **OFF))
    )
    assert error < uncorrected_error / 5
    assert "beam_hardening" in get_codes(corrected)


def test_curve_linearizes_line_integrals_of_unknown_source():
    scan = tomo.prepare(tomo.Scan(project_object(ONE_MATERIAL, PARALLEL), PARALLEL))
    path_lengths = project_object(ONE_MATERIAL, PARALLEL, is_polychromatic=False)
    ratios = scan.data[path_lengths > 0.5] / path_lengths[path_lengths > 0.5]
    assert ratios.std() < 0.01 * ratios.mean()


@pytest.mark.parametrize(
    ("geometry", "settings", "is_corrected"),
    [(FAN, {}, True), (FAN, {"energy_kev": 30}, False), (PARALLEL, {}, False)],
)
def test_source_decides_whether_a_cylinder_is_cupped(geometry, settings, is_corrected):
    scan = tomo.prepare(make_scan(CYLINDER, geometry), **settings)
    assert is_uncorrected(scan) != is_corrected
    assert "ambiguous_cupping" in get_codes(scan)


@pytest.mark.parametrize(
    ("materials", "geometry", "photons"),
    [
        (THREE_MATERIALS, FAN, 1e5),
        (make_pin_object(3), FAN, 1e5),
        (make_graded_object(1), PARALLEL, 1e5),
        (make_graded_object(0.75), FAN, 1e5),
        ({"plastic": [(1.2, 0, 0, 0.8, 0.8), (-0.1, 0, 0, 0.55, 0.55)]}, FAN, 1e9),
        ({"iron": [(40, 0, 0, 0.03, 0.03)]}, FAN, 1e4),
        ({"plastic": [(1.2, 0, 0, 1.5, 0.9)]}, FAN, 1e5),
        (THREE_MATERIALS, PARALLEL, 30),
    ],
    ids=["three", "pins", "graded", "graded ellipse", "core", "wire", "truncated", "starved"],
)
def test_monochromatic_scan_is_unchanged(materials, geometry, photons):
    assert is_uncorrected(tomo.prepare(make_scan(materials, geometry, False, photons=photons)))


@pytest.mark.parametrize(("pin_count", "geometry"), [(2, PARALLEL), (4, FAN)])
def test_metal_streaks_are_removed_and_the_metal_stays(pin_count, geometry):
    materials = make_pin_object(pin_count)
    result = tomo.reconstruct(tomo.prepare(make_scan(materials, geometry)))
    assert compute_body_error(result.image, materials) < 0.02
    assert 0.05 < polychromatic.measure_inclusion_contrast(result.image) < 0.14
    assert result.image[43, 31] > 10 * result.image[60, 30]
    assert "metal" in get_codes(result)
    assert result.recipe.loss == "squared"


def test_thin_pins_keep_their_shape_and_converge_quickly():
    pins = [("iron", 50, x, 0.1, 3 / SIZE) for x in (-0.35, 0.35)]
    materials = polychromatic.embed_disks(polychromatic.BODY, pins)
    result = tomo.reconstruct(tomo.prepare(make_scan(materials, PARALLEL)))
    truth = rasterize_ellipses(polychromatic.scale_ellipses(materials["iron"], SIZE), SIZE)
    is_near = ndimage.binary_dilation(truth > 0, iterations=2)
    assert "metal" in get_codes(result)
    assert np.corrcoef(result.image[is_near], truth[is_near])[0, 1] > 0.99
    assert len(result.history) < 30


@pytest.mark.parametrize(
    ("materials", "photons", "setting"),
    [
        ({"aluminum": [(1.2, 0.03, -0.02, 1.1, 0.75)]}, 1e5, "beam_hardening"),
        (make_pin_object(3) | {"bone": [(0.3, 0, 0, 1.6, 1.5)]}, 1e5, "metal"),
        (ONE_MATERIAL, 150, "beam_hardening"),
        (make_pin_object(3), 1000, "metal"),
    ],
    ids=["truncated", "interior with pins", "noisy", "noisy with pins"],
)
def test_truncated_and_noisy_scans_are_corrected(materials, photons, setting):
    scan = make_scan(materials, PARALLEL, photons=photons)
    assert tomo.prepare(scan, center=PARALLEL.center).settings[setting]


def test_metal_model_without_the_optional_values_has_no_prior():
    scan = make_scan(make_pin_object(2), PARALLEL)
    values = tomo.prepare(scan).settings["metal"]
    assert values[10] > 0
    assert tomo.prepare(scan, metal=values[:10]).settings["metal"] == (*values[:10], 0, 0)


@pytest.mark.parametrize("is_polychromatic", [True, False])
def test_detector_gap_neither_hides_nor_imitates_metal_streaks(is_polychromatic):
    materials = make_pin_object(2)
    scan = make_scan(materials, PARALLEL, is_polychromatic)
    data = scan.data.copy()
    data[..., 33:36] = 0
    weights = np.ones_like(data) if scan.weights is None else scan.weights.copy()
    weights[..., 33:36] = 0
    prepared = tomo.prepare(scan.replace(data=data, weights=weights), center=PARALLEL.center)
    assert ("metal" in get_codes(prepared)) == is_polychromatic
    assert is_uncorrected(prepared) != is_polychromatic
    assert compute_body_error(tomo.reconstruct(prepared).image, materials) < 0.03


def test_metal_in_few_rows_is_found_and_corrected_in_any_block_of_rows(tmp_path):
    rows = [project_object({"plastic": [polychromatic.BODY]}, PARALLEL)] * 30
    rows[1] = project_object(make_pin_object(2), PARALLEL)
    counts = np.random.default_rng(0).poisson(1e5 * np.exp(-np.stack(rows, axis=1)))
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = counts, PARALLEL.angles_deg
        file["exchange/data_white"] = np.full((1, 30, SIZE), 1e5)
    scan = tomo.load(tmp_path / "scan.h5")
    assert scan.weights[:, 1].min() < 0.05
    assert scan.weights[:, 2:].mean() > 0.99
    block = tomo.load(tmp_path / "scan.h5", **scan.settings | {"rows": "1:3"})
    np.testing.assert_allclose(block.data, scan.data[:, 1:3], atol=1e-3)


def test_cone_beam_metal_is_corrected_once_and_without_seams(tmp_path):
    geometry = make_cone_beam(make_angles(120, 360), 64, 16)
    pins = sum(project_spheres([], geometry, np.array([0.8, x, 3, 2])) for x in (-11, 11))
    body = project_spheres([], geometry, np.array([0.04, 1, 0, 26])) - pins * 0.04 / 0.8
    line_integrals = polychromatic.project_polychromatic({"plastic": body, "iron": pins})
    scan = tomo.prepare(simulate_counts(line_integrals, geometry))
    data = scan.data.copy()
    result = tomo.reconstruct(scan, passes=8)
    materials = polychromatic.embed_disks(
        (1, 1 / 32, 0, 26 / 32, 26 / 32), [("iron", 1, x / 32, 3 / 32, 1 / 16) for x in (-11, 11)]
    )
    assert compute_body_error(result.image[8], materials) < 0.02
    np.testing.assert_array_equal(scan.data, data)
    whole = tomo.reconstruct(scan, method="fbp").image
    slabs = np.asarray(
        tomo.reconstruct(scan, method="fbp", output=tmp_path / "a.npy", slab=4).image
    )
    assert np.abs(slabs - whole).mean() < 0.005 * np.abs(whole).mean()


@pytest.mark.parametrize("materials", [ONE_MATERIAL, make_pin_object(2)])
@pytest.mark.parametrize("scale", [1e-6, 1e-11])
def test_corrections_do_not_depend_on_the_scale_of_the_data(materials, scale):
    data = make_scan(materials, PARALLEL).data
    expected, scaled = (tomo.prepare(tomo.Scan(data * k, PARALLEL)) for k in (1, scale))
    assert not is_uncorrected(scaled)
    np.testing.assert_allclose(scaled.data / scale, expected.data, atol=0.01)


def test_explicit_values_keep_their_meaning():
    scan = make_scan(make_pin_object(2), PARALLEL)
    plain = tomo.prepare(scan, beam_hardening=False, metal="false")
    assert is_uncorrected(plain)
    p = plain.data
    np.testing.assert_allclose(
        tomo.prepare(scan, **OFF | {"beam_hardening": 0.1}).data, p + 0.1 * p**2, atol=1e-5
    )
    limited = tomo.prepare(scan, beam_hardening=0.1, beam_hardening_limit=1, metal=False)
    np.testing.assert_allclose(limited.data[p > 1], 1.1 + 1.2 * (p[p > 1] - 1), atol=1e-5)
    corrected = tomo.prepare(scan, beam_hardening=None)
    as_text = ",".join(map(str, corrected.settings["metal"]))
    np.testing.assert_array_equal(
        tomo.prepare(scan, **OFF | {"metal": as_text}).data, corrected.data
    )


def test_metal_can_be_forced():
    assert tomo.prepare(make_scan(make_pin_object(2), PARALLEL, False), metal=True).settings[
        "metal"
    ]
    assert "no_metal" in get_codes(tomo.prepare(make_scan(CYLINDER, PARALLEL, False), metal=True))


@pytest.mark.parametrize("value", [(1, 2), "steel", (0,) * 10])
def test_invalid_metal_model_is_refused(value):
    with pytest.raises(tomo.InputError, match="metal"):
        tomo.prepare(make_scan(CYLINDER, PARALLEL), metal=value)


def test_htc2022_disc_is_flat(real_data):
    scan = tomo.load(real_data / "htc2022/htc2022_ta_full.mat", binning=4)
    image = tomo.reconstruct(scan, method="fbp").image.squeeze()
    coordinates = np.arange(len(image)) - (len(image) - 1) / 2
    radii, is_acrylic = np.hypot(coordinates, coordinates[:, None]), image > 0.7 * image.max()
    rim = np.median(image[is_acrylic & (radii > 52) & (radii < 56)])
    assert rim == pytest.approx(np.median(image[is_acrylic & (radii < 25)]), rel=0.03)


def test_round_part_of_a_pin_is_corrected_on_the_evidence_of_other_rows(real_data):
    assert tomo.load(real_data / "dls_nxtomo" / "scan.nxs", rows=73, align=False).settings["metal"]


def test_neutron_cylinder_is_uniform_between_its_rods(real_data):
    path = real_data / "sarepy_neutron" / "sinogram_360_neutron_image.tif"
    result = tomo.reconstruct(path, binning=2)
    assert "Stuck or erratic pixels get no weight: 3." in result.notes
    between_rods = result.image[0, 100:150, 108:138]
    assert between_rods.std() < 0.08 * between_rods.mean()


def test_tooth_is_unchanged(real_data):
    assert is_uncorrected(tomo.load(real_data / "aps_tooth" / "tooth.h5"))


@pytest.mark.parametrize(("rows", "index"), [("64:71", 3), ("19:135:12", 4)])
def test_streak_beside_a_dense_pin_does_not_become_a_bubble(real_data, rows, index):
    scan = tomo.load(real_data / "dls_nxtomo" / "scan.nxs", rows=rows, align=False)
    image = tomo.reconstruct(scan.select_rows(slice(index, index + 1))).image[0]
    streak, drop = image[78:83, 81:87].mean(), image[98:104, 84:92].mean()
    assert streak == pytest.approx(drop, rel=0.3)
