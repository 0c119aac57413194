"""What the app says about a result: the verdict on its fit, and its assessment."""

import functools
from collections.abc import Callable

import streamlit as st

from tomo_scmd.assessment import findings, panels
from tomo_scmd.assessment.model import Assessment
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.verdict import HIGH_RESIDUAL, PASS_LIMIT
from tomo_scmd.web.background_task import BackgroundTask
from tomo_scmd.web.export_content import save_to_bytes
from tomo_scmd.web.export_panel import show_download_buttons
from tomo_scmd.web.image_panel import ImagePanel
from tomo_scmd.web.messages import show_diagnostics, show_summary

_POLL_SECONDS = 0.7


def show_verdict(result: Result) -> None:
    """Show whether the run converged and explains the data, and the result's warnings."""
    warnings = [each for each in result.diagnostics if each.severity == "warning"]
    if result.converged is not None and result.residual_ratio is not None:
        codes = {warning.code for warning in warnings}
        outcome = "converged" if result.converged else "has not converged"
        text = (
            f"The run {outcome}, and the residual is {result.residual_ratio:.2f} times the noise."
        )
        if HIGH_RESIDUAL in codes:
            st.warning(f"**The image does not explain the data.** {text}")
        elif PASS_LIMIT in codes or not result.converged:
            st.warning(f"**The image may still change.** {text}")
        else:
            st.success(f"**The image fits the data.** {text}")
    show_diagnostics(warnings)


@st.fragment(run_every=_POLL_SECONDS)
def show_task_progress(
    task: BackgroundTask, show_preview: Callable[[], None] | None = None
) -> None:
    """Show the progress and a Cancel button, and rerun the page when `task` ends."""
    if not task.is_running:
        st.rerun()
    st.progress(task.progress, task.status)
    st.button("Cancel", on_click=task.cancel, disabled=task.is_canceled)
    if show_preview:
        show_preview()


def show_assessment(assessment: Assessment, stem: str) -> None:
    show_summary(findings.describe_assessment(assessment))
    *image_columns, limit_column = st.columns(3)
    for column, panel in zip(image_columns, panels.create_error_panels(assessment), strict=True):
        with column:
            image_panel = ImagePanel([panel.title], panel.colors, min_columns=1)
            image_panel.draw_image(0, panel.image, panel.window, f"z = {assessment.slice_index}")
            if panel.quantity:
                image_panel.draw_color_bar(panel.window, panel.quantity)
            st.caption(panel.caption)
    with limit_column:
        st.markdown("**Detection limits**")
        rows = findings.list_detection_limits(assessment)
        titles = "Radius", "Least contrast", "Relative"
        st.table([dict(zip(titles, row, strict=True)) for row in rows], hide_index=True)
        st.caption(findings.DETECTION_RULE)
        save_report = functools.partial(save_to_bytes, assessment.save, ".html")
        show_download_buttons({"Report (HTML)": (f"{stem}.report.html", save_report)})
