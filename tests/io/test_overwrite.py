"""The overwrite rule, for every kind of output against every kind of existing file."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

import tomo_scmd as tomo
from tests.support.ground_truth import write_exchange_file
from tomo_scmd.io.writers.identification import identify_output

FBP = "--method fbp --rows 0"
COMPARE = "compare --size 16 --views 12 --methods fbp"
COMMANDS = {
    "result": f"reconstruct scan.h5 {FBP}",
    "preview": f"reconstruct scan.h5 {FBP} --preview",
    "simulated scan": "simulate --size 16 --views 12",
    "comparison": COMPARE,
    "demo figure": "demo",
}
SUFFIXES = {
    "result": (".tif", ".h5", ".npy", ".png"),
    "preview": (".png", ".pdf"),
    "simulated scan": (".h5", ".hdf"),
    "comparison": (".csv", ".json", ".png", ".pdf"),
    "demo figure": (".png", ".pdf"),
}
OUTPUTS = [(kind, f"a{suffix}") for kind in SUFFIXES for suffix in SUFFIXES[kind]]


def write_user_file(path):
    """Write a valid file of the suffix's format whose metadata mentions tomo-scmd."""
    text, values = json.dumps({"tomo-scmd": "to do", "recipe": "none"}), np.ones((9, 9), np.uint8)
    match Path(path).suffix:
        case ".h5" | ".hdf":
            write_exchange_file(path)
            with h5py.File(path, "a") as file:
                file.attrs["tomo-scmd"] = text
        case ".tif":
            tifffile.imwrite(path, values, imagej=True, metadata={"Info": text})
        case ".npy":
            np.save(path, values)
        case ".png":
            metadata = PngImagePlugin.PngInfo()
            metadata.add_text("tomo-scmd", text)
            Image.fromarray(values).save(path, pnginfo=metadata)
        case ".pdf":
            Figure().savefig(path, metadata={"Subject": text})
        case _:
            Path(path).write_text(text)


def assert_not_replaced(run_cli, command, path, message):
    content = Path(path).read_bytes()
    status, text = run_cli(f"{command} --overwrite")
    assert (status, message in text) == (1, True), text
    assert Path(path).read_bytes() == content


@pytest.mark.parametrize(("kind", "name"), OUTPUTS)
def test_a_file_without_a_record_is_never_replaced(run_cli, kind, name):
    write_user_file(name)
    assert_not_replaced(run_cli, f"{COMMANDS[kind]} -o {name}", name, "no tomo-scmd record")


@pytest.mark.parametrize(("kind", "name"), OUTPUTS)
def test_an_output_is_replaced_only_by_its_own_kind(run_cli, kind, name):
    command = f"{COMMANDS[kind]} -o {name}"
    assert run_cli(command)[0] == 0
    assert identify_output(name) == kind
    for other_kind, other_name in OUTPUTS:
        if other_name == name and other_kind != kind:
            assert_not_replaced(
                run_cli, f"{COMMANDS[other_kind]} -o {name}", name, f"it is a {kind}"
            )
    os.utime(name, (1, 1))
    assert "exists already" in run_cli(command)[1]
    assert run_cli(f"{command} --overwrite")[0] == 0
    assert os.stat(name).st_mtime > 1


@pytest.mark.parametrize(
    "name", ["summary.json", "summary.html", "summary-previews/scan.tif.slice.png"]
)
def test_a_summary_does_not_replace_a_user_file(run_cli, name):
    Path("out/summary-previews").mkdir(parents=True)
    write_user_file(f"out/{name}")
    assert_not_replaced(
        run_cli, f"{COMMANDS['result']} -o out", f"out/{name}", "no tomo-scmd record"
    )


def test_a_comparison_and_a_summary_do_not_replace_each_other(run_cli):
    assert run_cli(f"{COMMANDS['result']} -o out")[0] == 0
    assert_not_replaced(
        run_cli, f"{COMPARE} -o out/summary.json", "out/summary.json", "is a summary"
    )
    assert run_cli(f"{COMPARE} -o b/summary.json")[0] == 0
    assert_not_replaced(run_cli, f"{COMMANDS['result']} -o b", "b/summary.json", "is a comparison")


