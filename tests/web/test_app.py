"""Tests of the web app through Streamlit's `AppTest`, without a browser."""

import json
import os
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tifffile

import tomo_scmd as tomo
from tests.support.app_sessions import (
    REPOSITORY_ROOT,
    open_compare_page,
    open_page,
    open_scan_file,
    rerun_app,
    run_exported_code,
)
from tests.support.ground_truth import write_exchange_file
from tomo_scmd.recipe.run_settings import RunSettings
from tomo_scmd.reconstruction.run import ReconstructionRun
from tomo_scmd.web.background_run import BackgroundRun
from tomo_scmd.web.server import STREAMLIT_OPTIONS
from tomo_scmd.web.simulated_experiment import Experiment

TABS = ["Metrics", "Errors", "Zoom", "Profile", "Sinogram", "Convergence"]
STEPS = ["1 · Data", "2 · Center", "3 · Preview", "4 · Smoothing", "5 · Volume"]


@pytest.fixture
def started_runs(monkeypatch):
    """Return a list that gains one element per started reconstruction."""
    calls, original_init = [], ReconstructionRun.__init__
    monkeypatch.setattr(
        ReconstructionRun, "__init__", lambda *args: (calls.append(1), original_init(*args))[1]
    )
    return calls


def test_config_file_matches_server_options():
    def flatten_table(table, prefix=""):
        for name, value in table.items():
            yield from (
                flatten_table(value, f"{prefix}{name}.")
                if isinstance(value, dict)
                else [(prefix + name, value)]
            )

    assert (
        dict(
            flatten_table(
                tomllib.loads((REPOSITORY_ROOT / ".streamlit" / "config.toml").read_text())
            )
        )
        == STREAMLIT_OPTIONS
    )


def test_switching_tabs_uses_cached_results(started_runs):
    app = open_compare_page(size="64", noise="0.02,0.1")
    table, initial_run_count = app.dataframe[0].value, len(started_runs)
    methods = list(Experiment.from_values().method_titles.values())
    assert list(table["Method"]) == 2 * methods
    assert list(table["Level"][:: len(methods)]) == ["2% noise", "10% noise"]
    assert table["Method"][table["ssim"].idxmax()].startswith("SCMD")
    assert len(app.get("vega_lite_chart")) == 2
    for tab in TABS:
        app.session_state["compare_tab"] = tab
        rerun_app(app)
    assert len(started_runs) == initial_run_count
    app.select_slider("noise_displayed").set_value(0.05)
    assert rerun_app(app).query_params["noise"] in ("0.05,0.1", ["0.05,0.1"])
    assert len(started_runs) == initial_run_count + len(methods)


@pytest.mark.parametrize(
    "query",
    [
        {"phantom": "foam", "size": "40", "views": "33", "noise": "0.013", "baselines": ""},
        {"size": "48", "defects": "rings,metal", "baselines": "fbp", "regularizer": "tv"},
        {
            "beam": "fan",
            "size": "48",
            "model": "poisson",
            "photons": "500,1e4",
            "regularizer": "none",
        },
        {
            "size": "32",
            "regularizer": "entropy",
            "mirror": "entropy",
            "strength": "1.5",
            "baselines": "mlem,fista",
        },
    ],
)
def test_exported_code_reproduces_comparison_from_url(query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app, experiment = open_compare_page(**query), Experiment.from_values(**query)
    assert not app.error
    assert Experiment.from_values(**experiment.to_query()) == experiment
    python_table = run_exported_code(app)["comparison"].table
    cli_table = json.loads(Path("comparison/comparison.json").read_text())["table"]
    for table in python_table, cli_table:
        assert [row["psnr"] for row in table] == list(app.dataframe[0].value["psnr"])


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ({"size": "100000"}, "up to 512"),
        ({"views": "-3"}, "views"),
        ({"noise": ",".join(str(k / 99) for k in range(99))}, "up to 8"),
        ({"noise": "nan"}, "noise"),
        ({"phantom": "../picture.png"}, "shepp-logan"),
        ({"mirror": "![x](y)"}, "'![x](y)'"),
    ],
)
def test_invalid_query_shows_error_and_defaults(query, expected_message):
    app = open_compare_page(**query)
    assert expected_message in app.text[0].value
    assert app.select_slider("size").value == 128
    assert len(app.dataframe) == 1


