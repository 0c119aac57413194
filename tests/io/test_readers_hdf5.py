import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.scan_files import (
    ANGLES,
    DARK,
    FLAT,
    FRAME_ANGLES,
    IMAGE_KEY,
    STACK,
    VIEWS,
    read_source,
    write_data_exchange,
    write_hdf5,
    write_nxtomo,
)
from tomo_scmd import TomoError

DETECTOR = "entry0000/instrument/detector"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.NXS"


def assert_matches_reference_scan(source):
    assert_array_equal(source.projections, VIEWS)
    np.testing.assert_allclose(source.angles_deg, ANGLES)
    assert {index: (flats - FLAT).mean() for index, flats in source.flats.items()} == {
        0: 0,
        5: 1,
        12: 2,
    }
    assert_array_equal(source.darks[0], [DARK])


@pytest.mark.parametrize("entry", ["entry0000", "entry1/tomo_entry"])
def test_nxtomo_frames_and_units_are_read(path, entry):
    lengths = {
        "instrument/detector/x_pixel_size": (6.5, "microns"),
        "beam/incident_energy": (19e3, "eV"),
    }
    lengths["instrument/detector/distance"] = 0.2, "m"
    for name, (value, unit) in lengths.items():
        name = f"{entry}/{name}"
        write_hdf5(path, {name: value}, {name: {"units": unit}})
    for dataset in None, entry, f"/{entry}/instrument/detector/data":
        source = read_source(write_nxtomo(path, entry), dataset=dataset)
        assert_matches_reference_scan(source)
        assert (source.pixel_size_mm, source.distance_mm, source.energy_kev) == pytest.approx(
            (0.0065, 200, 19)
        )


def test_multiple_entries_require_dataset(path):
    write_nxtomo(write_nxtomo(path), "entry0001")
    with pytest.raises(TomoError, match=r"2 scans.*--dataset=/entry0000"):
        read_source(path)
    assert_matches_reference_scan(read_source(path, dataset="entry0001"))


@pytest.mark.parametrize("is_confined", [False, True])
def test_nexus_without_definition_tolerates_unused_broken_links(path, is_confined):
    frames = write_hdf5(path.with_name("frames.hdf"), {"data": STACK})
    content = {
        "e/camera/data": h5py.ExternalLink("/beamline/raw/frames.hdf", "data"),
        "e/camera/dark": h5py.ExternalLink("../gone.h5", "data"),
        "e/loop": h5py.SoftLink("/e/loop"),
        "e/device/image_key": IMAGE_KEY,
        "e/device/ss1_rot": np.deg2rad(FRAME_ANGLES),
        "e/device/ss2_rot": np.zeros(len(IMAGE_KEY)),
        "e/device/time": np.arange(len(IMAGE_KEY)),
    }
    source = read_source(write_hdf5(path, content), path.parent if is_confined else None)
    assert_matches_reference_scan(source)
    assert source.files == [path, frames]


def test_custom_layout_opens_with_explicit_dataset_paths(path):
    write_hdf5(
        path, {"a/p": VIEWS, "a/w": FLAT, "b/stack": STACK, "b/k": IMAGE_KEY, "c": FRAME_ANGLES}
    )
    with pytest.raises(TomoError, match=r"--dataset.*/a/p \(12, 5, 20\)"):
        read_source(path)
    source = read_source(path, dataset="a/p", flats="/a/w")
    assert_array_equal(source.projections, VIEWS)
    assert_array_equal(source.flats[0], [FLAT])
    assert source.angles_deg is None
    assert_matches_reference_scan(
        read_source(path, dataset="/b/stack", image_key="/b/k", angles_deg="/c")
    )


@pytest.mark.parametrize(
    ("content", "axes"),
    [({"x_flipped": True, "y_flipped": False}, (2,)), ({"rx": 180, "ry": 0}, (1,))],
)
def test_detector_flips_are_reverted(path, content, axes):
    write_hdf5(write_nxtomo(path), {f"{DETECTOR}/data": np.flip(STACK, axes)})
    for name, value in content.items():
        attributes = {"transformation_type": "rotation", "vector": [name == "rx", name == "ry", 0]}
        name = f"{DETECTOR}/{'transformations/' * (name[0] == 'r')}{name}"
        write_hdf5(path, {name: value}, {name: attributes})
    assert_matches_reference_scan(read_source(path))


