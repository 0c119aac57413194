"""The commands, run through `main`."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rich.console
import tifffile

import tomo_scmd as tomo
from tests.support.ground_truth import compute_relative_error, make_angles, write_exchange_file
from tests.support.scan_files import write_series
from tomo_scmd.cli import console


def read_statuses():
    return [entry["status"] for entry in json.loads(Path("out/summary.json").read_text())["scans"]]


def test_reconstruct_matches_api_and_accepts_saved_result_as_recipe(run_cli):
    status, text = run_cli("reconstruct scan.h5 -o a.tif --rows 1: --strength 2 --method SCMD")
    assert status == 0
    assert "column 36." in text
    assert "per pixel" in text
    expected = tomo.reconstruct(tomo.load("scan.h5", rows="1:"), strength=2).image
    assert run_cli("reconstruct scan.h5 -o b.tif --recipe a.tif")[0] == 0
    for name in "a.tif", "b.tif":
        np.testing.assert_array_equal(tifffile.imread(name), expected)
    assert "strength 2" in run_cli("info a.tif")[1]
    assert "\nstrength = 2" in run_cli("info a.tif")[1]


def test_batch_continues_after_failed_scan(run_cli, tmp_path):
    (tmp_path / "[bold]bad.h5").write_text("not HDF5")
    status, text = run_cli("reconstruct [bold]bad.h5 scan.h5 -o out --regularizer none --passes 2")
    assert status == 1
    assert "[bold]bad.h5 cannot be read" in text
    assert sorted(os.listdir("out")) == [
        "scan.tif",
        "summary-previews",
        "summary.html",
        "summary.json",
    ]
    assert read_statuses() == ["failed", "done"]


def test_directory_search_finds_each_scan_and_ignores_nested_outputs(run_cli):
    names = [f"{number}" for number in range(5)]
    Path("day/late").mkdir(parents=True)
    for name in [*names, "late/x"]:
        write_exchange_file(f"day/{name}.h5")
    Path("day/logbook.txt").write_text("Beam lost at noon.")
    for expected_counts in "6 done", "6 skipped":
        status, text = run_cli("reconstruct day -o day/out --method fbp --rows 0")
        assert (status, expected_counts in text) == (0, True), text
    assert sorted(path.stem for path in Path("day/out").glob("*.tif")) == [*names, "late_x"]
    assert run_cli("reconstruct day/late -o one --method fbp --rows 0")[0] == 0
    assert Path("one/x.tif").exists()


def reconstruct_directory(run_cli, directory, output="out"):
    """Reconstruct the scans in `directory`, and return the stems of the results."""
    status, text = run_cli(f"reconstruct {directory} -o {output} --method fbp --rows 0")
    assert status == 0, text
    return sorted(path.stem for path in Path(output).glob("*.tif"))


def test_directory_search_follows_symlinks_and_finds_scans_next_to_series_or_foreign_summary(
    run_cli,
):
    for directory in "day", "day/rock", "elsewhere":
        Path(directory).mkdir()
        write_series(Path(directory))
    Path("day/rock/summary.json").write_text('{"operator": "x"}')
    for link, target in (
        ("a.h5", "scan.h5"),
        ("far", "elsewhere"),
        ("again", "day"),
        ("latest", "day/rock"),
    ):
        Path("day", link).symlink_to(Path(target).resolve())
    assert reconstruct_directory(run_cli, "day") == ["a", "day", "far", "rock"]


@pytest.mark.parametrize("output", ["out", "day"])
@pytest.mark.parametrize(
    ("first", "second", "expected_names"),
    [
        ("a.h5", "b.h5", ["a", "b"]),
        ("x/y/a.h5", "x/z/a.h5", ["x_y_a", "x_z_a"]),
        ("a.h5", "a.hdf5", ["a", "a_hdf5"]),
        ("rock", "wood", ["rock", "wood"]),
    ],
)
def test_output_name_is_stable_when_a_scan_is_added(run_cli, output, first, second, expected_names):
    def add_scan(path, center):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix:
            write_exchange_file(path, center=center)
        else:
            write_series(path)

    add_scan(Path("day", first), 30)
    for _ in range(2):
        assert reconstruct_directory(run_cli, "day", output) == expected_names[:1]
    first_result = Path(output, f"{expected_names[0]}.tif")
    modification_time = first_result.stat().st_mtime_ns
    add_scan(Path("day", second), 33)
    for _ in range(2):
        assert reconstruct_directory(run_cli, "day", output) == expected_names
    assert first_result.stat().st_mtime_ns == modification_time


def test_control_characters_are_escaped(run_cli):
    stem = "a\x1b[2J\x07\x9b\u202e\nb"
    Path("day").mkdir()
    write_exchange_file(f"day/{stem}.h5")
    batch = ["reconstruct", "day", "-o", "out", "--method", "fbp"]
    for arguments, expected_status in (
        ([*batch, "--dry-run"], 0),
        (batch, 0),
        (["info", stem], 1),
        (["simulate", "--size", "16", "-o", f"{stem}.h5"], 0),
    ):
        status, text = run_cli(arguments)
        assert status == expected_status
        assert r"a\x1b[2J\x07\x9b\u202e\nb" in text
        assert text.replace("\n", "").isprintable()
    for arguments in [stem], ["info", f"--{stem}"], ["app", "--data", stem], ["info", "a", stem]:
        status, text = run_cli(arguments)
        assert (status, "\x1b[2J" in text) == (2, False)


def test_control_characters_are_escaped_in_progress_bars_and_logs(run_cli, monkeypatch, capsys):
    run_cli("--version")
    logging.lastResort.handle(logging.makeLogRecord({"msg": "log\x1b]0;title"}))
    monkeypatch.setattr(console, "stderr", rich.console.Console(stderr=True, force_terminal=True))
    with console.show_progress_bar("first\x1b]0;title") as update_progress:
        update_progress(1, 2, "second\x1b]0;title")
    text = capsys.readouterr().err
    assert "\x1b]" not in text
    assert all(rf"{label}\x1b]0;title" in text for label in ("log", "first", "second"))


def test_projection_directory_uses_name_and_flats_of_its_parent(run_cli):
    write_series(Path("oak"))
    Path("oak/tomo").mkdir()
    for frame in Path("oak").glob("tomo_*.tif"):
        frame.rename(Path("oak/tomo", frame.name))
    assert reconstruct_directory(run_cli, "oak/tomo") == ["oak"]


@pytest.mark.parametrize("names", [["a", "sub/b"], [f"scan_{k}" for k in range(5)]])
def test_directory_search_finds_each_tiff_stack(run_cli, names):
    Path("day/sub").mkdir(parents=True)
    for name in names:
        tifffile.imwrite(f"day/{name}.tif", tomo.load("scan.h5").stack, photometric="minisblack")
    stems = reconstruct_directory(run_cli, "day --angles-deg 0:178 --logarithm false")
    assert stems == [name.replace("/", "_") for name in names]


def test_corrupt_scan_in_subdirectory_is_reported(run_cli):
    Path("day/sub").mkdir(parents=True)
    write_exchange_file("day/a.h5")
    Path("day/sub/b.h5").write_bytes(Path("day/a.h5").read_bytes()[:999])
    assert run_cli("reconstruct day -o out --method fbp --rows 0")[0] == 1
    assert read_statuses() == ["done", "failed"]


def test_single_image_in_scan_directory_is_not_a_scan(run_cli):
    Path("day/analysis").mkdir(parents=True)
    write_exchange_file("day/a.h5")
    tifffile.imwrite("day/analysis/photo.tif", np.eye(40, dtype=np.uint8))
    assert reconstruct_directory(run_cli, "day") == ["a"]


def test_batch_skips_up_to_date_result_regardless_of_device(run_cli):
    assert run_cli("reconstruct scan.h5 -o out --method fbp --device cpu")[0] == 0
    assert run_cli("reconstruct scan.h5 -o out --method fbp")[0] == 0
    assert read_statuses() == ["skipped"]


def test_help_can_be_redirected_with_windows_code_page():
    command = [sys.executable, "-m", "tomo_scmd", "reconstruct", "--help"]
    text = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"Paganin" in text


def test_batch_resolves_name_collisions_resumes_and_escapes_html(run_cli, tmp_path):
    for name, center in ("a/x.h5", 30), ("b/X.h5", 33), ("b/<i>.h5", 35):
        Path(name).parent.mkdir(exist_ok=True)
        write_exchange_file(name, center=center)
    Path("lab.toml").write_text('method = "fbp"\nformat = "hdf5"\nbits = 16')
    command = "reconstruct ?/*.h5 a/x.h5 -o out --recipe lab.toml"
    assert run_cli(command)[0] == 0
    centers = {
        name: round(tomo.load_recipe(f"out/{name}.h5").center) for name in ("a_x", "b_X", "b_<i>")
    }
    assert centers == {"a_x": 30, "b_X": 33, "b_<i>": 35}
    Path("out/b_X.h5").unlink()
    write_exchange_file("a/x.h5", center=31)
    assert run_cli(command)[0] == 1
    assert read_statuses() == ["failed", "skipped", "done"]
    html = Path("out/summary.html").read_text()
    assert ("<i>" in html, "&lt;i&gt;" in html, html.count("<img")) == (False, True, 2)


def test_glob_of_series_frames_is_one_scan(run_cli):
    for view, frame in enumerate(write_exchange_file("scan.h5")[0]):
        tifffile.imwrite(f"frame_{view}.tif", frame.astype(np.float32))
    assert run_cli("reconstruct frame_*.tif -o image.tif --method fbp")[0] == 0
    assert tifffile.imread("image.tif").shape == (3, 64, 64)


def test_result_as_recipe_for_another_scan_keeps_only_explicit_settings(run_cli):
    write_exchange_file("other.h5", center=30)
    run_cli("reconstruct scan.h5 -o a.tif --passes 2")
    run_cli("reconstruct scan.h5 -o b.tif --recipe a.tif")
    assert "estimated again" in run_cli("reconstruct other.h5 -o c.tif --recipe b.tif")[1]
    recipe = tomo.load_recipe("c.tif")
    assert (recipe.passes, round(recipe.center)) == (2, 30)


def test_binned_result_as_recipe_allows_full_resolution(run_cli):
    run_cli("reconstruct scan.h5 -o a.tif --method fbp --binning 2")
    run_cli("reconstruct scan.h5 -o b.tif --recipe a.tif --binning 1")
    assert tifffile.imread("b.tif").shape == (3, 64, 64)


def test_generated_output_name_overwrites_only_result_of_same_scan(run_cli):
    tifffile.imwrite("scan.tif", np.ones((9, 9), np.uint16))
    assert "may be a scan" in run_cli("reconstruct scan.h5 -o . --overwrite")[1]
    Path("day2").mkdir()
    write_exchange_file("day2/scan.h5", center=30)
    write_exchange_file("third.h5")
    for name in "scan", "third":
        assert run_cli(f"reconstruct {name}.h5 -o 2.5um/ --method fbp")[0] == 0
    assert len(json.loads(Path("2.5um/summary.json").read_text())["scans"]) == 2
    assert "another scan" in run_cli("reconstruct day2/scan.h5 -o 2.5um --overwrite")[1]


def test_dry_run_and_preview_do_not_write_the_output_path(run_cli):
    status, text = run_cli("reconstruct scan.h5 -o a.tif --dry-run --size 500")
    assert (status, os.listdir()) == (0, ["scan.h5"])
    assert "3 × 500 × 500" in text
    assert "3.0 MB" in text
    centered, off_center = (
        run_cli(f"reconstruct scan.h5 -o a.tif --preview --overwrite --center {center}")[1]
        for center in (36.3, 39)
    )
    assert sorted(os.listdir()) == ["a.preview.png", "scan.h5"]
    residuals = [float(text.split("Residual")[1].split()[0]) for text in (centered, off_center)]
    assert residuals[1] > 3 * residuals[0]


def test_input_file_is_rejected_as_output(run_cli):
    np.save("sino.npy", write_exchange_file("scan.h5")[0])
    assert "is read from it" in run_cli("reconstruct sino.npy -o sino.npy --overwrite")[1]


@pytest.mark.parametrize(
    "beam", ["--center 35", "--source-to-axis 200 --source-to-detector 300 --pixel-size 0.5"]
)
def test_simulated_file_reconstructs_to_ground_truth(run_cli, beam):
    command = f"simulate ellipses -o sim.h5 --size 64 --views 60 --rows 2 --photons 1e5 {beam}"
    assert run_cli(command)[0] == 0
    assert run_cli("reconstruct sim.h5 -o sim.tif")[0] == 0
    assert compute_relative_error(tifffile.imread("sim.tif"), tomo.load("sim.h5").truth) < 0.1
    assert "psnr" in run_cli("compare sim.h5 --methods fbp")[1]


def test_simulate_matches_api(run_cli):
    run_cli("simulate foam -o sim.h5 --size 32 --views 20 --noise 0.1 --seed 4")
    expected = tomo.simulate("foam", tomo.ParallelBeam(make_angles(20), 32), noise=0.1, seed=4)
    np.testing.assert_array_equal(tomo.load("sim.h5").data[:, 0], expected.data)


def test_info_demo_and_compare(run_cli, tmp_path):
    assert "72 of 3 × 64 pixels" in run_cli("info scan.h5")[1]
    assert "native, fourier, sparse" in run_cli("info")[1]
    assert "SCMD" in run_cli("demo")[1]
    command = "compare --size 32 --views 20 --noise 0.01,0.05 --methods fbp,scmd -o a.csv"
    assert run_cli(command)[0] == 0
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 5
    assert "selected" in run_cli("compare --preset paper --seeds 1 -o paper")[1]
    assert {"demo.png", "comparison.png"} == {path.name for path in tmp_path.rglob("*.png")}


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("reconstruct gone.h5 -o a.tif", "does not exist"),
        ("reconstruct scan.h5 -o a.tif --method art", "scmd, fbp"),
        ("reconstruct scan.h5 -o a.tif --strength 1,5", "a number"),
        ("reconstruct scan.h5 -o scan.h5 --overwrite", "is read from it"),
        ("reconstruct scan.h5 -o scan.h5/a.tif", "not a writable directory"),
        ("reconstruct scan.h5 -o a.tif --memory lots", "such as 8GB"),
        ("reconstruct scan.h5 -o a.tif --format zarr", "end in .zarr"),
        ("reconstruct scan.h5 b.h5 -o a.tif", "must be a directory"),
        ("simulate -o scan.h5", "--overwrite"),
        ("simulate -o a.h5 --source-to-axis 9", "both"),
        ("compare --preset paper --methods fbp", "does not apply"),
        ("compare scan.h5 --views 9", "does not apply"),
        ("compare --noise 2%", "0.02 for 2%"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    run_cli, tmp_path, command, expected_message
):
    original_bytes = (tmp_path / "scan.h5").read_bytes()
    status, text = run_cli(command)
    assert status == 1
    assert expected_message in text
    assert len(text.splitlines()) == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [original_bytes]


def test_subcommand_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tomo_scmd", "reconstruct", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "strength" in process.stdout
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numba", "scipy", "matplotlib", "h5py", "streamlit", "jinja2"}


def test_top_level_help_imports_neither_numpy_nor_pydantic():
    command = [sys.executable, "-X", "importtime", "-m", "tomo_scmd", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Compare methods" in process.stdout
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic"}