@pytest.mark.parametrize(("regularizer", "mirror"), [("l2", "pnorm"), ("adaptive", "entropy")])
def test_sidebar_names_the_regularizer_that_runs(regularizer, mirror):
    app = open_compare_page(regularizer=regularizer, mirror=mirror, size="32", baselines="")
    assert "cannot be paired" in app.info[0].value
    assert app.selectbox("regularizer").value == "tv"
    assert "--regularizer tv" in app.code[0].value


def test_fista_and_objective_follow_the_regularizer_and_strength():
    app = open_compare_page(regularizer="l2", strength="30", size="32", baselines="fista,cgls")
    table = app.dataframe[0].value.set_index("Method")
    assert table.psnr["FISTA"] == pytest.approx(table.psnr["SCMD"], abs=0.3)
    assert table.objective["CGLS"] > 1.2 * table.objective[["SCMD", "FISTA"]].max()


def test_fan_beam_gets_a_complete_arc_and_link_keeps_the_tab():
    app = open_compare_page(size="32", baselines="", tab="convergence", upload="true")
    assert "uploaded image" in app.info[0].value
    assert any("start from FBP" in caption.value for caption in app.caption)
    app.radio("beam").set_value("fan")
    assert rerun_app(app).slider("arc").value == 360
    app.slider("arc").set_value(180)
    assert any("misses some directions" in caption.value for caption in rerun_app(app).caption)
    query = {name: np.ravel(value)[0] for name, value in app.query_params.items()}
    assert (query["arc"], query["tab"]) == ("180", "convergence")


def test_paper_page_warns_of_an_unstable_step_size_from_a_link():
    app = open_page("paper_page", paper_step="20", paper_seeds="1")
    assert "unstable" in app.warning[0].value
    assert not app.success


def test_exported_code_reproduces_paper_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = open_page("paper_page")
    app.slider("paper_seeds").set_value(1)
    app.slider("paper_noise").set_value(10)
    app.select_slider("paper_step").set_value(0.5)
    assert "μ = 0.5" in rerun_app(app).success[0].value
    run_exported_code(app)
    table = json.loads(Path("paper/comparison.json").read_text())["table"]
    assert [row["error"] for row in table] == list(app.dataframe[0].value["error"])


def test_all_steps_render_and_exported_code_reproduces_volume(data_directory, started_runs):
    write_exchange_file(data_directory / "it's; a $scan.h5", rows=20)
    app = open_scan_file("it's; a $scan.h5")
    assert {widget.key for widget in [*app.text_input, *app.selectbox]} > {
        f"set_{name}" for name in tomo.Recipe.model_fields.keys() - RunSettings.model_fields
    }
    for step in STEPS[:4]:
        app.session_state["step"] = step
        assert not rerun_app(app).error
    initial_run_count = len(started_runs)
    app.slider("zoom_from_3").set_value(5)
    rerun_app(app)
    assert len(started_runs) == initial_run_count
    app.button("use_smoothing_3").click()
    assert rerun_app(app).text_input("set_smoothing").value == "2"
    app.session_state["step"] = STEPS[4]
    next(button for button in rerun_app(app).button if "volume" in button.label).click()
    run = rerun_app(app).session_state["volume"][0]
    while run.is_running:
        time.sleep(0.05)
    assert (
        run.result.recipe.strength
        == 2 * tomo.reconstruct(data_directory / "it's; a $scan.h5", passes=1).recipe.strength
    )
    np.testing.assert_array_equal(
        run_exported_code(rerun_app(app))["result"].image, run.result.image
    )
    np.testing.assert_array_equal(tifffile.imread("image.tif"), run.result.image)


def test_center_resets_when_file_changes(data_directory):
    write_exchange_file(data_directory / "other.h5", center=30)
    app = open_scan_file("scan.h5")
    app.session_state["step"] = STEPS[1]
    rerun_app(app).button("use_center_4").click()
    assert "center 40." in rerun_app(app).text[0].value
    app.selectbox("file").set_value("other.h5")
    assert float(rerun_app(app).text[0].value.split()[-1]) == pytest.approx(30, abs=0.2)