def test_data_exchange_flat_positions_and_default_arc(path):
    flats = {"exchange/data_white": [FLAT, FLAT, FLAT + 1], "exchange/theta_white": [0, 0, 180]}
    source = read_source(write_hdf5(write_data_exchange(path), flats))
    assert {index: len(frames) for index, frames in source.flats.items()} == {0: 2, 12: 1}
    source = read_source(write_hdf5(path.with_name("bare.h5"), {"exchange/data": VIEWS[:, 0]}))
    assert (source.angles_deg, source.default_arc_deg) == (None, 180)
    assert_array_equal(source.projections, VIEWS[:, :1])


@pytest.mark.parametrize(
    ("name", "values", "message_pattern"),
    [
        (
            "entry0000/sample/rotation_angle",
            np.zeros(len(IMAGE_KEY)),
            "all 12 angles.*--angles-deg",
        ),
        ("entry0000/sample/rotation_angle", ANGLES[:7], "7 angles for 12 views"),
        (f"{DETECTOR}/image_key_control", IMAGE_KEY[1:], "18 values for 19 frames.*--image-key"),
        (f"{DETECTOR}/image_key_control", IMAGE_KEY * 0 + 1, "at least one view"),
        (f"{DETECTOR}/data", h5py.SoftLink("/gone"), "links to gone"),
    ],
)
def test_invalid_entries_are_rejected(path, name, values, message_pattern):
    with pytest.raises(TomoError, match=rf"scan\.NXS.*{message_pattern}"):
        read_source(write_hdf5(write_nxtomo(path), {name: values}))


def test_missing_virtual_dataset_is_not_read_as_zeros(path):
    layout = h5py.VirtualLayout(VIEWS.shape, np.uint16)
    layout[:] = h5py.VirtualSource("frames.h5", "data", VIEWS.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("exchange/data", layout)
    write_hdf5(path.with_name("frames.h5"), {"other": VIEWS})
    with pytest.raises(TomoError, match=r"data in frames\.h5, which is missing"):
        read_source(path)


@pytest.mark.parametrize("is_confined", [False, True])
def test_real_broken_link_is_reported(real_data, is_confined):
    with pytest.raises(TomoError, match=r"pco1-24888\.hdf, which is missing"):
        read_source(real_data / "dls_broken_link/24888.nxs", real_data if is_confined else None)


def write_quantities(path, group, quantities, unit):
    content = {f"{group}/{name}": value for name, value in quantities.items()}
    return write_hdf5(path, content, {key: {"units": unit} for key in content})


@pytest.mark.parametrize(
    ("to_source", "sample_pixel_size", "expected_distances", "expected_pixel_size"),
    [(-10, None, (10, 50), 0.65), (10, 0.2, (10, 50), 1), (-40_000, None, None, 0.65 / 1.001)],
)
def test_nxtomo_source_distance_gives_a_cone_if_the_rays_diverge(
    path, to_source, sample_pixel_size, expected_distances, expected_pixel_size
):
    lengths = {"source/distance": to_source, "detector/x_pixel_size": 0.65}
    lengths["detector/distance"] = np.full(len(STACK), 40.0)
    write_quantities(write_nxtomo(path), "entry0000/instrument", lengths, "mm")
    if sample_pixel_size:
        write_quantities(path, "entry0000/sample", {"x_pixel_size": sample_pixel_size}, "mm")
    source = read_source(path)
    assert source.source_distances_mm == expected_distances
    assert source.pixel_size_mm == pytest.approx(expected_pixel_size)


@pytest.mark.parametrize(
    ("name", "unit", "message_pattern"),
    [
        ("distance", "mm", "detector/x_pixel_size is missing"),
        ("x_pixel_size", "mm", "detector/distance is missing"),
        ("distance", "", "source/distance has no known unit"),
    ],
)
def test_incomplete_cone_geometry_requires_settings(path, name, unit, message_pattern):
    lengths = {"source/distance": -10, f"detector/{name}": 1}
    write_quantities(write_nxtomo(path), "entry0000/instrument", lengths, unit)
    with pytest.raises(TomoError, match=message_pattern):
        read_source(path)
    assert_matches_reference_scan(read_source(path, source_to_axis=10, source_to_detector=11))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [({}, (2, 1)), ({"version": 1.3}, (3, 2)), ({"NeXus_Coordinate_System": "ESRF"}, (3, 2))],
)
def test_translation_axes_follow_the_coordinate_system(path, attributes, expected):
    positions = np.where(IMAGE_KEY == 0, 7.0, np.nan)
    positions[3] = 6
    lengths = {f"{axis}_translation": factor * positions for factor, axis in enumerate("xyz", 1)}
    write_quantities(write_nxtomo(path), "entry0000/sample", lengths, "mm")
    shifts = read_source(write_hdf5(path, {}, {"entry0000": attributes})).shifts
    assert_array_equal(shifts.values, [expected, *[(0, 0)] * 11])


