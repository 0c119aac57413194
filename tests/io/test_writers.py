"""Write every result format, and read it back with tomo-scmd and with the format's library."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.measure import block_reduce

import tomo_scmd as tomo
from tests.support.ground_truth import write_exchange_file
from tests.support.results import make_random_image, make_result
from tomo_scmd.io.filesystem import temporary_files
from tomo_scmd.io.writers import blocks, registry, scaling
from tomo_scmd.io.writers.directories import write_directory
from tomo_scmd.io.writers.identification import is_result
from tomo_scmd.io.writers.output import check_result_output, write_output
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.io.writers.registry import DEFAULT_SUFFIXES
from tomo_scmd.recipe.run_settings import FormatName
from tomo_scmd.reconstruction.result import Result, read_result_fields

IMAGE_NAMES = ["a.tif", "a", "a.h5", "a.zarr", "a.npy"]
SPATIAL_NAMES = ["a.dcm", "a.nii.gz", "a.mrc", "a.raw"]
OUTPUT_NAMES = [*IMAGE_NAMES, *SPATIAL_NAMES, "a.png"]
DIRECTORY_NAMES = ["a", "a.zarr", "a.dcm"]


class LazyVolume:
    """Implements only the `Volume` protocol, and calls `on_read` with each read's start index."""

    def __init__(self, values, on_read=lambda start: None):
        self._values, self._on_read = values, on_read
        self.shape, self.ndim = values.shape, values.ndim

    def __getitem__(self, selection):
        self._on_read(selection.start)
        return self._values[selection].copy()


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def one_slice_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    monkeypatch.setattr(scaling, "_STRIP_VOXELS", 1)


@pytest.mark.parametrize("name", [*IMAGE_NAMES, *SPATIAL_NAMES])
@given(
    shape=st.lists(st.integers(1, 5), min_size=2, max_size=3),
    bits=st.sampled_from([8, 16, 32]),
    scale=st.sampled_from([1e-12, 1, 1e9]),
)
def test_result_round_trips(tmp_path_factory, name, shape, bits, scale):
    path, image = (
        tmp_path_factory.mktemp("round_trip") / name,
        make_random_image(*shape[::-1]).T * scale,
    )
    saved, bits = make_result(LazyVolume(image)), min(bits, 16 if name == "a.dcm" else 32)
    value_range = None if bits == 32 else (-0.5 * scale, 2 * scale)
    saved.save(path, bits=bits, value_range=value_range)
    loaded = tomo.load_result(path)
    assert (loaded.image.shape, loaded.image.dtype) == (image.shape, np.float32)
    half_step = 0 if bits == 32 else 0.51 * 2.5 * scale / (2**bits - 1)
    assert np.abs(loaded.image - image).max() <= half_step
    for field in dataclasses.fields(Result)[2:]:
        assert getattr(loaded, field.name) == getattr(saved, field.name)


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_every_format_stores_the_recipe(tmp_path, name):
    make_result(make_random_image(3, 4, 5)).save(tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == [name, *["a.vgi"] * (name == "a.raw")]
    assert is_result(tmp_path / name)
    assert tomo.load_recipe(tmp_path / name).strength == 3
    assert read_result_fields(tmp_path / name)[0] == (3, 4, 5)


def test_format_setting_accepts_exactly_the_registered_formats():
    assert get_args(FormatName) == tuple(registry.RESULT_FORMATS)


def test_registered_format_may_share_a_suffix(tmp_path, monkeypatch):
    def read_record(path):
        record_path = path / "record.json"
        return json.loads(record_path.read_text()) if record_path.exists() else None

    def write(path, export):
        (path / "record.json").write_text(json.dumps(export.record))
        np.save(path / "image.npy", export.image)

    module = SimpleNamespace(
        write=write,
        read_record=read_record,
        read_values=lambda path, record, selection: np.load(path / "image.npy")[selection],
    )
    monkeypatch.setitem(sys.modules, blocks.__name__.replace("blocks", "custom"), module)
    entry = registry.ResultFormat("custom", ("",), is_directory=True)
    monkeypatch.setitem(registry.RESULT_FORMATS, "custom", entry)
    image = make_random_image(2, 4, 4)
    for name, format, filename in ("a", "custom", "image.npy"), ("b", None, "slice_0000.tif"):
        make_result(image).save(tmp_path / name, format=format)
        assert (tmp_path / name / filename).exists()
        np.testing.assert_array_equal(tomo.load_result(tmp_path / name).image, image)


def test_format_libraries_read_values_and_voxel_size(tmp_path):
    levels = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    for name in IMAGE_NAMES:
        make_result(levels * np.float32(0.5) - 1, "mm").save(
            tmp_path / name, bits=8, value_range=(-1, 126.5)
        )
    assert sorted(os.listdir(tmp_path / "a")) == [f"slice_000{z}.tif" for z in range(3)]
    for name, expected in ("a.tif", levels), ("a/slice_0002.tif", levels[2]):
        with tifffile.TiffFile(tmp_path / name) as file:
            np.testing.assert_array_equal(file.asarray(), expected, strict=True)
            assert file.pages[0].get_resolution() == (0.5, 0.5)
            metadata = [file.imagej_metadata[key] for key in ("spacing", "unit", "cf", "c0", "c1")]
            assert metadata == [1.5, "mm", 0, -1, 0.5]
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["image"][...], levels, strict=True)
        metadata = file["image"].attrs
        assert metadata["element_size_um"].tolist() == [1500, 2000, 2000]
        assert (metadata["add_offset"], metadata["scale_factor"]) == (-1, 0.5)
    for mode in None, "r":
        np.testing.assert_array_equal(np.load(tmp_path / "a.npy", mode), levels, strict=True)
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    np.testing.assert_array_equal(group["0"][...], levels, strict=True)
    assert {axis["unit"] for axis in group.attrs["multiscales"][0]["axes"]} == {"millimeter"}


