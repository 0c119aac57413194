"""The Compare page: SCMD and the classical methods on a simulated scan."""

import functools
import threading
from typing import get_args

import streamlit as st

from tomo_scmd.array_types import Array
from tomo_scmd.evaluation.comparison import Comparison, format_noise_level
from tomo_scmd.evaluation.defect_trials import CORRECTED_SUFFIX
from tomo_scmd.io.recipes import serialize_recipe
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.recipe import Recipe
from tomo_scmd.reporting import rendering
from tomo_scmd.web import charts
from tomo_scmd.web.compare_controls import select_experiment
from tomo_scmd.web.export_panel import create_comparison_downloads, show_export_panel
from tomo_scmd.web.image_panel import ImagePanel, show_images
from tomo_scmd.web.session_state import get_or_compute, persist_widget
from tomo_scmd.web.simulated_experiment import Experiment, Tab
from tomo_scmd.web.uploads import get_uploads

_TABS = [name.title() for name in get_args(Tab)]
_STARTS = (
    "The methods do not start alike. SCMD and FISTA start from FBP, denoised by their regularizer: "
    "that counts in the seconds, as the search for the strength does, but not as a pass. SIRT, "
    "SART, Kaczmarz and CGLS start from zero, and MLEM from a uniform image."
)


_default_comparison_lock = threading.Lock()


@functools.cache
def _compute_default_comparison() -> Comparison:
    experiment = Experiment.from_values()
    return experiment.run_comparison(
        experiment.simulate_scan(), experiment.noise_levels[0], lambda *_: None
    )


def get_default_comparison() -> Comparison:
    """Return the comparison for the default settings, computed once for all sessions.

    The server calls this at startup, so the result may be ready before the first session opens.
    """
    with _default_comparison_lock:
        return _compute_default_comparison()


def show_page() -> None:
    """Show the Compare page, running the comparisons that are not cached."""
    experiment, upload = select_experiment(), get_uploads().get("image")
    displayed_level = experiment.noise_levels[0]
    st.subheader("SCMD beside the classical methods", anchor=False)
    st.caption(
        f"A simulated scan: {experiment.views} views over {experiment.arc}°, with "
        f"{format_noise_level(experiment.noise_parameter, displayed_level)}. SCMD, stochastic "
        "composite mirror descent, finds a regularized image that fits the data."
    )
    phantom = upload.path if upload else experiment.phantom
    scan_key = phantom, experiment.size, experiment.beam, experiment.views, experiment.arc
    scan = get_or_compute(
        scan_key, lambda: experiment.simulate_scan(upload.path if upload else None)
    )
    assert scan.truth is not None
    if not experiment.is_arc_complete:
        st.caption(f"An arc of {experiment.arc}° misses some directions, so expect artifacts.")
    method_titles, window = experiment.method_titles, DisplayWindow.from_image(scan.truth)
    if experiment.defects:
        method_titles |= {
            method + CORRECTED_SUFFIX: title + CORRECTED_SUFFIX
            for method, title in method_titles.items()
        }
    panel, positions = _create_panel("Truth", method_titles)
    panel.draw_image(0, scan.truth, window)
    panel.draw_color_bar(window, "attenuation")

    def get_comparison(noise_level: float) -> Comparison:
        if experiment.to_query().keys() <= {"tab"}:
            return get_default_comparison()

        def draw_iterate(method: str, image: Array) -> None:
            if noise_level == displayed_level:
                panel.draw_throttled(positions[method], image, window)

        cache_key = (
            scan_key,
            experiment.model,
            noise_level,
            *method_titles,
            *experiment.shared_settings.items(),
        )
        return get_or_compute(
            cache_key, lambda: experiment.run_comparison(scan, noise_level, draw_iterate)
        )

    displayed_comparison = get_comparison(displayed_level)
    for trial in displayed_comparison.trials:
        panel.draw_image(
            positions[trial.method], trial.image, window, f"{trial.curve[-1].psnr:.1f} dB"
        )
    truth = displayed_comparison.truth
    assert truth is not None
    if experiment.defects:
        panel.draw_image(0, truth, window)
        names = ", ".join(displayed_comparison.trials[-1].details["corrections"]).lower()
        panel.columns[len(experiment.method_titles) + 1].caption(
            f"Corrected: {names or 'nothing was detected'}."
            + " The metal itself is not scored." * ("metal" in experiment.defects)
        )
    tab = st.segmented_control(
        "View",
        _TABS,
        key=persist_widget("compare_tab", _TABS[0]),
        required=True,
        label_visibility="collapsed",
    )
    with st.spinner("Running the other noise levels"):
        comparison = Comparison.concatenate(
            [get_comparison(level) for level in sorted(experiment.noise_levels)]
        )
    images = {"Truth": truth} | {
        method_titles[trial.method]: trial.image for trial in displayed_comparison.trials
    }
    with st.container():
        _show_tab(tab, comparison, displayed_level, method_titles, images, window)

    resolved_settings = {
        name: value
        for name, value in displayed_comparison.trials[0].details.items()
        if name in Recipe.model_fields
    }
    recipe_download = {
        "SCMD's recipe": (
            "recipe.toml",
            functools.partial(serialize_recipe, Recipe.from_values(**resolved_settings)),
        )
    }
    show_export_panel(
        {**create_comparison_downloads(comparison), **recipe_download},
        experiment.generate_code(upload.filenames[0] if upload else None),
    )


