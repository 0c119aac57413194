"""End-to-end tests of the web app in Chromium."""

import csv
import functools
import re

import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image

import tomo_scmd as tomo
from tests.support.browser import CHROMIUM_PATH, create_context, launch_chromium, run_app_server
from tests.support.ground_truth import compute_relative_error, make_angles, write_exchange_file

pytestmark = pytest.mark.skipif(
    not CHROMIUM_PATH, reason="the browser tests need Chromium on the PATH"
)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def url(data_directory):
    with run_app_server(data_directory) as (_, url):
        yield url


@pytest.fixture(scope="module")
def context():
    """Yield a browser context shared by all tests, so that the app's scripts are cached."""
    with launch_chromium() as browser:
        yield create_context(browser)


@pytest.fixture
def page(context):
    page = context.new_page()
    yield page
    assert page.get_by_test_id("stException").count() == 0
    page.close()


def download_file(page, label, output_directory):
    page.get_by_role("button", name=label).wait_for()
    page.wait_for_selector('[data-test-script-state="notRunning"]')
    with page.expect_download() as download_info:
        page.get_by_role("button", name=label).click()
    download_info.value.save_as(path := output_directory / download_info.value.suggested_filename)
    return path


@functools.cache
def compute_scmd_psnr(phantom="shepp-logan", noise=0.03):
    scan = tomo.simulate(phantom, tomo.ParallelBeam(make_angles(60), 128))
    return tomo.compare(scan, "scmd", noise=noise).table[0]["psnr"]


@pytest.mark.parametrize("use_streamlit_cli", [False, True])
def test_app_listens_on_loopback_and_makes_no_external_requests(
    page, data_directory, use_streamlit_cli
):
    with run_app_server(data_directory, use_streamlit_cli=use_streamlit_cli) as (server, url):
        external_requests = []
        page.route(
            lambda request_url: not request_url.startswith(url),
            lambda route: (external_requests.append(route.request.url), route.abort()),
        )
        page.goto(url)
        page.get_by_role("button", name="Table (CSV)").wait_for()
        listening_sockets = [
            connection
            for connection in psutil.Process(server.pid).net_connections()
            if connection.status == "LISTEN"
        ]
        assert {connection.laddr.ip for connection in listening_sockets} == {"127.0.0.1"}
        assert external_requests == []


def test_compare_page_synchronizes_slider_and_url(page, url, tmp_path):
    page.goto(url)
    page.get_by_text(f"SCMD {compute_scmd_psnr():.1f} dB").wait_for()
    page.get_by_role("slider", name="Noise level").press("ArrowRight")
    expected_psnr = compute_scmd_psnr(noise=0.05)
    page.get_by_text(f"SCMD {expected_psnr:.1f} dB").wait_for()
    page.wait_for_url(re.compile(r"noise=0\.05"))
    page.go_back()
    page.get_by_text(f"SCMD {compute_scmd_psnr():.1f} dB").wait_for()
    page.goto(f"{url}?noise=0.05")
    page.get_by_text(f"SCMD {expected_psnr:.1f} dB").wait_for()
    row = next(
        csv.DictReader(download_file(page, "Table (CSV)", tmp_path).read_text().splitlines())
    )
    assert float(row["psnr"]) == pytest.approx(expected_psnr)
    page.get_by_text("Convergence").click()
    page.get_by_test_id("stVegaLiteChart").nth(1).get_by_text("Seconds", exact=True).wait_for()


def test_compare_page_uses_uploaded_image_until_removed(page, url, tmp_path):
    Image.fromarray(np.pad(np.full((20, 30), 200, np.uint8), 15)).save(path := tmp_path / "box.png")
    page.goto(url)
    page.get_by_role("button", name="Table (CSV)").wait_for()
    page.get_by_role("button", name="Or upload an image").click()
    page.locator("input[type=file]").set_input_files(path)
    psnr_caption = page.get_by_text(f"SCMD {compute_scmd_psnr(path):.1f} dB")
    psnr_caption.wait_for()
    page.get_by_role("link", name="The paper").click()
    page.get_by_text("SCMD selected iterate").wait_for()
    page.get_by_role("link", name="Compare").click()
    psnr_caption.wait_for()
    page.get_by_role("button", name="Remove this upload").click()
    page.get_by_text(f"SCMD {compute_scmd_psnr():.1f} dB").wait_for()


