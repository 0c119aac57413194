"""The Reconstruct page: inspect a scan file, tune its settings and reconstruct the volume."""

import streamlit as st

from tomo_scmd.reconstruction.voxel_arrays import (
    confine_image_paths,
)
from tomo_scmd.reporting.corrections import select_other_diagnostics
from tomo_scmd.web.messages import replace_surrogates, show_diagnostics
from tomo_scmd.web.scan_controls import select_scan
from tomo_scmd.web.session_state import persist_widget
from tomo_scmd.web.setting_controls import get_setting_label, get_setting_texts, select_settings
from tomo_scmd.web.slice_steps import COMPILATION_NOTE, SliceSteps, get_scan_info
from tomo_scmd.web.volume_step import show_volume_step
from tomo_scmd.web.workspace import open_workspace, store_workspace

_STEPS = ["1 · Data", "2 · Center", "3 · Preview", "4 · Smoothing", "5 · Volume"]


def show_page() -> None:
    """Show the Reconstruct page at the selected step."""
    st.subheader("Reconstruct your own scan", anchor=False)
    open_workspace()
    try:
        _show_selected_scan()
    finally:
        store_workspace()


def _show_selected_scan() -> None:
    selection = select_scan()
    if selection is None:
        st.info(
            "Choose a scan in the sidebar. For scans that are too large to upload, start the app "
            "with `tomo-scmd app --data DIRECTORY`. To simulate a test scan, run "
            "`tomo-scmd simulate -o scan.h5 --rows 16 --noise 0.02`."
        )
        return
    path = selection.file.path
    settings = confine_image_paths(
        select_settings(), path if path.is_dir() else path.parent, selection.file.root_directory
    )
    with st.spinner(f"Inspecting the scan. {COMPILATION_NOTE}"):
        scan_info = get_scan_info(selection, settings)
    view_count, row_count, column_count = scan_info.shape
    center = scan_info.settings["center"]
    st.text(
        f"{selection.display_name}: {view_count} views of {row_count} × {column_count} pixels; "
        f"center {center:g}"
    )
    if texts := get_setting_texts():
        changes = (f"{get_setting_label(name)} = {text:.40}" for name, text in texts.items())
        st.text(replace_surrogates(f"Changed settings: {'; '.join(changes)}"))
    show_diagnostics(select_other_diagnostics(scan_info.diagnostics))
    step = st.segmented_control(
        "Step",
        _STEPS,
        key=persist_widget("step", _STEPS[2]),
        required=True,
        label_visibility="collapsed",
    )
    if step == _STEPS[4]:
        show_volume_step(selection, settings)
        return
    control_columns = st.columns(4)
    with control_columns[0]:
        row = scan_info.slice_start_rows[scan_info.representative_slice_index]
        if len(scan_info.slice_start_rows) > 1:
            key = persist_widget(
                f"row_of_{row_count}_{settings.get('rows')}_{settings.get('binning')}_{row}", row
            )
            row = st.select_slider("Detector row", scan_info.slice_start_rows, key=key)
    slice_index = scan_info.slice_start_rows.index(row)
    steps = SliceSteps(selection, settings, slice_index, control_columns[1:])
    {
        _STEPS[0]: steps.show_data,
        _STEPS[1]: steps.show_center_sweep,
        _STEPS[3]: steps.show_smoothing_sweep,
    }.get(str(step), steps.show_preview)()