@pytest.mark.parametrize("create_link", [None, os.symlink, os.link])
@pytest.mark.parametrize("option", ["--recipe", "--mask"])
def test_a_result_that_the_command_reads_is_not_replaced(run_cli, create_link, option):
    assert run_cli(f"{COMMANDS['result']} -o a.tif")[0] == 0
    if create_link:
        create_link("a.tif", "link.tif")
    command = f"reconstruct scan.h5 --rows 0 {option} {'link.tif' if create_link else 'a.tif'}"
    assert_not_replaced(run_cli, f"{command} -o a.tif", "a.tif", "is read from it")


@pytest.mark.parametrize("name", ["scan.tif", "scan.zarr", "scan"])
@pytest.mark.parametrize("uses_output", [False, True])
def test_the_result_of_another_scan_is_never_replaced(run_cli, name, uses_output):
    def save_result(scan_path):
        scan = tomo.load(scan_path, rows=0)
        if uses_output:
            tomo.reconstruct(scan, method="fbp", output=f"out/{name}", overwrite=True)
        else:
            tomo.reconstruct(scan, method="fbp").save(f"out/{name}", overwrite=True)

    write_exchange_file("other.h5", center=30)
    save_result("other.h5")
    save_result("other.h5")
    with pytest.raises(tomo.FileError, match="another scan"):
        save_result("scan.h5")
    format = {"scan.tif": "tiff", "scan.zarr": "zarr", "scan": "tiff-slices"}[name]
    status, text = run_cli(f"{COMMANDS['result']} -o out --format {format} --overwrite")
    assert (status, "another scan" in text) == (1, True)
    assert round(tomo.load_recipe(f"out/{name}").center) == 30


def test_a_result_is_replaced_from_its_saved_or_moved_scan(run_cli):
    tomo.reconstruct(tomo.load("scan.h5"), method="fbp").save("out/scan.tif")
    assert run_cli("reconstruct scan.h5 -o b.tif --recipe out/scan.tif")[0] == 0
    assert run_cli(f"{COMMANDS['result']} -o out --overwrite")[0] == 0
    Path("archive").mkdir()
    shutil.move("scan.h5", "archive")
    assert run_cli(f"reconstruct archive/scan.h5 {FBP} -o out --overwrite")[0] == 0


def test_a_result_without_an_origin_is_replaced_only_under_an_explicit_name(run_cli):
    result = tomo.reconstruct(tomo.load("scan.h5"), method="fbp")
    dataclasses.replace(result, origin=None).save("out/scan.tif")
    assert_not_replaced(
        run_cli, f"{COMMANDS['result']} -o out", "out/scan.tif", "names no scan file"
    )
    assert run_cli(f"{COMMANDS['result']} -o out/scan.tif --overwrite")[0] == 0


def test_one_slice_of_a_result_is_not_replaced(run_cli):
    tomo.reconstruct("scan.h5", method="fbp", output="slices")
    path = "slices/slice_0001.tif"
    assert_not_replaced(run_cli, f"{COMMANDS['result']} -o {path}", path, "one slice")


def test_an_empty_file_is_replaced_with_overwrite(run_cli):
    Path("a.tif").touch()
    assert run_cli(f"{COMMANDS['result']} -o a.tif")[0] == 1
    assert run_cli(f"{COMMANDS['result']} -o a.tif --overwrite")[0] == 0


def test_a_scan_whose_metadata_mentions_the_package_is_read(run_cli):
    frames = tomo.load("scan.h5").stack
    metadata = {"Info": "Exported for tomo-scmd"}
    tifffile.imwrite("stack.tif", frames, imagej=True, metadata=metadata)
    assert tomo.load("stack.tif", angles_deg="0:178", logarithm=False).data.shape == frames.shape