def test_broken_link_of_another_detector_is_ignored(path):
    content = {
        "e/a/data": h5py.ExternalLink("gone.h5", "data"),
        "e/a/image_key": np.zeros(len(STACK)),
        "e/b/data": np.zeros((len(STACK), 1, 1)),
        "e/b/image_key": np.zeros(len(STACK)),
        "e/c/image_key": IMAGE_KEY,
        "e/theta": FRAME_ANGLES,
    }
    with pytest.raises(TomoError, match=r"gone\.h5"):
        read_source(write_hdf5(path, content))
    assert_matches_reference_scan(read_source(write_hdf5(path, {"e/c/data": STACK})))


def test_tomoscan_rotation_and_resolution_are_read(path):
    write_hdf5(path, {"exchange/data": VIEWS})
    write_quantities(path, "process/acquisition/rotation", {"start": [-5.0], "step": [15.0]}, "°")
    group = "measurement/instrument/detection_system/objective"
    source = read_source(write_quantities(path, group, {"resolution": [0.69]}, "μm"))
    assert_array_equal(source.angles_deg, ANGLES - 5)
    assert source.pixel_size_mm == pytest.approx(0.00069)


@pytest.mark.parametrize(
    ("mode", "settings", "expected"),
    [
        ([b"Different"], {}, 4),
        (np.frombuffer(b"Different\0\0\0", np.int8)[None], {}, 4),
        ([b"Same"], {}, 1),
        ([b"Different"], {"flats": 9000}, 1),
    ],
)
def test_flat_exposure_scales_only_the_stored_flats(path, mode, settings, expected):
    content = {
        "measurement/instrument/detector/exposure_time": [0.4],
        "process/acquisition/flat_fields/flat_exposure_time": [0.1],
        "process/acquisition/flat_fields/different_flat_exposure": mode,
    }
    source = read_source(write_hdf5(write_data_exchange(path), content), **settings)
    assert source.flat_scale == expected


def write_rotations(path, angles, entry_attributes):
    content = {f"{DETECTOR}/transformations/r{axis}": angle for axis, angle in angles.items()}
    attributes = {
        name: {"transformation_type": "rotation", "vector": np.eye(3)["xyz".index(name[-1])]}
        for name in content
    }
    return write_hdf5(path, content, attributes | {"entry0000": entry_attributes})


@pytest.mark.parametrize(
    ("version", "angles", "axes"),
    [(1.3, {"y": 180}, (1,)), (2.0, {"y": 180}, (2,)), (2.0, {"z": -180}, (1, 2))],
)
def test_rotation_axes_follow_the_version(path, version, angles, axes):
    write_hdf5(write_nxtomo(path), {f"{DETECTOR}/data": np.flip(STACK, axes)})
    assert_matches_reference_scan(read_source(write_rotations(path, angles, {"version": version})))


def test_oblique_detector_is_rejected(path):
    write_rotations(write_nxtomo(path), {"y": 30}, {})
    with pytest.raises(TomoError, match="30° about y"):
        read_source(path)
    assert_matches_reference_scan(read_source(path, beam="parallel"))


@pytest.mark.parametrize(("version", "expected"), [(1.4, 0.006), (1.5, 0.005)])
def test_detector_pixel_size_of_old_versions_is_at_the_sample(path, version, expected):
    lengths = {"source/distance": -1e5, "detector/distance": 2e4, "detector/x_pixel_size": 0.006}
    write_quantities(write_nxtomo(path), "entry0000/instrument", lengths, "mm")
    source = read_source(write_hdf5(path, {}, {"entry0000": {"version": version}}))
    assert source.pixel_size_mm == pytest.approx(expected)


@pytest.mark.parametrize("name", ["exchange/theta", "process/acquisition/rotation/step"])
def test_dropped_tomoscan_frames_keep_the_other_angles(path, name):
    kept = np.delete(np.arange(12), [3, 4])
    content = {"exchange/data": VIEWS[kept], name: ANGLES if "theta" in name else 15.0}
    content["defaults/NDArrayUniqueId"] = [1, *(kept + 7)]
    content["defaults/HDF5FrameLocation"] = np.array(
        ["/exchange/data_dark", *["/exchange/data"] * 10], "S256"
    )
    assert_array_equal(read_source(write_hdf5(path, content)).angles_deg, ANGLES[kept])
