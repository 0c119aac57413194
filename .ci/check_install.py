"""Smoke-test an installation of the last commit: python .ci/check_install.py [SCAN]

The package is installed without extras, from a wheel and from a git URL, into empty environments
outside the checkout. Each is made read-only, and then runs the demo, a reconstruction and the app.
"""

import contextlib
import os
import socket
import stat
import subprocess
import sys
import tempfile
import time
import urllib.request
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOTH_FILE = ROOT.parent / "shared" / "data" / "aps_tooth" / "tooth.h5"
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
# File permissions apply to root only after it drops CAP_DAC_OVERRIDE.
UNPRIVILEGED_PREFIX = (
    ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if IS_ROOT else []
)

PYTHON_CHECKS = """
import os, pathlib, sys
import tomo_scmd as tomo
from streamlit.testing.v1 import AppTest

package = pathlib.Path(tomo.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed one"
assert (package / "py.typed").is_file(), "py.typed is missing"
assert os.name == "nt" or not os.access(package, os.W_OK), "the package is writable"
assert tomo.load_result("image.tif").image.max() > 0, "the image is empty"
page = AppTest.from_file(package / "web" / "script" / "app.py", default_timeout=600).run()
assert not page.exception and not page.error, (page.exception, page.error)
assert page.get("download_button"), "the app's first page has no result"
"""


def run_command(*arguments: object, **options: object) -> subprocess.CompletedProcess:
    return subprocess.run(list(map(str, arguments)), check=True, **options)


def check_installation(bin_directory: Path, home: Path, scan: Path | None) -> None:
    excluded_prefixes = ("PYTHON", "NUMBA_", "XDG_")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    process_options = {"cwd": home, "env": environment | {"HOME": str(home)}}
    command = [*UNPRIVILEGED_PREFIX, str(bin_directory / "tomo-scmd")]
    run_command(*command, "demo", **process_options)
    second_run = run_command(
        *command, "demo", "--overwrite", capture_output=True, **process_options
    )
    assert b"Compiling" not in second_run.stderr, "the kernels were not cached"
    if scan is None:
        scan = home / "scan.h5"
        run_command(*command, "simulate", "-o", scan, "--noise", 0.02, **process_options)
    run_command(*command, "reconstruct", scan, "-o", "image.tif", **process_options)
    run_command(
        *UNPRIVILEGED_PREFIX, bin_directory / "python", "-c", PYTHON_CHECKS, **process_options
    )
    process_options["env"]["STREAMLIT_SERVER_HEADLESS"] = "true"
    check_app_starts(command, process_options)


def check_app_starts(command: list[str], process_options: dict) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([*command, "app", "--port", str(port)], **process_options) as server:
        try:
            for _ in range(240):
                assert server.poll() is None, "the app exited during startup"
                with (
                    contextlib.suppress(OSError),
                    proxyless_opener.open(f"http://127.0.0.1:{port}"),
                ):
                    return
                time.sleep(0.5)
            raise TimeoutError("the app did not respond within 120 s")
        finally:
            server.kill()


def main() -> None:
    scan = (
        Path(sys.argv[1]).resolve() if sys.argv[1:] else TOOTH_FILE if TOOTH_FILE.exists() else None
    )
    url = f"git+{ROOT.as_uri()}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory).resolve()
        run_command(
            sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", directory, url
        )
        for source_type, source in ("wheel", next(directory.glob("*.whl"))), ("git", url):
            print(f"Installing {source}", flush=True)
            venv.create(directory / source_type, with_pip=True, symlinks=os.name != "nt")
            bin_directory = directory / source_type / ("Scripts" if os.name == "nt" else "bin")
            run_command(bin_directory / "python", "-m", "pip", "install", "--quiet", source)
            for path in (directory / source_type).rglob("*"):
                if not path.is_symlink():
                    path.chmod(path.stat().st_mode & ~stat.S_IWUSR)
            home = directory / f"{source_type}-home"
            home.mkdir()
            check_installation(bin_directory, home, scan)
    print(f"Both installations work, on {scan or 'a simulated scan'}.")


if __name__ == "__main__":
    main()
