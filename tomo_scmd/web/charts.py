"""Line charts and the metrics table of a comparison, rendered by the browser in its theme."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from tomo_scmd.evaluation.comparison import Comparison, format_noise_level

_AXIS_TITLES = {
    "passes": "Passes through the data",
    "seconds": "Seconds",
    "error": "Relative error",
    "sparsity": "Fraction of zero voxels",
}
# The Okabe-Ito palette, distinguishable by color-blind readers and in the light and dark themes.
_COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8ab00", "#7f5fd0"]
_COLORS += ["#a0522d", "#8fbf4d", "#e0457b", "#4f8a94"]
# Metric name: (column title, number format, help text).
_TABLE_COLUMNS = {
    "psnr": ("PSNR (dB)", "%.1f", "Peak signal-to-noise ratio; higher is better."),
    "ssim": ("SSIM", "%.3f", "Structural similarity; 1 means identical to the truth."),
    "error": ("Relative error", "%.3f", "‖image − truth‖ / ‖truth‖"),
    "sparsity": ("Zero voxels", "percent", "The fraction of voxels that are zero."),
    "objective": (
        "Objective",
        "%.4g",
        "The same function for all methods on the same data; lower is better.",
    ),
    "passes": ("Passes", "%.0f", "Passes through the data."),
    "seconds": ("Seconds", "%.2f", "Run time, excluding the computation of metrics."),
}


def show_line_chart(
    series: Mapping[str, tuple[Any, Any]],
    x_title: str,
    y_title: str,
    *,
    log_axes: str = "",
    show_points: bool = True,
) -> None:
    """Show a chart with one line per series.

    Args:
        series: The x values and y values of each line, by legend label.
        x_title: Title of the x axis.
        y_title: Title of the y axis.
        log_axes: The axes with a logarithmic scale: "", "x", "y" or "xy".
        show_points: Whether to mark each data point.
    """
    rows = [
        {"label": label, "x": float(x), "y": float(y)}
        # The first series is the primary one, so it is drawn last, above the others.
        for label, (x_values, y_values) in reversed(list(series.items()))
        for x, y in zip(x_values, y_values, strict=True)
    ]

    def encode_axis(field: str, title: str) -> dict[str, Any]:
        scale = (
            {"type": "log", "nice": False, "padding": 8} if field in log_axes else {"zero": False}
        )
        return {"field": field, "type": "quantitative", "title": title, "scale": scale}

    line_colors = [
        "#888888" if label == "Truth" else color
        for label, color in zip(series, itertools.cycle(_COLORS))
    ]
    color_scale = {"domain": list(series), "range": line_colors}
    label_width = 30 + 7 * max(map(len, series))
    encoding = {
        "x": encode_axis("x", x_title),
        "y": encode_axis("y", y_title),
        "color": {
            "field": "label",
            "scale": color_scale,
            "title": None,
            # As many columns as fit in the chart's width.
            "legend": {
                "orient": "top",
                "columns": {"expr": f"max(floor(width / {label_width}), 1)"},
            },
        },
    }
    mark = {"type": "line", "point": show_points, "tooltip": True, "strokeWidth": 1.5}
    st.vega_lite_chart(
        {"data": {"values": rows}, "mark": mark, "encoding": encoding, "height": 380}
    )


def show_convergence_curves(
    comparison: Comparison,
    noise_level: float,
    method_titles: Mapping[str, str],
    metric_pairs: Sequence[tuple[str, str]],
) -> None:
    """Show one chart per (x, y) pair in `metric_pairs`, side by side, with a line per method."""
    for column, (x, y) in zip(st.columns(len(metric_pairs)), metric_pairs, strict=True):
        series = {
            title: (
                comparison.compute_mean_curve(method, noise_level, x)[0],
                comparison.compute_mean_curve(method, noise_level, y)[0],
            )
            for method, title in method_titles.items()
        }
        with column:
            show_line_chart(
                series, _AXIS_TITLES[x], _AXIS_TITLES[y], log_axes="x" if y == "sparsity" else "xy"
            )


def show_metrics_table(comparison: Comparison, method_titles: Mapping[str, str]) -> None:
    """Show the final metrics of each method, at each noise level."""
    model, table = comparison.noise_model, comparison.table
    has_levels = len({row[model] for row in table}) > 1
    rows = [
        {
            **({"Level": format_noise_level(model, row[model])} if has_levels else {}),
            "Method": method_titles[row["method"]],
            **{name: row[name] for name in _TABLE_COLUMNS},
        }
        for row in table
    ]
    column_config = {
        name: st.column_config.NumberColumn(title, format=number_format, help=help_text)
        for name, (title, number_format, help_text) in _TABLE_COLUMNS.items()
    }
    st.dataframe(rows, hide_index=True, height="content", column_config=column_config)
