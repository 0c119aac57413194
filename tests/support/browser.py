"""Start the app on loopback and launch the system's Chromium, for tests and benchmarks."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

REPOSITORY_ROOT = Path(__file__).parents[2]
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextlib.contextmanager
def run_app_server(data_directory, *, use_streamlit_cli=False):
    """Start the app and yield its process and URL.

    The working directory is `data_directory`, outside the checkout. `use_streamlit_cli` starts the
    app with `streamlit run app.py` instead of `tomo-scmd app`.
    """
    with socket.create_server(("127.0.0.1", 0)) as port_socket:
        port = port_socket.getsockname()[1]
    arguments = ["tomo_scmd", "app", "--port", port, "--data", data_directory]
    if use_streamlit_cli:
        arguments = [
            "streamlit",
            "run",
            REPOSITORY_ROOT / "app.py",
            "--server.port",
            port,
            "--",
            "--data",
            data_directory,
        ]
    environment = os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"}
    server = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=data_directory,
        env=environment,
        stdout=subprocess.DEVNULL,
    )
    try:
        for _ in range(1200):
            assert server.poll() is None, (
                f"The server exited at startup with code {server.returncode}."
            )
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield server, f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_OFFLINE_FLAGS)


def create_context(browser, **options):
    """Return a context with an empty cache and a laptop viewport. Each page is an app session."""
    context = browser.new_context(viewport={"width": 1366, "height": 800}, **options)
    context.set_default_timeout(120_000)  # The first session may have to compile kernels.
    return context


def create_page(browser, **options):
    return create_context(browser, **options).new_page()