def test_unknown_unit_is_omitted_from_metadata(tmp_path):
    for name in "a.h5", "a.zarr":
        make_result(make_random_image(4, 5), unit=None).save(tmp_path / name)
    with h5py.File(tmp_path / "a.h5") as file:
        assert "element_size_um" not in file["image"].attrs
    axes = zarr.open_group(tmp_path / "a.zarr", mode="r").attrs["multiscales"][0]["axes"]
    assert axes == [{"name": name, "type": "space"} for name in "yx"]


@pytest.mark.parametrize("block_bytes", [1, 2**16, 2**24])
def test_each_zarr_level_is_block_mean_of_previous_level(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    expected = make_random_image(7, 9, 515)
    make_result(expected).save(tmp_path / "a.zarr")
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    levels = group.attrs["multiscales"][0]["datasets"]
    for level in levels:
        np.testing.assert_allclose(group[level["path"]][...], expected, atol=1e-6)
        expected = block_reduce(expected, 2, np.nanmean, cval=np.nan)
    assert levels[-1]["coordinateTransformations"] == [
        {"type": "scale", "scale": [6, 8, 8]},
        {"type": "translation", "translation": [2.25, 3, 3]},
    ]


def test_preview_shows_three_sections_with_physical_aspect_ratio(tmp_path):
    volume = np.zeros((8, 10, 12), np.float32)
    volume[4, 1, 2] = volume[0, 5, 3] = volume[7, 8, 6] = 1
    make_result(LazyVolume(volume)).save(tmp_path / "a.png", value_range=(0, 5))
    preview = np.asarray(Image.open(tmp_path / "a.png"))
    assert preview.shape == (10 + 2 + 6, 12 + 2 + 6)
    assert np.argwhere(preview == 51).tolist() == [[1, 2], [8, 19], [12, 3]]
    with pytest.raises(tomo.TomoError, match="preview contains the recipe but not the image"):
        tomo.load_result(tmp_path / "a.png")


@pytest.mark.parametrize("feature", [np.s_[2, 9, 9:11], np.s_[2, 9:11, 9], np.s_[2:4, 9, 9]])
def test_default_range_clips_outliers_but_keeps_two_voxel_features(
    tmp_path, one_slice_blocks, feature
):
    image = make_random_image(5, 40, 40)
    image[feature] = 30, 40
    image[0, 0, 0], image[4, 20, 20] = 1e6, -1e4
    (note,) = make_result(LazyVolume(image)).save(tmp_path / "a.npy", bits=8)
    loaded = tomo.load_result(tmp_path / "a.npy")
    assert "2 isolated voxels" in note
    assert loaded.notes[-1] == note
    np.testing.assert_allclose(loaded.image, image.clip(-0.5, 40), atol=0.51 * 40.5 / 255)


@pytest.mark.parametrize(("background", "particle_count"), [(0, 0), (0, 1), (0.01, 20)])
def test_fine_particles_and_blank_images_are_not_clipped(tmp_path, background, particle_count):
    image = make_random_image(40, 40) * background
    image[7, : 2 * particle_count : 2] = 5
    assert make_result(image).save(tmp_path / "a.npy", bits=16) == ()
    np.testing.assert_allclose(tomo.load_result(tmp_path / "a.npy").image, image, atol=5e-5)


@pytest.mark.parametrize("value_range", [None, (0, 1)])
def test_quantizing_nan_raises(tmp_path, value_range):
    with pytest.raises(tomo.TomoError, match="bits=32"):
        make_result(np.float32([[0, np.nan]])).save(
            tmp_path / "a.tif", bits=8, value_range=value_range
        )
    assert not read_tree(tmp_path)


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_peak_memory_is_a_fraction_of_the_volume(tmp_path, monkeypatch, name):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**20)
    volume = np.broadcast_to(make_random_image(260, 260), (120, 260, 260))
    make_result(volume[:2]).save(tmp_path / name)  # Imports the libraries.
    tracemalloc.start()
    make_result(LazyVolume(volume)).save(tmp_path / name, bits=8, overwrite=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < volume.nbytes / 5


@pytest.mark.parametrize("name", OUTPUT_NAMES)
@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_preserves_existing_result(tmp_path, one_slice_blocks, name, failure):
    def fail_on_second_slice(start):
        if start == 1:
            raise failure

    make_result(make_random_image(4, 4, 4)).save(tmp_path / name)
    original_tree = read_tree(tmp_path)
    with pytest.raises(tomo.TomoError, match="overwrite"):
        make_result(make_random_image(3, 5, 5)).save(tmp_path / name)
    with pytest.raises((tomo.FileError, type(failure))):
        make_result(LazyVolume(make_random_image(3, 5, 5), fail_on_second_slice)).save(
            tmp_path / name, overwrite=True
        )
    assert read_tree(tmp_path) == original_tree
    make_result(make_random_image(3, 5, 5)).save(tmp_path / name, overwrite=True)
    assert read_result_fields(tmp_path / name)[0] == (3, 5, 5)
    assert len(list(tmp_path.iterdir())) == 1 + (name == "a.raw")


def test_failed_rename_restores_existing_directory(tmp_path, monkeypatch):
    def rename(path, target):
        if path.suffix == ".partial":
            raise PermissionError(13, "Permission denied")
        path.replace(target)

    make_result(make_random_image(2, 4, 4)).save(tmp_path / "a")
    original_tree = read_tree(tmp_path)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(tomo.TomoError, match="denied"):
        make_result(make_random_image(3, 4, 4)).save(tmp_path / "a", overwrite=True)
    assert read_tree(tmp_path) == original_tree


@pytest.mark.parametrize(
    ("name", "user_file"),
    [
        ("a", "notes.txt"),
        ("a", "slice_0001.tif"),
        ("a", "slice_0002.tif"),
        ("a", "masks/slice_0000.tif"),
        ("a.zarr", "labels/.zgroup"),
        ("a.zarr", "0/0/0/notes"),
        ("a.zarr", "1/0/0/0"),
    ],
)
@pytest.mark.parametrize("has_result", [False, True])
def test_user_files_are_never_deleted(tmp_path, name, user_file, has_result):
    result = make_result(make_random_image(2, 4, 4))
    if has_result:
        result.save(tmp_path / name)
    (tmp_path / name / user_file).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(tmp_path / name / user_file, result.image[0])
    original_tree = read_tree(tmp_path)
    with pytest.raises(tomo.TomoError, match="never replaced"):
        result.save(tmp_path / name, overwrite=True)
    assert read_tree(tmp_path) == original_tree


def test_file_created_during_write_is_preserved(tmp_path):
    (tmp_path / "a").mkdir()
    image = LazyVolume(make_random_image(2, 4, 4), lambda _: (tmp_path / "a" / "notes.txt").touch())
    with pytest.raises(tomo.TomoError, match=r"notes\.txt"):
        make_result(image).save(tmp_path / "a", overwrite=True)
    assert {path.name for path in read_tree(tmp_path)} == {"a", "notes.txt"}


@pytest.mark.skipif(sys.platform == "win32", reason="requires symlinks and POSIX modes")
@pytest.mark.parametrize("name", DIRECTORY_NAMES)
def test_empty_directory_keeps_its_symlink_and_mode(tmp_path, name):
    (tmp_path / "scratch").mkdir(0o700)
    (tmp_path / name).symlink_to("scratch")
    make_result(make_random_image(2, 4, 4)).save(tmp_path / name)
    assert (tmp_path / name).is_symlink()
    assert is_result(tmp_path / name)
    assert (tmp_path / "scratch").stat().st_mode & 0o777 == 0o700


def test_write_removes_temporary_files_of_terminated_processes_only(tmp_path):
    script = f"""if True:
        import os, sys, pathlib
        from {OverwritePolicy.__module__} import OverwritePolicy
        from {write_directory.__module__} import write_directory
        from {write_output.__module__} import write_output
        assert not {{"numba", "h5py", "zarr"}} & set(sys.modules)
        policy = OverwritePolicy("result", False)
        with write_output(sys.argv[1] + ".npy", [".npy"], policy) as file:
            with write_directory(pathlib.Path(sys.argv[1]), set, policy) as directory:
                file.touch(), (directory / "slice_0000.tif").touch(), os._exit(9)
    """
    root = Path(tomo.__file__).parents[1]
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a"], cwd=root).returncode == 9
    assert [path.suffix for path in tmp_path.glob(".a.*")] == [".partial"] * 2
    (active_path := temporary_files.make_path(tmp_path / "a", "partial")).mkdir()
    for name in "a", "a.npy":
        make_result(make_random_image(2, 4, 4)).save(tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {"a", "a.npy", active_path.name}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.jpg", {}, r"\.tif, \.h5"),
        ("a.tif", {"format": "zarr"}, r"end in \.zarr"),
        ("a.tif", {"format": "tiff-slices"}, "directory"),
        ("a", {"format": "jpeg"}, ", ".join(DEFAULT_SUFFIXES)),
        ("a.tif", {"bits": 12}, "8, 16 or 32"),
        ("a.png", {"bits": 16}, "8 bits"),
        ("a.tif", {"value_range": (0, 1)}, "Set bits"),
        ("a.tif", {"bits": 8, "value_range": (1, 1)}, "low < high"),
        ("a.tif", {"bits": 8, "value_range": (0, np.inf)}, "finite"),
        ("a.tif", {"bits": 8, "value_range": 1}, "low, high"),
        ("scan.h5", {"overwrite": True}, "may be a scan"),
        ("scan.h5/a", {}, "not a writable directory"),
        ("..", {"overwrite": True}, "never replaced"),
        ("a" * 300, {}, "too long"),
    ],
)
def test_invalid_output_is_rejected_before_image_is_read(tmp_path, name, options, message):
    write_exchange_file(tmp_path / "scan.h5")
    image = LazyVolume(make_random_image(2, 4, 4), lambda _: pytest.fail("The image was read."))

    def check_output(path, overwrite=False, **settings):
        check_result_output(path, OverwritePolicy("result", overwrite), **settings)

    for validate in check_output, make_result(image).save:
        with pytest.raises(tomo.TomoError, match=message):
            validate(tmp_path / name, **options)


