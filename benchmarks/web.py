"""Latency of the web app in Chromium. The browser shares the CPU cores with the server."""

import statistics
import tempfile
import time

import psutil

from benchmarks.common import compile_bytecode, print_row, run_cli
from tests.support.browser import create_page, launch_chromium, run_app_server

# Returns the PSNR caption of the last method, CGLS, once it has changed and all images have loaded.
_GET_RENDERED_SCORE_JS = """([previous]) => {
    const scores = document.body.innerText.match(/CGLS [\\d.]+ dB/);
    const images = [...document.querySelectorAll('[data-testid="stMain"] img')];
    return scores && scores[0] != previous && images.length == 6 && images.every(i => i.complete)
        && scores[0];
}"""


def time_until_rendered(page, action, previous_score: str = "") -> tuple[float, str]:
    start_time = time.perf_counter()
    action()
    score = page.wait_for_function(
        _GET_RENDERED_SCORE_JS, arg=[previous_score], polling=20
    ).json_value()
    return time.perf_counter() - start_time, score


def time_session(browser, url: str) -> tuple[float, float]:
    """Return the seconds to the first result (empty browser cache) and the median per update."""
    page = create_page(browser)
    first_seconds, score = time_until_rendered(page, lambda: page.goto(url, wait_until="commit"))
    update_times = []
    for _ in range(3):
        page.get_by_role("button", name="Table (CSV)").wait_for()
        page.wait_for_timeout(1000)
        slider = page.get_by_role("slider", name="Noise level")
        seconds, score = time_until_rendered(
            page, lambda slider=slider: slider.press("ArrowRight"), score
        )
        update_times.append(seconds)
    page.context.close()
    return first_seconds, statistics.median(update_times)


def measure_volume_run(page, server: psutil.Process, passes: int, is_watched: bool) -> float:
    """Return the server's CPU seconds per pass, on the Volume step or on another."""
    page.get_by_role("textbox", name="Passes").fill(str(passes))
    page.keyboard.press("Enter")
    page.get_by_text(f"Passes = {passes}").wait_for()
    page.wait_for_selector('[data-test-script-state="notRunning"]')
    start_seconds = sum(server.cpu_times()[:2])
    page.get_by_role("button", name="Reconstruct the volume").click()
    page.get_by_role("button", name="Cancel").wait_for()
    if not is_watched:
        page.get_by_text("1 · Data").click()
        while server.cpu_percent(1.0) > 2:
            pass
        page.get_by_text("5 · Volume").click()
    page.get_by_role("button", name="Volume (TIFF)").wait_for(timeout=600_000)
    return (sum(server.cpu_times()[:2]) - start_seconds) / passes


def benchmark_watching(browser, data_directory: str) -> None:
    run_cli("simulate", "-o", f"{data_directory}/a.h5", "--rows", "32", "--noise", "0.02")
    with run_app_server(data_directory) as (server, url):
        page, process = create_page(browser), psutil.Process(server.pid)
        page.goto(f"{url}/reconstruct")
        page.get_by_label("File", exact=True).click()
        page.get_by_role("option", name="a.h5").click()
        page.get_by_text("Image settings", exact=True).click()
        page.get_by_text("5 · Volume").click()
        runs = (20, False), (60, False), (61, True)  # The first loads the kernels.
        _, unwatched, watched = (measure_volume_run(page, process, *run) for run in runs)
    ratio = watched / unwatched
    print_row(
        "A watched run over an unwatched one, in CPU time", f"{ratio:.2f}", "≤ 1.1", ratio <= 1.1
    )


def main() -> None:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as data_directory, launch_chromium() as browser:
        with run_app_server(data_directory) as (_, url):
            time_session(browser, url)  # Fills the kernel cache.
        for name, use_streamlit_cli in ("tomo-scmd app", False), ("streamlit run app.py", True):
            with run_app_server(data_directory, use_streamlit_cli=use_streamlit_cli) as (_, url):
                (cold_seconds, _), (warm_seconds, update_seconds) = (
                    time_session(browser, url),
                    time_session(browser, url),
                )
            print_row(
                f"`{name}`: first result, opened as the server starts",
                f"{cold_seconds:.1f} s",
                "≤ 3 s",
                cold_seconds <= 3,
            )
            print_row(
                f"`{name}`: first result, later sessions",
                f"{warm_seconds:.1f} s",
                "≤ 3 s",
                warm_seconds <= 3,
            )
        print_row("A changed noise level", f"{update_seconds:.2f} s", "≤ 1 s", update_seconds <= 1)
        benchmark_watching(browser, data_directory)
