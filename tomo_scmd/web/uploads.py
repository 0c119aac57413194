"""Uploaded files, stored until removed, because Streamlit discards them with their widget."""

import re
import tempfile
from pathlib import Path

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile


class Upload:
    """Uploaded files, in their own temporary directory that is deleted with this object.

    Attributes:
        filenames: The stored files, in the order of their arrival.
        version: It increases with each change of the files.
    """

    def __init__(self) -> None:
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="tomo-scmd-")
        self.directory = Path(self._temporary_directory.name)
        self.filenames: list[str] = []
        self.version = 0

    @property
    def path(self) -> Path:
        """The path of the first file."""
        return self.directory / self.filenames[0]

    def add_file(self, file: UploadedFile) -> str:
        """Store `file`, in place of any with the same name, and return its stored name.

        Filenames distinguish flats from projections, so they are preserved, but sanitized to
        prevent path traversal.
        """
        filename = (
            re.sub(r"[/\\:\0]|^\.", "_", file.name)
            .encode(errors="replace")[-200:]
            .decode(errors="ignore")
        )
        self.remove_file(filename)
        (self.directory / filename).write_bytes(file.getbuffer())
        self.filenames.append(filename)
        return filename

    def remove_file(self, filename: str) -> None:
        self.version += 1
        if filename in self.filenames:
            self.filenames.remove(filename)
            (self.directory / filename).unlink()


def get_uploads() -> dict[str, Upload]:
    """Return this session's uploads by type: "image" or "scan"."""
    return st.session_state.setdefault("uploads", {})


def show_file_uploader(
    upload_type: str, label: str, suffixes: list[str], max_megabytes: int
) -> None:
    """Show an uploader for one file, which is stored as `get_uploads()[upload_type]`."""
    key = f"uploader_{upload_type}"

    def store_upload() -> None:
        if file := st.session_state[key]:
            get_uploads()[upload_type] = upload = Upload()
            upload.add_file(file)

    st.file_uploader(
        label, suffixes, key=key, on_change=store_upload, max_upload_size=max_megabytes
    )


def show_multi_file_uploader(upload_type: str, label: str, max_megabytes: int) -> None:
    """Show an uploader that adds files to the upload, or removes those that it lists."""
    key = f"uploader_{upload_type}_{st.session_state.get('removed_uploads', 0)}"
    # The stored name of each file in the widget, which is empty again after a page switch.
    listed_files: dict[str, str] = st.session_state.setdefault("listed_files", {})
    if not st.session_state.get(key):
        listed_files.clear()

    def update_upload() -> None:
        files = {file.file_id: file for file in st.session_state[key] or ()}
        upload = get_uploads().get(upload_type) or Upload()
        for file_id in listed_files.keys() - files.keys():
            if (filename := listed_files.pop(file_id)) not in listed_files.values():
                upload.remove_file(filename)
        for file_id, file in files.items():
            if file_id not in listed_files:
                listed_files[file_id] = upload.add_file(file)
        get_uploads()[upload_type] = upload
        if not upload.filenames:
            del get_uploads()[upload_type]

    st.file_uploader(
        label, None, True, key=key, on_change=update_upload, max_upload_size=max_megabytes
    )


def show_upload_summary(upload_type: str) -> None:
    """Show the upload's filename or file count, and a button that removes it."""

    def remove_upload() -> None:
        get_uploads().pop(upload_type, None)
        st.session_state["removed_uploads"] = st.session_state.get("removed_uploads", 0) + 1

    filenames = get_uploads()[upload_type].filenames
    with st.container(border=True):
        st.text(filenames[0] if len(filenames) == 1 else f"{len(filenames)} files")
        st.button("Remove this upload", on_click=remove_upload, width="stretch")
