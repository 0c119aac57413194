"""Download buttons and the code that reproduces a result. Files are generated on click."""

import functools
from collections.abc import Callable

import streamlit as st

from tomo_scmd.evaluation.comparison import Comparison
from tomo_scmd.web.export_content import save_to_bytes
from tomo_scmd.web.messages import replace_surrogates

# Button label: (filename, function that generates the file's content).
Downloads = dict[str, tuple[str, Callable[[], bytes | str]]]


def create_comparison_downloads(comparison: Comparison) -> Downloads:
    suffixes = {
        "Figure (PNG)": ".png",
        "Figure (PDF)": ".pdf",
        "Table (CSV)": ".csv",
        "Curves (JSON)": ".json",
    }
    return {
        label: (f"comparison{suffix}", functools.partial(save_to_bytes, comparison.save, suffix))
        for label, suffix in suffixes.items()
    }


def show_download_buttons(downloads: Downloads) -> None:
    with st.container(horizontal=True):
        for label, (filename, generate_content) in downloads.items():
            st.download_button(
                label,
                generate_content,
                replace_surrogates(filename),
                on_click="ignore",
                icon=":material/download:",
            )


def show_export_panel(downloads: Downloads, code: tuple[str, str], note: str = "") -> None:
    """Show a button per download, and `code`: a (shell command, Python script) pair."""
    show_download_buttons(downloads)
    with st.expander("Equivalent command and Python code"):
        if note:
            st.caption(note)
        st.code(replace_surrogates(code[0]), "bash", wrap_lines=True)
        st.code(code[1], "python", wrap_lines=True)
