"""The Volume step: start a run in the background, and keep its volume until a new one is done."""

import functools
from typing import Any

import streamlit as st

from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.recipe import split_settings
from tomo_scmd.web.background_run import BackgroundRun
from tomo_scmd.web.image_panel import show_images
from tomo_scmd.web.launch_options import parse_launch_options
from tomo_scmd.web.messages import show_error
from tomo_scmd.web.result_panels import show_task_progress
from tomo_scmd.web.scan_controls import ScanSelection
from tomo_scmd.web.session_state import persist_widget
from tomo_scmd.web.volume_view import Volume, select_file_settings, show_volume
from tomo_scmd.web.workspace import store_workspace

_SLAB_SETTINGS = {"memory", "slab", "halo"}


def show_volume_step(selection: ScanSelection, settings: dict[str, Any]) -> None:
    """Show the start button or the active run's progress, and the last volume."""
    latest: Volume | None = st.session_state.get("volume")
    if latest and latest.run.is_running:
        st.text(f"Reconstructing {latest.selection.display_name}")
        show_task_progress(latest.run, functools.partial(_show_preview, latest.run))
        return
    if latest and latest.run.is_complete:
        st.session_state["finished_volume"] = latest
    finished: Volume | None = st.session_state.get("finished_volume")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        file_settings = select_file_settings(settings)
        to_file = st.toggle(
            "Write to a file, in slabs",
            key=persist_widget("to_file", False),
            help="A run to a file can be resumed. A volume that exceeds the memory always is one.",
        ) or bool(settings.keys() & _SLAB_SETTINGS)
    request = selection, settings
    if not (
        finished and finished.matches_request(*request) and finished.run.is_in_slabs >= to_file
    ):
        arguments = *request, file_settings, to_file
        st.button("Reconstruct the volume", type="primary", on_click=_start_run, args=arguments)
    volume = finished
    if latest and latest is not finished and latest.selection == selection:
        volume = _show_unfinished_run(latest, finished, latest.matches_request(*request))
    if volume:
        if not volume.matches_request(*request):
            st.warning("The scan or the settings have changed since this volume was reconstructed.")
            st.text(f"It was reconstructed from {volume.selection.display_name}.")
        show_volume(volume, file_settings)


def _start_run(
    selection: ScanSelection, settings: dict[str, Any], file_settings: dict[str, Any], to_file: bool
) -> None:
    if (latest := st.session_state.get("volume")) and latest.run.is_running:
        return  # A double click.
    file = selection.file
    run = BackgroundRun(
        None if to_file else functools.partial(file.load_all_slices, settings),
        split_settings(settings)[1],
        st.session_state["workspace"].is_connected,
        functools.partial(
            file.write_volume, settings | file_settings, parse_launch_options().output_directory
        ),
    )
    st.session_state["volume"] = Volume(run, selection, settings, [])
    store_workspace()


def _show_preview(run: BackgroundRun) -> None:
    if (preview := run.preview_image) is not None:
        # The browser shows no more, and encoding it would take time from the run.
        preview = preview[:: (step := -(-len(preview) // 512)), ::step]
        show_images({"The middle slice": preview}, DisplayWindow.from_image(preview), min_columns=2)


def _show_unfinished_run(
    latest: Volume, finished: Volume | None, is_current: bool
) -> Volume | None:
    """Show why the `latest` run ended early, and return the volume to display."""
    run = latest.run
    if run.error:
        if is_current:
            show_error(run.error)
        return finished
    if run.result is None:
        st.info("Canceled." + " A new run resumes from the finished slabs." * run.is_in_slabs)
        return finished
    pass_count = len(run.result.history)
    if finished and not st.toggle(f"Show the canceled run's image, after pass {pass_count}"):
        return finished
    st.warning(f"Canceled. This is the image after pass {pass_count}.")
    return latest
