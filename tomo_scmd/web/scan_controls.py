"""The Reconstruct page's scan selector."""

import itertools
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from tomo_scmd.io.discovery.scans import find_scans
from tomo_scmd.web.launch_options import parse_launch_options
from tomo_scmd.web.messages import replace_surrogates
from tomo_scmd.web.scan_file import ScanFile
from tomo_scmd.web.session_state import get_or_compute, persist_widget
from tomo_scmd.web.setting_controls import get_setting_texts, replace_settings
from tomo_scmd.web.uploads import Upload, get_uploads, show_multi_file_uploader, show_upload_summary

_MAX_LISTED_SCANS = 5000


class ScanSelection(NamedTuple):
    """The scan selected in the sidebar.

    Attributes:
        version: Changes whenever the scan's content may have changed.
        upload: The upload that holds `file`, if any. Its files exist as long as it is referenced.
    """

    file: ScanFile
    version: int
    upload: Upload | None = None

    @property
    def display_path(self) -> str:
        """The scan's path in generated code; for an upload, relative to the uploaded files."""
        return str(self.file.relative_path if self.upload else self.file.path)

    @property
    def display_name(self) -> str:
        return replace_surrogates(Path(self.display_path).name) or "The upload"


def select_scan() -> ScanSelection | None:
    """Show the scan selector and return the selection, or None if no scan is selected."""
    directory, sources = parse_launch_options().data_directory, ["Data folder", "Upload"]
    with st.sidebar:
        source = directory and st.radio(
            "Scan", sources, key=persist_widget("scan_source", sources[0]), horizontal=True
        )
        selection = (
            _select_from_directory(directory)
            if directory and source == sources[0]
            else _select_from_upload()
        )
    if selection:
        _switch_settings(selection.file)
    return selection


def _switch_settings(file: ScanFile) -> None:
    """Store the settings of the previous scan, and show those that `file` had, if any."""
    previous_file = st.session_state.setdefault("configured_file", file)
    if previous_file != file:
        texts_by_file = st.session_state.setdefault("scan_settings", {})
        texts_by_file[previous_file] = get_setting_texts()
        replace_settings(texts_by_file.get(file, {}))
        st.session_state["configured_file"] = file


def _select_from_upload() -> ScanSelection | None:
    label = "A scan file or an image series, with any flats, darks and angles"
    show_multi_file_uploader("scan", label, 200)
    upload = get_uploads().get("scan")
    if upload is None:
        return None
    show_upload_summary("scan")
    # If no file is a scan, select the directory: opening it raises an error naming what is missing.
    names = list(map(str, find_scans(upload.directory))) or ["."]
    key = persist_widget("uploaded_file", names[0])
    if st.session_state[key] not in names:
        st.session_state[key] = names[0]
        persist_widget(key, names[0])
        previous_file = st.session_state.get("configured_file")
        if (
            previous_file
            and previous_file.root_directory == upload.directory
            and previous_file.path.exists()
        ):
            # An added file has completed the scan under another path, so its settings still apply.
            st.session_state["configured_file"] = ScanFile(upload.directory, Path(names[0]))
    name = st.selectbox("File", names, key=key) if len(names) > 1 else names[0]
    return ScanSelection(ScanFile(upload.directory, Path(name)), upload.version, upload)


def _select_from_directory(directory: Path) -> ScanSelection | None:
    name_iterator = itertools.islice(map(str, find_scans(directory)), _MAX_LISTED_SCANS)
    names = get_or_compute(
        ("listing", st.session_state.get("refresh_count", 0)), lambda: list(name_iterator)
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.selectbox(
            "File",
            names,
            key=persist_widget("file", None),
            placeholder="Choose a scan" if names else "No scans found",
            format_func=replace_surrogates,
        )
        if st.button(":material/refresh:", help="Refresh the file list"):
            st.session_state["refresh_count"] = st.session_state.get("refresh_count", 0) + 1
            st.rerun()
    file = ScanFile(directory, Path(name or ""))
    if name not in names or not file.path.exists():
        return None
    return ScanSelection(file, file.path.stat().st_mtime_ns)
