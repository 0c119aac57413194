"""The image viewer: zoom and pan, values under the cursor, a scale bar and a line profile."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import streamlit as st
from skimage.measure import profile_line

from tomo_scmd.array_types import Array
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.reporting.rendering import choose_scale_bar_length, format_length
from tomo_scmd.web import charts
from tomo_scmd.web.session_state import persist_widget

# The browser gets each value as a float. Of a larger region, it gets every nth voxel.
_MAX_SIDE = 1024
_LAYOUTS = "Side by side", "Slider", "Alone"
_ZOOM_FACTORS = 1, 2, 4, 8
_MARK_COLOR = "#e69f00"
_CONFIG = {
    "scrollZoom": True,
    "displaylogo": False,
    "displayModeBar": True,
    "modeBarButtons": [["pan2d", "zoom2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]],
}

Line = tuple[tuple[float, float], tuple[float, float]]
"""The (y, x) of its two ends, in voxel indices."""


def show_viewer(
    images: Mapping[str, Array], window: DisplayWindow, voxel_size: float, unit: str, key: str
) -> None:
    """Show an image and optionally a reference of the same shape, which move together.

    Args:
        images: (y, x) images by title, with the reference last.
        window: The gray scale of both.
        voxel_size: In `unit`, which labels the scale bar.
        unit: The name of the unit of length.
        key: The prefix of the widgets' keys.
    """
    titles, shape = list(images), next(iter(images.values())).shape
    with st.container(horizontal=True, vertical_alignment="center"):
        layout = st.segmented_control(
            "Layout",
            _LAYOUTS,
            key=persist_widget(f"{key}_layout", _LAYOUTS[0]),
            required=True,
            disabled=len(titles) == 1,
            label_visibility="collapsed",
        )
        has_profile = st.toggle("Line profile", key=persist_widget(f"{key}_profile", False))
        # Streamlit recreates a chart whose data changes, which resets a zoom by mouse.
        zoom = st.segmented_control(
            "Zoom",
            _ZOOM_FACTORS,
            key=persist_widget(f"{key}_zoom", 1),
            format_func=lambda factor: f"{factor}×",
            required=True,
            label_visibility="collapsed",
        )
    line, y, x = None, 0, 0
    if has_profile or zoom != 1:
        columns = st.columns(3)
        x, y = (
            column.slider(
                label, 0, length - 1, key=persist_widget(f"{key}_{label}_{length}", length // 2)
            )
            for column, label, length in zip(columns, ["Column", "Row"], shape[::-1], strict=False)
        )
        if has_profile:
            angle = columns[2].slider(
                "Angle", -90, 90, key=persist_widget(f"{key}_angle", 0), format="%d°"
            )
            line = clip_line(shape, y, x, angle)
    region = select_region(shape, (y, x), zoom or 1)
    panels = dict(images) if layout == _LAYOUTS[0] else {titles[0]: images[titles[0]]}
    marks = [_create_line_shape(line)] if line else []
    if layout == _LAYOUTS[1] and len(titles) > 1:
        percent = st.slider(
            "Divider", 0, 100, key=persist_widget(f"{key}_divider", 50), format="%d%%"
        )
        column = round(shape[1] * percent / 100)
        panels = {" | ".join(titles): np.where(np.arange(shape[1]) < column, *images.values())}
        marks.append(_create_line_shape(((-0.5, column - 0.5), (shape[0] - 0.5, column - 0.5))))
    figure = _create_figure(panels, region, window, marks)
    _add_scale_bar(figure["layout"], region, voxel_size, unit)
    st.plotly_chart(figure, key=f"{key}_figure", config=_CONFIG)
    if line:
        length = math.dist(*line) * voxel_size
        profiles = {
            title: profile_line(image, *line, mode="nearest") for title, image in images.items()
        }
        series = {title: (np.linspace(0, length, len(y)), y) for title, y in profiles.items()}
        charts.show_line_chart(series, f"Distance ({unit})", "Attenuation", show_points=False)


def clip_line(shape: tuple[int, ...], y: int, x: int, angle_deg: float) -> Line:
    """Return the part in the image of the line through (y, x), at this angle above the rows."""
    direction = np.array([-math.sin(math.radians(angle_deg)), math.cos(math.radians(angle_deg))])
    point, is_moving = np.array([y, x]), np.abs(direction) > 1e-9
    distances = (np.outer([0, 1], np.subtract(shape, 1)) - point)[:, is_moving] / direction[
        is_moving
    ]
    start, end = (point + t * direction for t in (distances.min(0).max(), distances.max(0).min()))
    return (float(start[0]), float(start[1])), (float(end[0]), float(end[1]))


def select_region(shape: tuple[int, ...], center: tuple[int, int], zoom: int) -> list[range]:
    """Return the rows and the columns to show, at most `_MAX_SIDE` of each."""
    sides = np.clip(max(shape) // zoom, 2, shape)
    starts = np.clip(center - sides // 2, 0, shape - sides)
    step = -(-int(sides.max()) // _MAX_SIDE)
    return [range(start, start + side, step) for start, side in zip(starts, sides, strict=True)]


def _create_line_shape(line: Line) -> dict[str, Any]:
    (y0, x0), (y1, x1) = line
    style = {"color": _MARK_COLOR, "width": 1.5}
    return {"type": "line", "x0": x0, "y0": y0, "x1": x1, "y1": y1, "line": style}


def _create_figure(
    panels: Mapping[str, Array], region: list[range], window: DisplayWindow, marks: list[Any]
) -> dict[str, Any]:
    """Return a Plotly figure with a heat map for each panel, on axes of voxel indices."""
    rows, columns = region
    y_range, x_range = ([each.start - 0.5, each.stop - 0.5] for each in region)
    layout: dict[str, Any] = {
        "height": 520,
        "margin": {"l": 0, "r": 0, "t": 50, "b": 0},
        "dragmode": "pan",
        "shapes": [],
        "annotations": [],
        "coloraxis": {
            "colorscale": "gray",
            "cmin": window.low,
            "cmax": window.high,
            "colorbar": {
                "orientation": "h", "y": -0.07, "yanchor": "top", "thickness": 10, "len": 0.6,
                "nticks": 4, "exponentformat": "e",
            },
        },
    }  # fmt: skip
    traces = []
    for index, (title, image) in enumerate(panels.items()):
        suffix = str(index + 1) if index else ""
        x, y = f"x{suffix}", f"y{suffix}"
        traces.append({
            "type": "heatmap", "xaxis": x, "yaxis": y, "coloraxis": "coloraxis",
            "z": image[np.ix_(rows, columns)].astype(np.float32),
            "x0": columns.start, "dx": columns.step, "y0": rows.start, "dy": rows.step,
            "hovertemplate": "%{z:.4g} at column %{x}, row %{y}<extra></extra>",
        })  # fmt: skip
        axis = {"showgrid": False, "zeroline": False, "constrain": "domain"}
        domain = [(index + 0.01) / len(panels), (index + 0.99) / len(panels)]
        layout[f"xaxis{suffix}"] = axis | {"domain": domain, "anchor": y, "range": x_range}
        layout[f"yaxis{suffix}"] = axis | {"anchor": x, "range": y_range[::-1]}
        if index:
            layout[f"xaxis{suffix}"]["matches"] = "x"
            layout[f"yaxis{suffix}"] |= {"matches": "y", "showticklabels": False}
        layout["shapes"] += [mark | {"xref": x, "yref": y} for mark in marks]
        layout["annotations"].append({
            "text": f"<b>{title}</b>", "showarrow": False, "font": {"size": 15},
            "xref": f"{x} domain", "x": 0, "yref": f"{y} domain", "y": 1, "yanchor": "bottom",
        })  # fmt: skip
    layout["yaxis"]["scaleanchor"] = "x"
    return {"data": traces, "layout": layout}


def _add_scale_bar(
    layout: dict[str, Any], region: list[range], voxel_size: float, unit: str
) -> None:
    """Its length is in the image's coordinates, so it stays true at any zoom."""
    columns = region[1]
    width = columns.stop - columns.start
    length, start = choose_scale_bar_length(width * voxel_size), columns.start + 0.03 * width
    layout["shapes"].append({
        "type": "line", "xref": "x", "x0": start, "x1": start + length / voxel_size,
        "yref": "y domain", "y0": 0.03, "y1": 0.03, "line": {"color": _MARK_COLOR, "width": 4},
        "label": {
            "text": format_length(length, unit), "textposition": "start", "xanchor": "left",
            "yanchor": "bottom", "padding": 4,
            "font": {"color": _MARK_COLOR},
        },
    })  # fmt: skip