def _show_tab(
    tab: str | None,
    comparison: Comparison,
    noise_level: float,
    method_titles: dict[str, str],
    images: dict[str, Array],
    window: DisplayWindow,
) -> None:
    """Show one of `_TABS`. `images` holds the ground truth first, then each method's image."""
    truth, *reconstructions = images.values()
    if tab == "Errors":
        error_maps, error_window = rendering.compute_error_maps(reconstructions, truth)
        panel, positions = _create_panel("Errors", method_titles, rendering.DIVERGING)
        panel.columns[0].caption("Red is above the truth, blue is below it, and white is equal.")
        for index, error_map in zip(positions.values(), error_maps, strict=True):
            panel.draw_image(index, error_map, error_window)
        panel.draw_color_bar(error_window, "image − truth")
    elif tab == "Zoom":
        x_column, y_column, zoom_column = st.columns(3)
        x = x_column.slider(
            "Horizontal position", 0, 100, key=persist_widget("zoom_x", 50), format="%d%%"
        )
        y = y_column.slider(
            "Vertical position", 0, 100, key=persist_widget("zoom_y", 78), format="%d%%"
        )
        zoom_factor = zoom_column.slider(
            "Zoom", 2, 10, key=persist_widget("zoom_factor", 4), format="%d×"
        )
        show_images(
            {
                title: rendering.crop_square(image, x / 100, y / 100, zoom_factor)
                for title, image in images.items()
            },
            window,
        )
    elif tab == "Profile":
        _show_line_profile(images, window)
    elif tab == "Sinogram":
        sinogram = comparison.sinograms[noise_level]
        st.caption("The measured data: one row per view, and one column per detector pixel.")
        show_images(
            {"Sinogram": rendering.limit_aspect_ratio(sinogram)},
            DisplayWindow.from_image(sinogram),
            "line integral",
            min_columns=2,
        )
    elif tab == "Convergence":
        charts.show_convergence_curves(
            comparison, noise_level, method_titles, [("passes", "error"), ("seconds", "error")]
        )
        st.caption(_STARTS)
    else:
        if len(comparison.sinograms) > 1:
            _show_quality_against_noise(comparison, method_titles)
        charts.show_metrics_table(comparison, method_titles)


def _create_panel(
    first_title: str, method_titles: dict[str, str], colors: tuple[str, ...] = rendering.GRAY
) -> tuple[ImagePanel, dict[str, int]]:
    """Return the panel, and each method's index in it. Corrected images are below the others."""
    rows = [
        [method for method in method_titles if method.endswith(CORRECTED_SUFFIX) == is_corrected]
        for is_corrected in (False, True)
    ]
    cells = [first_title, *rows[0], *([""] if rows[1] else []), *rows[1]]
    titles = [method_titles.get(cell, cell) for cell in cells]
    panel = ImagePanel(titles, colors, column_count=len(rows[0]) + 1 if rows[1] else None)
    return panel, {method: cells.index(method) for method in method_titles}


def _show_line_profile(images: dict[str, Array], window: DisplayWindow) -> None:
    truth = images["Truth"]
    image_column, chart_column = st.columns([1, 3])
    with image_column:
        y_percent = st.slider(
            "Vertical position", 0, 100, key=persist_widget("profile_y", 50), format="%d%%"
        )
        row = y_percent * (len(truth) - 1) // 100
        ImagePanel([f"Row {row}"], min_columns=1).draw_image(
            0, rendering.mark_row(truth, row, window), window
        )
    with chart_column:
        # The ground truth is last, so that each method has the same color in every chart.
        series = {
            title: (range(len(truth)), images[title][row]) for title in [*list(images)[1:], "Truth"]
        }
        charts.show_line_chart(series, "Column", "Attenuation", show_points=False)


def _show_quality_against_noise(comparison: Comparison, method_titles: dict[str, str]) -> None:
    is_gaussian, table = comparison.noise_model == "noise", comparison.table
    x_values = [
        level * (100 if is_gaussian else 1) for level in comparison.sinograms if level is not None
    ]
    for column, (metric, y_title) in zip(
        st.columns(2), [("psnr", "PSNR (dB)"), ("ssim", "SSIM")], strict=True
    ):
        series = {
            title: (x_values, [row[metric] for row in table if row["method"] == method])
            for method, title in method_titles.items()
        }
        with column:
            charts.show_line_chart(
                series,
                "Noise (%)" if is_gaussian else "Photons per ray",
                y_title,
                log_axes="" if is_gaussian else "x",
            )
