"""The Reconstruct page's steps that use one slice: Data, Center, Preview and Smoothing."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from tomo_scmd.array_types import Array
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.recipe import split_settings
from tomo_scmd.reconstruction.result import Result, get_unit_name
from tomo_scmd.reconstruction.run import start_run
from tomo_scmd.reconstruction.voxel_arrays import (
    read_voxel_arrays,
    select_slices,
)
from tomo_scmd.reporting import rendering
from tomo_scmd.reporting.summaries import describe_file
from tomo_scmd.scan.model import Scan
from tomo_scmd.web.correction_controls import list_corrections, show_correction_switches
from tomo_scmd.web.image_panel import ImagePanel, show_images
from tomo_scmd.web.messages import show_summary
from tomo_scmd.web.result_panels import show_verdict
from tomo_scmd.web.scan_controls import ScanSelection
from tomo_scmd.web.scan_file import ScanInfo
from tomo_scmd.web.session_state import get_or_compute, persist_widget
from tomo_scmd.web.setting_controls import (
    update_settings,
)
from tomo_scmd.web.viewer import show_viewer
from tomo_scmd.web.volume_view import select_index

COMPILATION_NOTE = "The first use on a machine also compiles kernels."
_FBP_SETTINGS = ("size", "voxel_size", "window", "volume_shape", "volume_center")
_CENTER_OFFSETS = (-2, -1, 0, 1, 2)  # In multiples of the selected spacing.
_STRENGTH_FACTORS = (0.25, 0.5, 1, 2, 4)


def get_scan_info(selection: ScanSelection, settings: dict[str, Any]) -> ScanInfo:
    key = selection, *sorted(split_settings(settings)[0].items())
    return get_or_compute(key, lambda: selection.file.read_info(settings))


@dataclass
class SliceSteps:
    """Shows the steps that use a single slice: Data, Center, Preview and Smoothing."""

    selection: ScanSelection
    settings: dict[str, Any]
    slice_index: int
    control_columns: Sequence[Any]

    @functools.cached_property
    def scan_info(self) -> ScanInfo:
        return get_scan_info(self.selection, self.settings)

    @property
    def _cache_key(self) -> tuple[Any, ...]:
        return self.selection, self.slice_index, *split_settings(self.settings)[0].items()

    @functools.cached_property
    def _scan(self) -> Scan:
        return get_or_compute(
            ("row", *self._cache_key),
            lambda: self.selection.file.load_slice(self.slice_index, self.scan_info.settings),
        )

    def _get_result(self, overrides: dict[str, Any], on_pass: Any = None) -> Result:
        """Return the cached reconstruction with `overrides`; `on_pass` gets each pass's image."""

        def reconstruct_slice() -> Result:
            solver_settings = split_settings(self.settings)[1]
            for name in solver_settings.keys() & {"volume_shape", "volume_center"}:
                # Its (y, x) part applies to the selected row.
                values = solver_settings[name]
                solver_settings[name] = values[-2:] if name == "volume_shape" else values[:2]
            solver_settings |= select_slices(
                read_voxel_arrays(solver_settings),
                [self.slice_index],
                len(self.scan_info.slice_start_rows),
            )
            if overrides.get("method") == "fbp":
                solver_settings = {
                    name: value for name, value in solver_settings.items() if name in _FBP_SETTINGS
                }
            run = start_run(self._scan, None, solver_settings | overrides)
            for _ in run:
                if on_pass:
                    on_pass(run.get_middle_slice())
            return run.get_result()

        return get_or_compute(
            ("slice", *self._cache_key, *sorted((self.settings | overrides).items())),
            reconstruct_slice,
        )

    def _show_variants(self, variants: dict[str, dict[str, Any]]) -> ImagePanel:
        """Show a reconstruction per {title: overrides} entry, in the FBP image's display window."""
        zoom_factor = self.control_columns[0].slider(
            "Zoom",
            1,
            8,
            key=persist_widget("zoom_from_3", 3),
            format="%d×",
        )
        x, y = (
            column.slider(label, 0, 100, key=persist_widget(f"scan_{label}", 50), format="%d%%")
            / 100
            for column, label in zip(
                self.control_columns[1:], ["Horizontal position", "Vertical position"], strict=True
            )
        )
        window = DisplayWindow.from_image(self._get_result({"method": "fbp"}).image)
        panel = ImagePanel(list(variants))
        panel.draw_color_bar(window, "attenuation")
        for index, overrides in enumerate(variants.values()):

            def draw_iterate(image: Array, index: int = index) -> None:
                panel.draw_throttled(index, rendering.crop_square(image, x, y, zoom_factor), window)

            result = self._get_result(overrides, draw_iterate)
            panel.draw_image(
                index, rendering.crop_square(result.image[0], x, y, zoom_factor), window
            )
        return panel

    def show_data(self) -> None:
        """Show one raw projection, the slice's sinogram and the file summary."""
        with self.control_columns[0]:
            view_index = select_index(
                "View", self._scan.geometry.views, f"view_of_{self._scan.geometry.views}"
            )
        frame = get_or_compute(
            ("frame", view_index, *self._cache_key),
            lambda: self.selection.file.read_projection(view_index, self.scan_info.settings),
        )
        images = {
            "Projection": (frame, "raw value"),
            "Sinogram": (self._scan.stack[:, self._scan.output_row_slice][:, 0], "line integral"),
        }
        for column, (title, (image, quantity)) in zip(st.columns(2), images.items(), strict=True):
            with column:
                show_images(
                    {title: rendering.limit_aspect_ratio(image)},
                    DisplayWindow.from_image(image),
                    quantity,
                    min_columns=1,
                )
        load_settings = split_settings(self.settings)[0]
        cache_key = self.selection, "summary", *load_settings.items()
        show_summary(
            get_or_compute(
                cache_key,
                lambda: describe_file(
                    self.selection.file.path, self.selection.file.root_directory, **load_settings
                ),
            )
        )

    def show_center_sweep(self) -> None:
        """Show FBP images for rotation centers around the current one."""
        st.caption(
            "FBP at nearby centers. The correct one is the sharpest, with no arcs or doubled edges."
        )
        spacing = st.segmented_control(
            "Spacing (columns)",
            [0.25, 0.5, 1, 2, 5, 20],
            key=persist_widget("center_spacing", 2),
            required=True,
        )
        current_center = round(self.scan_info.settings["center"], 2)
        centers = [round(current_center + offset * (spacing or 1), 2) for offset in _CENTER_OFFSETS]
        centers = [center for center in centers if -1 <= center <= self.scan_info.shape[2]]
        variants = {f"{center:g}": {"method": "fbp", "center": center} for center in centers}
        _show_apply_buttons(self._show_variants(variants), "center", centers, current_center)

    def show_preview(self) -> None:
        """Show the slice beside FBP, or beside itself with one correction switched."""
        title, placeholder = self.settings.get("method", "scmd").upper(), st.empty()
        with placeholder.container(), st.spinner(f"Reconstructing. {COMPILATION_NOTE}"):
            reference = self._get_result({"method": "fbp"}).image[0]
            window = DisplayWindow.from_image(reference)
            draw_pass = functools.cache(lambda: ImagePanel([title], min_columns=2))
            result = self._get_result(
                {}, lambda image: draw_pass().draw_throttled(0, image, window)
            )
        placeholder.empty()
        show_verdict(result)
        corrections = list_corrections(self.scan_info, self._scan, self.settings)
        states = {state.correction.name: state for state in corrections}
        key = persist_widget("reference", "FBP")
        if st.session_state[key] not in states:
            st.session_state[key] = "FBP"
        choice = self.control_columns[0].selectbox(
            "Compare with",
            ["FBP", *states],
            key=key,
            format_func=lambda name: name if name == "FBP" else f"{name}: before and after",
        )
        images = {title: result.image[0], "FBP": reference}
        if state := states.get(choice):
            switched = dataclasses.replace(self, settings=state.switch_settings(self.settings))
            with st.spinner("Reconstructing with the correction switched"):
                images = {
                    state.get_title(state.is_enabled): result.image[0],
                    state.get_title(not state.is_enabled): switched._get_result({}).image[0],
                }
        unit = get_unit_name(result.recipe, result.geometry)
        show_viewer(images, window, result.recipe.voxel_size or 1, unit, "preview")
        show_correction_switches(corrections)

    def show_smoothing_sweep(self) -> None:
        """Show reconstructions for multiples of the current regularization strength."""
        st.caption(
            "Too little smoothing leaves noise; too much removes small features. "
            "The middle image has the current value."
        )
        with st.spinner("Reconstructing"):
            strength = self._get_result({}).recipe.strength
        if strength in ("auto", 0):
            st.info(
                "These settings have no strength to vary. Choose SCMD or FISTA, with a regularizer."
            )
            return
        smoothing = self.settings.get("smoothing", 1.0)
        variants = {
            f"{smoothing * factor:g}": {}
            if factor == 1
            else {"strength": float(strength) * factor, "smoothing": 1}
            for factor in _STRENGTH_FACTORS
        }
        values = [smoothing * factor for factor in _STRENGTH_FACTORS]
        _show_apply_buttons(self._show_variants(variants), "smoothing", values, smoothing)


def _show_apply_buttons(
    panel: ImagePanel, setting_name: str, values: list[float], current_value: float
) -> None:
    """Add a button under each image that sets `setting_name` to that image's value."""
    for index, (column, value) in enumerate(zip(panel.columns, values, strict=True)):
        is_current = value == current_value
        column.button(
            "In use" if is_current else "Use this",
            key=f"use_{setting_name}_{index}",
            disabled=is_current,
            on_click=update_settings,
            args=({setting_name: f"{value:g}"},),
            width="stretch",
        )
