"""Files that earlier commits wrote still open. fixtures/README.md describes them."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tomo_scmd as tomo
from tomo_scmd.recipe import LOAD_SETTINGS

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
SCAN_MTIME = 1_700_000_000
VERSION_2_NAMES = ["result.tif", "result.h5", "result.zarr", "result.npy", "slices"]


@pytest.fixture
def run_cli_on_fixtures(run_cli):
    """Return `run_cli`, with a copy of the files of 1cfd8e7 in its working directory."""
    shutil.copytree(FIXTURE_DIRECTORY / "1cfd8e7", ".", dirs_exist_ok=True)
    os.utime("scan.h5", (SCAN_MTIME, SCAN_MTIME))

    def run_successfully(command):
        status, text = run_cli(command)
        assert status == 0, text
        return text

    return run_successfully


def read_json(path):
    return json.loads(Path(path).read_bytes())


def assert_recipe_matches(recipe, commit):
    expected = read_json(FIXTURE_DIRECTORY / commit / "expected.json")["recipe"]
    del expected["device"]  # A recipe file omits the device that "auto" selected.
    settings = recipe.model_dump(mode="json")
    assert {name: settings[name] for name in expected} == expected


def assert_geometry_matches(geometry):
    assert geometry == tomo.ParallelBeam(range(0, 180, 15), 16, pixel_size=0.5, center=7.5)


@pytest.mark.parametrize(
    ("commit", "name"),
    [("0da25dc", "result.tif")]
    + [("1cfd8e7", name) for name in [*VERSION_2_NAMES, "result_16_bits.tif"]],
)
def test_result_loads_with_all_fields(commit, name):
    directory = FIXTURE_DIRECTORY / commit
    expected, image = read_json(directory / "expected.json"), np.load(directory / "image.npy")
    result = tomo.load_result(directory / name)
    tolerance = 0.51 * np.ptp(image) / 65535 if "16_bits" in name else 0
    np.testing.assert_allclose(result.image, image, rtol=0, atol=tolerance, strict=True)
    assert_recipe_matches(result.recipe, commit)
    assert_geometry_matches(result.geometry)
    assert result.recipe.device == expected["recipe"]["device"]
    assert list(result.notes) == expected["notes"]
    assert (result.steps, result.selected_step) == (expected["steps"], expected["selected_step"])
    history = [[row.passes, row.seconds, row.residual, row.change] for row in result.history]
    assert history == expected["history"]


@pytest.mark.parametrize("name", ["recipe.toml", "result.png", *VERSION_2_NAMES])
def test_recipe_loads_with_all_settings(name):
    assert_recipe_matches(tomo.load_recipe(FIXTURE_DIRECTORY / "1cfd8e7" / name), "1cfd8e7")


@pytest.mark.parametrize("name", ["recipe.toml", "result.tif"])
def test_recipe_migrates_with_no_load_setting_left_to_estimate(name):
    recipe = tomo.load_recipe(FIXTURE_DIRECTORY / "1cfd8e7" / name)
    assert {name for name in LOAD_SETTINGS if recipe.is_auto(name)} <= {"flats", "darks"}
    assert (recipe.beam_hardening, recipe.metal, recipe.ring_spectrum) == (None, False, None)


def test_recipe_without_version_keeps_the_automatic_corrections(tmp_path):
    (tmp_path / "recipe.toml").write_text("strength = 2")
    recipe = tomo.load_recipe(tmp_path / "recipe.toml")
    assert recipe.beam_hardening == recipe.metal == "auto"


def test_recipe_reproduces_image(run_cli_on_fixtures):
    run_cli_on_fixtures("reconstruct scan.h5 -o new.tif --recipe recipe.toml")
    np.testing.assert_allclose(tomo.load_result("new.tif").image, np.load("image.npy"), atol=1e-4)


def test_simulated_scan_loads_with_geometry_and_truth():
    scan = tomo.load(FIXTURE_DIRECTORY / "1cfd8e7" / "scan.h5")
    with np.load(FIXTURE_DIRECTORY / "1cfd8e7" / "scan.npz") as expected:
        np.testing.assert_array_equal(scan.data, expected["data"], strict=True)
        np.testing.assert_array_equal(scan.truth, expected["truth"], strict=True)
    assert_geometry_matches(scan.geometry)


def test_comparison_is_recognized_and_keeps_its_schema(run_cli_on_fixtures):
    """No command reads a comparison, except to decide whether `--overwrite` may replace it."""

    def read_schema():
        comparison = read_json("comparison.json")
        header = next(csv.reader(Path("comparison.csv").read_text().splitlines()))
        keys = [list(entry) for entry in (comparison, *comparison["table"], *comparison["trials"])]
        return comparison["format_version"], keys, header

    expected = read_schema()
    run_cli_on_fixtures(
        "compare --size 16 --views 12 --methods fbp -o comparison.json -o comparison.csv "
        "--overwrite"
    )
    assert read_schema() == expected


def test_unfinished_run_resumes_from_finished_slab(run_cli_on_fixtures):
    expected = np.load("volume.npy")
    expected[0, 0, 0] = 123  # Appears in the output only if the stored slab is reused.
    (slab_path,) = Path("volume.tif.unfinished").glob("*.slab")
    with slab_path.open("rb+") as file:
        file.write(np.array(123, "<f4").tobytes())
    run_cli_on_fixtures("reconstruct scan.h5 -o volume.tif --slab 1 --passes 2")
    image = tomo.load_result("volume.tif").image
    np.testing.assert_array_equal(image[0], expected[0])
    np.testing.assert_allclose(image[1], expected[1], atol=1e-4)
    assert not Path("volume.tif.unfinished").exists()


def test_batch_skips_finished_result(run_cli_on_fixtures):
    run_cli_on_fixtures("reconstruct scan.h5 -o batch --method fbp --rows 0")
    assert [entry["status"] for entry in read_json("batch/summary.json")["scans"]] == ["skipped"]


def test_batch_summary_is_extended(run_cli_on_fixtures):
    (original_entry,) = read_json("batch/summary.json")["scans"]
    shutil.copy("scan.h5", "second.h5")
    run_cli_on_fixtures("reconstruct second.h5 -o batch --method fbp --rows 1")
    entries = {entry["input"]: entry for entry in read_json("batch/summary.json")["scans"]}
    assert entries.keys() == {"scan.h5", "second.h5"}
    assert entries["scan.h5"] == original_entry
    page = Path("batch/summary.html").read_text("utf-8")
    assert "second.h5" in page
    assert "summary-previews/scan.tif.png" in page
