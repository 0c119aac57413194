"""The Reconstruct page keeps the user's work, and shows what was done to the scan."""

import io
import json
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import tomo_scmd as tomo
from tests.support.app_sessions import open_page, open_scan_file, rerun_app, run_exported_code
from tests.support.ground_truth import write_exchange_file
from tomo_scmd.io.writers.registry import read_record
from tomo_scmd.web import viewer
from tomo_scmd.web.export_content import save_to_bytes
from tomo_scmd.web.remedies import translate_remedy
from tomo_scmd.web.scan_file import ScanFile


def click_button(app, label):
    next(button for button in app.button if button.label.startswith(label)).click()
    return rerun_app(app)


def wait_for_task(app, task):
    while task.is_running:
        time.sleep(0.02)
    return rerun_app(app)


def reconstruct_volume(app, **settings):
    app.session_state["step"] = "5 · Volume"
    for name, text in settings.items():
        app.text_input(f"set_{name}").set_value(text)
    click_button(rerun_app(app), "Reconstruct the volume")
    return wait_for_task(app, app.session_state["volume"].run)


def get_page_text(app):
    return "\n".join(element.value for element in app.main.text)


def list_viewer_titles(app):
    layout = json.loads(app.get("plotly_chart")[0].proto.spec)["layout"]
    return [annotation["text"][3:-4] for annotation in layout["annotations"]]


def encode_tiff(frame):
    tifffile.imwrite(buffer := io.BytesIO(), frame.astype(np.float32))
    return buffer.getvalue()


def test_volume_survives_reload_failure_and_early_cancellation(data_directory, monkeypatch):
    write_exchange_file(data_directory / "other.h5")
    app = reconstruct_volume(open_scan_file("scan.h5"), smoothing="2")
    volume = app.session_state["finished_volume"]
    assert "fits the data" in app.success[0].value
    assert list_viewer_titles(app) == ["SCMD", "FBP"]

    app = open_page("reconstruct_page", **app.query_params)
    assert (app.selectbox("file").value, app.text_input("set_smoothing").value) == ("scan.h5", "2")
    assert list_viewer_titles(app) == ["SCMD", "FBP"]
    assert not app.warning

    assert reconstruct_volume(app, size="60000").error
    assert app.session_state["finished_volume"] is volume
    app.selectbox("file").set_value("other.h5")
    assert not rerun_app(app).error

    def load_after_cancellation(file, settings):
        while not runs or not runs[0].is_canceled:
            time.sleep(0.01)
        return tomo.load(file.path)

    runs = []
    monkeypatch.setattr(ScanFile, "load_all_slices", load_after_cancellation)
    runs.append(click_button(app, "Reconstruct the volume").session_state["volume"].run)
    wait_for_task(click_button(app, "Cancel"), runs[0])
    assert app.info[0].value == "Canceled."
    assert "reconstructed from scan.h5" in get_page_text(app)


def test_unknown_workspace_starts_empty(data_directory):
    app = open_page("reconstruct_page", workspace="expired")
    assert "no longer kept" in app.info[0].value
    assert app.query_params["workspace"] not in ("expired", ["expired"])


def test_each_scan_has_its_own_settings(data_directory):
    write_exchange_file(data_directory / "other.h5")
    app = open_scan_file("scan.h5")
    app.session_state["step"] = "1 · Data"
    app.text_input("set_size").set_value("32")
    assert "Changed settings: Size = 32" in get_page_text(rerun_app(app))
    app.selectbox("file").set_value("other.h5")
    assert rerun_app(app).text_input("set_size").value == ""
    app.selectbox("file").set_value("scan.h5")
    assert rerun_app(app).text_input("set_size").value == "32"
    assert click_button(app, "Reset all").text_input("set_size").value == ""


def test_added_flat_keeps_upload_and_settings_and_command_gives_the_file(
    data_directory, monkeypatch
):
    data, _ = write_exchange_file(data_directory / "scan.h5", views=24)
    files = {f"p_{k}.tif": encode_tiff(900 * np.exp(-view)) for k, view in enumerate(data)}
    app = open_page("reconstruct_page")
    app.radio("scan_source").set_value("Upload")
    for name, content in files.items():
        (rerun_app(app) if name == "p_0.tif" else app).file_uploader[0].upload(name, content)
    rerun_app(app).text_input("set_angles_deg").set_value("--angles-deg=0:172.5")
    rerun_app(app).radio("scan_source").set_value("Data folder")  # This discards the uploader.
    rerun_app(app).radio("scan_source").set_value("Upload")
    files["flat.tif"] = encode_tiff(900 + 0 * data[0])
    rerun_app(app).file_uploader[0].upload("flat.tif", files["flat.tif"])
    assert rerun_app(app).sidebar.text[0].value == "25 files"
    assert "no flats" not in get_page_text(app)

    reconstruct_volume(app).selectbox("format").set_value("HDF5")
    app.selectbox("bits").set_value(16)
    Path("mine").mkdir()
    monkeypatch.chdir("mine")
    for name, content in files.items():
        Path(name).write_bytes(content)
    expected = app.session_state["volume"].run.result.image
    np.testing.assert_array_equal(run_exported_code(rerun_app(app))["result"].image, expected)
    assert read_record("image.h5")["scaling"] is not None