def test_center_resets_when_switching_from_upload(data_directory):
    app = open_scan_file("scan.h5")
    app.radio("scan_source").set_value("Upload")
    rerun_app(app).file_uploader[0].upload("mine.h5", (data_directory / "scan.h5").read_bytes())
    rerun_app(app).text_input("set_center").set_value("0")
    app.session_state["step"] = STEPS[1]
    assert rerun_app(app).main.text[0].value.endswith("center 0")
    assert not app.error
    app.radio("scan_source").set_value("Data folder")
    assert "center 36." in rerun_app(app).text[0].value


def test_non_utf8_filename_is_listed_with_replacement_character(data_directory):
    (data_directory / os.fsdecode(b"5\xb5m.h5")).touch()
    assert open_page("reconstruct_page").selectbox("file").options == ["5?m.h5", "scan.h5"]


@pytest.mark.parametrize(
    ("shape", "is_valid"), [((20, 20, 1), True), ((1, 20, 20), True), ((20, 20, 2), False)]
)
def test_uploaded_array_must_be_2d_after_squeezing(shape, is_valid, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(shape))
    app = open_compare_page(size="32", photons="100")
    assert "100 photons" in app.caption[0].value
    app.file_uploader[0].upload("mine.npy", (tmp_path / "a.npy").read_bytes())
    assert len(rerun_app(app).error) == (not is_valid)


def test_disconnected_run_is_canceled_when_another_is_queued(data_directory):
    def load_scan():
        return tomo.load(data_directory / "scan.h5")

    disconnected_run = BackgroundRun(load_scan, {"passes": 100_000}, lambda: False)
    while disconnected_run.preview_image is None:
        time.sleep(0.01)
    connected_run = BackgroundRun(load_scan, {}, lambda: True)
    while connected_run.is_running:
        time.sleep(0.01)
    assert disconnected_run.is_canceled
    assert connected_run.result.image.shape == (3, 64, 64)


def test_invalid_files_and_settings_show_errors(data_directory):
    (data_directory / "bad.h5").write_text("not HDF5")
    app = open_scan_file("bad.h5")
    assert "cannot be read" in app.text[0].value
    app.selectbox("file").set_value("scan.h5")
    for size, expected_message in ("big", "an integer"), ("60000", "B of memory"):
        rerun_app(app).text_input("set_size").set_value(size)
        assert expected_message in rerun_app(app).text[-1].value


def test_symlinks_outside_data_directory_are_not_listed(data_directory):
    write_exchange_file(data_directory.parent / "outside.h5")
    (data_directory / "link.h5").symlink_to(data_directory.parent / "outside.h5")
    (data_directory / "up").symlink_to(data_directory.parent)
    assert open_page("reconstruct_page").selectbox("file").options == ["scan.h5"]


def test_paths_in_settings_are_restricted_to_data_directory(data_directory):
    for directory in data_directory, data_directory.parent:
        np.save(directory / "mask.npy", np.ones((3, 64, 64)))
    app = open_scan_file("scan.h5")
    app.text_input("set_mask").set_value("mask.npy")
    assert not rerun_app(app).error
    for name in "mask", "flats":
        app.text_input("set_mask").set_value("")
        app.text_input(f"set_{name}").set_value("../mask.npy")
        assert "outside the" in rerun_app(app).text[-1].value


def test_tiff_series_uploads_with_flat_and_angles(data_directory, tmp_path):
    data, _ = write_exchange_file(data_directory / "scan.h5", views=24)
    app = open_page("reconstruct_page")
    app.radio("scan_source").set_value("Upload")
    uploader = rerun_app(app).file_uploader[0]
    for name, frame in [
        *((f"p_{k}", 900 * np.exp(-view)) for k, view in enumerate(data)),
        ("flat", 900 + 0 * data[0]),
    ]:
        tifffile.imwrite(tmp_path / "frame.tif", frame.astype(np.float32))
        uploader.upload(f"{name}.tif", (tmp_path / "frame.tif").read_bytes())
    uploader.upload("angles.txt", "\n".join(str(7.5 * k) for k in range(24)).encode())
    assert "24 views of 3 × 64 pixels; center 36." in rerun_app(app).main.text[0].value
    assert not app.error