def test_scans_and_other_files_are_not_results(tmp_path):
    write_exchange_file(tmp_path / "scan.h5")
    with h5py.File(tmp_path / "simulated.h5", "w") as file:
        file.create_group("process/tomo_scmd").attrs["format_version"] = 1
    np.save(tmp_path / "scan.npy", make_random_image(4, 4))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    tifffile.imwrite(tmp_path / "slice_0000.tif", make_random_image(4, 4))
    info = {"Info": json.dumps({"about": "for tomo-scmd"})}
    tifffile.imwrite(tmp_path / "scan.tif", make_random_image(4, 4), imagej=True, metadata=info)
    zarr.create_group(tmp_path / "scan.zarr", zarr_format=2)
    for name in OUTPUT_NAMES:
        (tmp_path / name).write_text("tomo-scmd")
    make_result(make_random_image(4, 4)).save(tmp_path / "batch" / "slice_0000.tif")
    paths = [tmp_path, *tmp_path.iterdir(), tmp_path / "missing.tif", "a" * 5000, "\0", ""]
    assert [path for path in paths if is_result(path)] == []


@pytest.mark.parametrize(
    ("name", "member"),
    [(name, "") for name in ("a.tif", "a.h5", "a.npy", "a.nii", "a.nii.gz", "a.mrc", "a.raw")]
    + [("a.dcm", "slice_0001.dcm"), ("a", "slice_0001.tif"), ("a.zarr", "0/0/0/0")],
)
def test_truncated_or_incomplete_result_is_rejected(tmp_path, name, member):
    make_result(make_random_image(3, 50, 50)).save(tmp_path / name)
    file = tmp_path / name / member
    for corrupt in lambda: os.truncate(file, file.stat().st_size // 2), file.unlink:
        corrupt()
        with pytest.raises(tomo.TomoError, match=name):
            tomo.load_result(tmp_path / name)


def test_single_or_misnumbered_slice_is_rejected(tmp_path):
    make_result(make_random_image(3, 4, 4)).save(tmp_path / "a")
    assert tomo.load_recipe(tmp_path / "a" / "slice_0001.tif").strength == 3
    with pytest.raises(tomo.TomoError, match="Specify its directory"):
        tomo.load_result(tmp_path / "a" / "slice_0001.tif")
    shutil.copy(tmp_path / "a" / "slice_0001.tif", tmp_path / "a" / "slice_0002.tif")
    with pytest.raises(tomo.TomoError, match="slice_0002"):
        tomo.load_result(tmp_path / "a")