def test_volume_that_exceeds_the_memory_runs_to_a_file_and_is_assessed(data_directory, monkeypatch):
    def refuse_scan(file, settings):
        raise tomo.DeviceError("Too large.")

    monkeypatch.setattr(ScanFile, "load_all_slices", refuse_scan)
    app = reconstruct_volume(open_scan_file("scan.h5"))
    (path,) = Path("volumes").iterdir()
    assert str(path) in get_page_text(app)
    assert list_viewer_titles(app) == ["SCMD", "FBP"]
    np.testing.assert_array_equal(run_exported_code(app)["result"].image, tifffile.imread(path))
    click_button(app, "Assess")
    wait_for_task(app, app.session_state["volume"].assessments[0])
    assert list(app.table[0].value["Radius"])[:2] == ["1.5 voxels", "2.5 voxels"]


def test_run_to_a_file_reads_only_the_permitted_directory(data_directory):
    np.save("flat.npy", np.ones((3, 64)))
    settings = {"format": "tiff", "flats": str(Path("flat.npy").absolute())}
    with pytest.raises(tomo.FileError, match="outside the"):
        ScanFile(data_directory, Path("scan.h5")).write_volume(settings, Path("out"), print)


def test_correction_has_a_switch_and_a_before_image(data_directory):
    with h5py.File(data_directory / "scan.h5", "r+") as file:
        file["exchange/data"][30, :, 30] = 60_000
    app = open_scan_file("scan.h5")
    assert app.toggle("correct_Zingers").value
    app.selectbox("reference").set_value("Zingers")
    assert list_viewer_titles(rerun_app(app)) == ["Zingers: after", "Zingers: before"]
    after, before = (
        trace["z"] for trace in json.loads(app.get("plotly_chart")[0].proto.spec)["data"]
    )
    assert after != before
    app.toggle("correct_Zingers").set_value(False)
    assert rerun_app(app).text_input("set_zingers").value == "none"
    assert json.loads(app.get("plotly_chart")[0].proto.spec)["data"][0]["z"] == before
    app.toggle("correct_Zingers").set_value(True)
    assert rerun_app(app).text_input("set_zingers").value == ""


def test_suggested_angles_are_applied_by_a_button(real_data, monkeypatch):
    monkeypatch.setattr("sys.argv", ["app.py", "--data", str(real_data / "dls_i13_tiff")])
    app = open_page("reconstruct_page")
    app.session_state["step"] = "1 · Data"
    app.selectbox("file").select_index(0)
    assert "--" not in get_page_text(rerun_app(app))
    assert "91 views" in get_page_text(click_button(app, "Use this setting"))
    assert not app.error


@pytest.mark.parametrize(
    ("message", "expected", "suggestions"),
    [
        (
            "So, pass angles_deg as --angles-deg=-8.2:9.5.",
            "So, set “Angles deg” = -8.2:9.5.",
            {"angles_deg": "-8.2:9.5"},
        ),
        (
            "Select one with dataset, as in --dataset=/a b. It has 2.",
            "Select one with “Dataset” = /a b. It has 2.",
            {"dataset": "/a b"},
        ),
        ("Pass angles_deg (--angles-deg) or --image-key.", "Set “Angles deg” or “Image key”.", {}),
        ("a--b.h5 is missing.", "a--b.h5 is missing.", {}),
    ],
)
def test_remedies_name_the_sidebar_settings(message, expected, suggestions):
    assert translate_remedy(message) == (expected, suggestions)


def test_format_of_two_files_downloads_as_one_archive():
    result = tomo.reconstruct(
        tomo.simulate("foam", tomo.ParallelBeam([0, 60, 120], 8)), method="fbp"
    )
    archive = zipfile.ZipFile(io.BytesIO(save_to_bytes(result.save, ".raw", "a")))
    assert {"a.raw", "a.vgi"} <= set(archive.namelist())


@pytest.mark.parametrize("shape", [(7, 7), (40, 3000), (5000, 5000)])
def test_profile_and_zoom_stay_in_the_image(shape):
    for y, x, angle in np.random.default_rng(0).integers([0, 0, -90], [*shape, 91], (20, 3)):
        (y0, x0), (y1, x1) = ends = viewer.clip_line(shape, y, x, angle)
        assert (y0 - y1) * np.cos(np.radians(angle)) == pytest.approx(
            (x1 - x0) * np.sin(np.radians(angle)), abs=1e-6
        )
        assert np.minimum(ends, np.subtract(shape, 1) - ends).min(axis=1) == pytest.approx(
            [0, 0], abs=1e-6
        )
        for indices, center, length in zip(
            viewer.select_region(shape, (y, x), 2), (y, x), shape, strict=True
        ):
            assert 0 <= indices.start <= center < indices.stop <= length
            assert len(indices) <= 1024
