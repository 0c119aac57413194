"""The page that runs the paper's tomography experiment with adjustable noise and step size."""

from typing import Any

import streamlit as st

from tomo_scmd.evaluation.comparison import Trial
from tomo_scmd.evaluation.paper import paper_experiment
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.reporting.rendering import compute_nonzero_map
from tomo_scmd.web import charts
from tomo_scmd.web.export_content import (
    format_call,
    format_command,
    format_comparison_output,
    format_script,
)
from tomo_scmd.web.export_panel import create_comparison_downloads, show_export_panel
from tomo_scmd.web.image_panel import ImagePanel, show_images
from tomo_scmd.web.session_state import get_or_compute

_EXPLANATION = (
    "Stochastic methods usually return an average of their iterates, which has the best "
    "convergence guarantee but is nonzero in every pixel that was nonzero in any iterate. SCMD "
    "uses the average only as a reference, and returns the last iterate whose next step does not "
    "bring it much closer to that reference. That iterate has the guarantee and stays sparse. Most "
    "iterates qualify, so it resembles the last iterate, which has no such guarantee."
)
_LEGEND = (
    "**selected** is the iterate that SCMD returns. **last** is the last iterate, and **random** "
    "is one from the second half. **uniform** averages all iterates, **weighted** favors late "
    "ones, and **suffix** averages the second half; **epoch** restarts from averages."
)
# Neither is the background of a theme.
_MASK_COLORS = ("#d9dde2", "#1c6fb5")
# A run is unstable if its final error exceeds its least by this factor.
_MAX_ERROR_GROWTH = 1.5


def show_page() -> None:
    """Show the page, running the experiment unless its result is cached."""
    with st.sidebar:
        noise = (
            st.slider(
                "Noise level", 0, 30, 5, key="paper_noise", format="%d%%", bind="query-params"
            )
            / 100
        )
        step_size = st.select_slider(
            "Step size μ",
            ["auto", 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 20],
            key="paper_step",
            bind="query-params",
            help="Step t has the size μ / √t. The size of early steps has an upper limit.",
        )
        seed_count = st.slider(
            "Seeds",
            1,
            10,
            3,
            key="paper_seeds",
            bind="query-params",
            help="The curves and the table show means over this many random seeds.",
        )
    st.subheader("The paper's experiment: 11,520 rays of a 32 × 32 image", anchor=False)
    st.write(_EXPLANATION)
    settings: dict[str, Any] = {"noise": noise, "seeds": seed_count, "step_size": step_size}
    with st.spinner("Running the experiment, one ray per step"):
        comparison = get_or_compute(
            ("paper", *settings.values()), lambda: paper_experiment(**settings)
        )
    assert comparison.truth is not None
    first_seed_trials = [trial for trial in comparison.trials if trial.seed == 0]
    images = {"Truth": comparison.truth} | {
        trial.method: trial.image for trial in first_seed_trials
    }
    show_images(images, DisplayWindow.from_image(comparison.truth), min_columns=len(images))
    masks = [compute_nonzero_map(image) for image in images.values()]
    panel = ImagePanel(
        [f"{mask.mean():.0%} nonzero" for mask in masks], _MASK_COLORS, min_columns=len(masks)
    )
    for index, mask in enumerate(masks):
        panel.draw_image(index, mask, DisplayWindow(0, 1))
    st.caption(_LEGEND)
    _show_outcome([trial for trial in comparison.trials if trial.method == "selected"])
    method_titles = {trial.method: trial.method for trial in first_seed_trials}
    charts.show_convergence_curves(
        comparison, noise, method_titles, [("passes", "error"), ("passes", "sparsity")]
    )
    charts.show_metrics_table(comparison, method_titles)
    code = (
        format_command("compare", preset="paper", **settings, output="paper", overwrite=True),
        format_script(
            f"comparison = {format_call('paper_experiment', **settings)}",
            *format_comparison_output("paper"),
        ),
    )
    show_export_panel(create_comparison_downloads(comparison), code)


def _show_outcome(trials: list[Trial]) -> None:
    """Name the selected iterate, with a warning if any of these runs diverged from the truth."""
    details = trials[0].details
    text = (
        f"SCMD selected iterate **{details['selected_step']:,}** of {details['steps'] + 1:,}, "
        f"in the first seed's run with μ = {details['step_size']:.2g}."
    )
    curves = [[score.error or 0 for score in trial.curve] for trial in trials]
    errors = max(curves, key=lambda errors: errors[-1] / min(errors))
    if errors[-1] > _MAX_ERROR_GROWTH * min(errors):
        st.warning(
            f"**The run is unstable.** The error rose from {min(errors):.2g} to {errors[-1]:.2g}: "
            f"the steps are too large for this noise. Choose a smaller μ. {text}"
        )
    else:
        st.success(text)
