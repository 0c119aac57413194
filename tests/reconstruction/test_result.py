"""Save and load reconstructed results and their recipes."""

import json

import numpy as np
import pytest
import tifffile

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, make_fan_beam, write_exchange_file
from tomo_scmd.io.recipes import serialize_recipe


@pytest.fixture(scope="module")
def result():
    return tomo.reconstruct(
        tomo.simulate("sparse", make_fan_beam(make_angles(20, 360), 24), noise=0.01)
    )


@pytest.mark.parametrize(
    ("rows", "slice_count", "spacing"), [(None, 3, 1.3), (1, 1, 1.3), ("0,2", 2, 2.6)]
)
def test_tiff_stores_voxel_size(tmp_path, rows, slice_count, spacing):
    write_exchange_file(tmp_path / "scan.h5")
    scan = tomo.load(tmp_path / "scan.h5", rows=rows, pixel_size=1.3, unit="um")
    result = tomo.reconstruct(scan, voxel_size=2, size=40)
    result.save(tmp_path / "new" / "image.tif")
    with tifffile.TiffFile(tmp_path / "new" / "image.tif") as file:
        np.testing.assert_array_equal(file.asarray(), result.image.squeeze())
        assert file.pages[0].get_resolution() == (0.5, 0.5)
        metadata = file.imagej_metadata
    assert (metadata["unit"], metadata["spacing"], metadata.get("slices", 1)) == (
        "um",
        spacing,
        slice_count,
    )
    assert json.loads(metadata["Info"])["recipe"]["strength"] == result.recipe.strength
    assert str(tmp_path) not in metadata["Info"]
    assert tomo.load_result(tmp_path / "new" / "image.tif").image.shape == (slice_count, 40, 40)


def test_reconstructed_result_round_trips(tmp_path, result):
    result.save(tmp_path / "image.tif")
    loaded = tomo.load_result(tmp_path / "image.tif")
    np.testing.assert_array_equal(loaded.image, result.image)
    assert loaded.recipe.model_dump() == result.recipe.model_dump()
    for name in "geometry", "history", "notes", "steps", "selected_step":
        assert getattr(loaded, name) == getattr(result, name)


def test_format_version_1_loads_and_newer_version_is_rejected(tmp_path):
    record = {
        "format_version": 1,
        "tomo-scmd": "0.1.0",
        "recipe": {"strength": 2.0, "passes": 1, "mirror": {"description": "Mine"}, "rows": "3:4"},
        "shape": [1, 2, 2],
        "notes": ["A note."],
        "steps": 15,
        "selected_step": 14,
        "history": [{"passes": 1, "seconds": 0.5, "residual": 0.1, "change": None}],
        "geometry": {"angles_deg": [0, 90], "columns": 2, "pixel_size": 1.0, "center": 0.5},
    }
    for version in 1, 99:
        info = json.dumps(record | {"format_version": version})
        tifffile.imwrite(
            tmp_path / f"{version}.tif",
            np.eye(2, dtype="f4")[None],
            imagej=True,
            resolution=(1.0, 1.0),
            metadata={"axes": "ZYX", "spacing": 1.0, "unit": "pixel", "Info": info},
        )
    loaded = tomo.load_result(tmp_path / "1.tif")
    np.testing.assert_array_equal(loaded.image, np.eye(2, dtype="f4")[None], strict=True)
    assert (loaded.recipe.strength, loaded.recipe.mirror.description, loaded.selected_step) == (
        2,
        "Mine",
        14,
    )
    with pytest.raises(tomo.TomoError, match="Upgrade"):
        tomo.load_result(tmp_path / "99.tif")


def test_replacing_a_result_requires_overwrite(tmp_path, result):
    path = tmp_path / "image.tif"
    result.save(path, bits=8)
    original_content = path.read_bytes()
    with pytest.raises(tomo.TomoError, match="overwrite"):
        result.save(path)
    assert path.read_bytes() == original_content
    result.save(path, overwrite=True)
    np.testing.assert_array_equal(tifffile.imread(path), result.image)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_preserves_existing_file_and_removes_temporary_file(
    tmp_path, result, monkeypatch, failure
):
    def write_partially(path, *_, **__):
        path.write_text("partial")
        raise failure

    result.save(tmp_path / "image.tif")
    original_content = (tmp_path / "image.tif").read_bytes()
    monkeypatch.setattr(tifffile, "imwrite", write_partially)
    with pytest.raises((tomo.FileError, KeyboardInterrupt), match=r"No space|^$"):
        result.save(tmp_path / "image.tif", overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [original_content]


def test_unknown_suffix_and_plain_tiff_are_rejected(tmp_path, result):
    with pytest.raises(tomo.TomoError, match=r"\.tif"):
        result.save(tmp_path / "image.jpg")
    tifffile.imwrite(tmp_path / "plain.tif", result.image)
    with pytest.raises(tomo.TomoError, match="no recipe"):
        tomo.load_result(tmp_path / "plain.tif")


@pytest.mark.parametrize("settings", [{}, {"regularizer": None, "passes": 2}, {"method": "fbp"}])
def test_recipe_file_reproduces_image(tmp_path, settings):
    write_exchange_file(tmp_path / "scan.h5")
    original = tomo.reconstruct(
        tomo.load(tmp_path / "scan.h5", rows=[0, 2], angles_deg=make_angles(72)), **settings
    )
    (tmp_path / "recipe.toml").write_text(serialize_recipe(original.recipe))
    recipe = tomo.load_recipe(tmp_path / "recipe.toml")
    reproduced = tomo.reconstruct(tomo.load(tmp_path / "scan.h5", recipe=recipe), recipe=recipe)
    np.testing.assert_array_equal(reproduced.image, original.image)


def test_handwritten_recipe_files_are_parsed_or_rejected(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_bytes(b'\xef\xbb\xbf# Lab\r\n\r\nMethod = "FBP"\r\nvoxel-size = "2"\r\n')
    assert tomo.load_recipe(path).get_explicit_settings() == {"method": "fbp", "voxel_size": 2}
    for text, message in [
        ("strenght = 2", "Did you mean strength"),
        ('format_version = "3"', "Upgrade"),
        ("", "no settings"),
        ("strength = 1,5", "line 1"),
        ("seed = 1\nSeed = 2", "twice"),
    ]:
        path.write_text(text)
        with pytest.raises(tomo.TomoError, match=message):
            tomo.load_recipe(path)


def test_volume_origin_of_a_cone_counts_z_from_the_orbit_plane(tmp_path):
    geometry = tomo.ConeBeam(
        np.arange(0, 360, 10), 24, rows=16, source_to_axis=30, source_to_detector=60, center_row=5
    )
    image = np.zeros((16, 24, 24), np.float32)
    image[9, 4, 15] = 1
    data = tomo.projector(geometry).forward(image)
    tomo.reconstruct(tomo.Scan(data, geometry), method="fbp").save(tmp_path / "a.h5")
    result = tomo.load_result(tmp_path / "a.h5")
    assert result.volume_origin == pytest.approx((-5.75, 5.75, -2.5))
    assert result.volume_center == pytest.approx((0, 0, 1.25))
