"""Start the Streamlit server on the loopback interface."""

import threading
from pathlib import Path
from typing import Any

from streamlit.web import bootstrap

from tomo_scmd.web.launch_options import DEFAULT_OUTPUT_DIRECTORY

STREAMLIT_OPTIONS: dict[str, Any] = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.toolbarMode": "viewer",
    "runner.magicEnabled": False,
    # A full collection after each rerun, as of the progress display, starves a running solver.
    "runner.postScriptGC": False,
    "server.address": "127.0.0.1",
    # Prevents DNS rebinding, where a website resolves its own hostname to this machine.
    "server.allowedHosts": ["localhost", "127.0.0.1"],
    "server.fileWatcherType": "none",
    "server.showEmailPrompt": False,
    "theme.dark.primaryColor": "#3b9ae1",
    "theme.light.primaryColor": "#1c6fb5",
}


def run_server(
    data_directory: Path | None, port: int | None, output_directory: Path = DEFAULT_OUTPUT_DIRECTORY
) -> None:
    """Run the app until the process is interrupted.

    Args:
        data_directory: The directory of scans that the app may read; None allows only uploads.
        output_directory: The directory for volumes that are reconstructed in slabs.
        port: The TCP port; None selects 8501 or the next free port.
    """
    options = STREAMLIT_OPTIONS | ({"server.port": port} if port else {})
    bootstrap.load_config_options(options)
    from tomo_scmd.web.compare_page import get_default_comparison

    threading.Thread(target=get_default_comparison, daemon=True).start()
    arguments = [f"--data={data_directory.absolute()}"] if data_directory else []
    arguments.append(f"--output={output_directory.absolute()}")
    bootstrap.run(str(Path(__file__).parent / "script" / "app.py"), False, arguments, options)
