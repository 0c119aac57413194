"""Drive the web app through Streamlit's `AppTest`."""

import runpy
import shlex
from pathlib import Path

from streamlit.testing.v1 import AppTest

from tomo_scmd.cli.main import app as cli_app

REPOSITORY_ROOT = Path(__file__).parents[2]


def rerun_app(app):
    """Rerun the app's script and assert that it raised no exception."""
    app.run(timeout=120)
    assert not app.exception
    return app


def open_compare_page(**query):
    app = AppTest.from_file(str(REPOSITORY_ROOT / "app.py"))
    app.query_params.update(query)
    return rerun_app(app)


def open_page(module_name, **query):
    script = f"from tomo_scmd.web import messages, {module_name}\n"
    script += f"with messages.display_errors(): {module_name}.show_page()"
    app = AppTest.from_string(script)
    app.query_params.update(query)
    return rerun_app(app)


def open_scan_file(filename):
    app = open_page("reconstruct_page")
    app.selectbox("file").set_value(filename)
    return rerun_app(app)


def run_exported_code(app):
    """Run the displayed shell command and Python script, and return the script's globals."""
    command, script = (code.value for code in app.code if code.language in ("bash", "python"))
    Path("script.py").write_text(script)
    assert not cli_app(shlex.split(command)[1:], standalone_mode=False)
    script_globals = runpy.run_path("script.py")
    assert not cli_app(shlex.split(command)[1:], standalone_mode=False)
    return script_globals