def test_settings_persist_across_page_navigation(page, url):
    page.goto(f"{url}?phantom=sparse&noise=0.1")
    psnr_caption = page.get_by_text(f"SCMD {compute_scmd_psnr('sparse', 0.1):.1f} dB")
    psnr_caption.wait_for()
    page.get_by_role("link", name="Reconstruct").click()
    page.get_by_text("Choose a scan in the sidebar").wait_for()
    page.wait_for_selector('[data-test-script-state="notRunning"]')
    page.get_by_role("link", name="Compare").click()
    psnr_caption.wait_for()
    page.wait_for_url(re.compile("phantom=sparse"))


def test_poisson_levels_persist_and_compare_path_opens(page, url):
    page.goto(f"{url}/compare?size=32&baselines=")
    page.get_by_role("button", name="Table (CSV)").wait_for()
    page.get_by_text("Poisson", exact=True).click()
    page.get_by_text("with 3,000 photons").wait_for()
    page.get_by_role("slider", name="Photons per ray").press("ArrowRight")
    page.get_by_text("with 10,000 photons").wait_for()
    page.get_by_text("Gaussian", exact=True).click()
    page.get_by_text("with 3% noise").wait_for()
    page.get_by_role("link", name="Reconstruct").click()
    page.get_by_text("Choose a scan in the sidebar").wait_for()
    page.get_by_role("link", name="Compare").click()
    page.get_by_text("with 3% noise").wait_for()
    page.get_by_text("Poisson", exact=True).click()
    page.get_by_text("with 10,000 photons").wait_for()
    page.wait_for_url(re.compile("size=32"))


def test_paper_page_downloads_figure(page, url, tmp_path):
    page.goto(url)
    page.get_by_role("link", name="The paper").click()
    page.get_by_text("SCMD selected iterate").wait_for()
    assert Image.open(download_file(page, "Figure (PNG)", tmp_path)).width > 1000


def test_uploaded_scan_reconstructs_to_downloadable_volume(page, url, tmp_path):
    _, truth = write_exchange_file(path := tmp_path / "**my** <b>scan.h5")
    page.goto(f"{url}/reconstruct")
    page.get_by_text("Upload", exact=True).first.click()
    page.locator("input[type=file]").set_input_files(path)
    page.get_by_text("**my** <b>scan.h5: 72 views of 3 × 64 pixels; center 36.").wait_for()
    page.get_by_text("5 · Volume").click()
    page.get_by_role("button", name="Reconstruct the volume").click()
    volume = tifffile.imread(download_file(page, "Volume (TIFF)", tmp_path))
    assert compute_relative_error(volume, truth) < 0.07
    page.reload()
    page.locator(".js-plotly-plot").hover(position={"x": 200, "y": 250})
    page.get_by_text(re.compile(r"at column \d+, row \d+")).wait_for()
    recipe = tomo.load_recipe(download_file(page, "Recipe", tmp_path))
    np.testing.assert_array_equal(
        tomo.reconstruct(tomo.load(path, recipe=recipe), recipe=recipe).image, volume
    )


def test_volume_run_shows_preview_and_can_be_canceled(page, url, data_directory):
    write_exchange_file(data_directory / "long.h5")
    page.goto(f"{url}/reconstruct")
    page.get_by_label("File", exact=True).click()
    page.get_by_role("option", name="long.h5").click()
    page.get_by_text("Image settings", exact=True).click()
    page.get_by_role("textbox", name="Passes").fill("100000")
    page.get_by_role("textbox", name="Passes").press("Enter")
    page.get_by_text("5 · Volume").click()
    page.get_by_role("button", name="Reconstruct the volume").click()
    page.get_by_text("The middle slice").wait_for()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_text("Canceled. This is the image after pass").wait_for()


def test_concurrent_sessions_have_independent_results(context, url):
    cases = [("ellipses", 0.01), ("grains", 0.02), ("foam", 0.05), ("resolution", 0.1)]
    pages = [context.new_page() for _ in cases]
    for page, (phantom, noise) in zip(pages, cases, strict=True):
        page.goto(
            f"{url}?phantom={phantom}&noise={noise}&baselines=sirt,mlem,fista", wait_until="commit"
        )
    for page, case in zip(pages, cases, strict=True):
        page.get_by_text(f"SCMD {compute_scmd_psnr(*case):.1f} dB").wait_for()
        page.get_by_role("button", name="Table (CSV)").wait_for()
        page.close()
