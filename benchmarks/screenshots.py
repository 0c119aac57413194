"""python -m benchmarks.screenshots: regenerate the docs' images of the demo and the app."""

import tempfile

from PIL import Image

from benchmarks.pictures import IMAGE_DIRECTORY
from tests.support.browser import create_page, launch_chromium, run_app_server
from tomo_scmd.evaluation.demo import write_demo_figure


def main() -> None:
    demo_path = IMAGE_DIRECTORY / "demo.png"
    demo_path.unlink(missing_ok=True)  # The grayscale file lacks the metadata that overwrite needs.
    write_demo_figure(demo_path, overwrite=False)
    Image.open(demo_path).convert("L").save(demo_path, optimize=True)
    with (
        tempfile.TemporaryDirectory() as data_directory,
        run_app_server(data_directory) as (_, url),
        launch_chromium() as browser,
    ):
        page = create_page(browser)
        page.goto(url)
        page.get_by_role("button", name="Table (CSV)").wait_for()
        page.wait_for_timeout(2000)  # The table renders to a canvas, with no completion event.
        page.screenshot(path=IMAGE_DIRECTORY / "app.png")


if __name__ == "__main__":
    main()
