"""A reconstructed volume: its verdict, its sections, its downloads and its assessment."""

import functools
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import streamlit as st

from tomo_scmd.array_types import Array
from tomo_scmd.io.recipes import serialize_recipe
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.io.writers.registry import DEFAULT_SUFFIXES, RESULT_FORMATS
from tomo_scmd.io.writers.saved_image import SavedImage
from tomo_scmd.reconstruction.result import Result, get_unit_name
from tomo_scmd.reporting import rendering
from tomo_scmd.reporting.summaries import describe_result
from tomo_scmd.web import result_panels
from tomo_scmd.web.background_run import BackgroundAssessment, BackgroundRun
from tomo_scmd.web.export_content import generate_reconstruction_code, save_to_bytes
from tomo_scmd.web.export_panel import Downloads, show_export_panel
from tomo_scmd.web.image_panel import ImagePanel
from tomo_scmd.web.messages import display_errors, replace_surrogates, show_error, show_summary
from tomo_scmd.web.scan_controls import ScanSelection
from tomo_scmd.web.session_state import get_or_compute, persist_widget
from tomo_scmd.web.viewer import show_viewer

_FORMAT_LABELS = {
    "tiff-slices": "TIFF slices",
    "zarr": "OME-Zarr",
    "nifti": "NIfTI",
    "raw": "Raw and VGI",
}
_FORMATS_BY_LABEL = {
    _FORMAT_LABELS.get(name, name.upper()): name for name in RESULT_FORMATS if name != "png"
}
_FILE_SETTINGS = ("format", "bits", "value_range")


class Volume(NamedTuple):
    """A run, with the request that started it."""

    run: BackgroundRun
    selection: ScanSelection
    settings: dict[str, Any]
    assessments: list[BackgroundAssessment]

    def matches_request(self, selection: ScanSelection, settings: dict[str, Any]) -> bool:
        """Return whether this request gives the same image."""
        own, other = (_omit_file_settings(each) for each in (self.settings, settings))
        return (self.selection, own) == (selection, other)


def _omit_file_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _FILE_SETTINGS}


def select_index(label: str, count: int, key: str) -> int:
    """Show a slider over `range(count)`, initially at the middle, and return its value.

    If `count` is 1, return 0 and show nothing: a Streamlit slider needs at least two positions.
    """
    return st.slider(label, 0, count - 1, key=persist_widget(key, count // 2)) if count > 1 else 0


def select_file_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Show the widgets of the format and the bits, and return the arguments of `Result.save`."""
    labels = list(_FORMATS_BY_LABEL)
    format = _FORMATS_BY_LABEL[
        st.selectbox("Format", labels, key=persist_widget("format", labels[0]), width=170)
    ]
    choices = [bits for bits in (32, 16, 8) if bits <= RESULT_FORMATS[format].max_bits]
    key = persist_widget("bits" if 32 in choices else f"bits_to_{choices[0]}", choices[0])
    bits = st.selectbox("Bits", choices, key=key, width=100)
    value_range = (
        {"value_range": settings["value_range"]} if bits < 32 and "value_range" in settings else {}
    )
    return {"format": format, "bits": bits, **value_range}


def show_volume(volume: Volume, file_settings: dict[str, Any]) -> None:
    result = volume.run.result
    assert result
    result_panels.show_verdict(result)
    image, window = _show_sections(volume, result)
    stem = PurePath(volume.selection.display_path).stem.replace(".", "_") or "volume"
    downloads: Downloads = {
        "This slice (PNG)": (f"{stem}.png", functools.partial(rendering.encode_png, image, window)),
        "Recipe": (f"{stem}.toml", functools.partial(serialize_recipe, result.recipe)),
    }
    if isinstance(result.image, SavedImage):
        st.text(f"The volume is in {replace_surrogates(str(result.image.path))}")
    else:
        downloads = _create_volume_download(result, stem, file_settings) | downloads
    settings = _omit_file_settings(volume.settings)
    if not volume.run.is_complete:
        settings["passes"] = len(result.history)
    upload = volume.selection.upload
    code = generate_reconstruction_code(
        volume.selection.display_path,
        settings,
        file_settings,
        in_slabs=volume.run.is_in_slabs,
        working_directory=upload.directory if upload else None,
    )
    note = "Run them in a directory that holds just the uploaded files." if upload else ""
    show_export_panel(downloads, code, note)
    _show_assessment_section(volume, result, stem)
    show_summary(describe_result(result))


def _create_volume_download(result: Result, stem: str, file_settings: dict[str, Any]) -> Downloads:
    format = file_settings["format"]
    suffix, entry = DEFAULT_SUFFIXES[format], RESULT_FORMATS[format]
    filename = stem + suffix + ".zip" * bool(entry.is_directory or entry.header_suffix)
    save_volume = functools.partial(result.save, **file_settings)
    label = f"Volume ({_FORMAT_LABELS.get(format, format.upper())})"
    return {label: (filename, functools.partial(save_to_bytes, save_volume, suffix, stem))}


def _show_sections(volume: Volume, result: Result) -> tuple[Array, DisplayWindow]:
    """Show a slice beside FBP and, of a volume in memory, the two sections across the slices."""
    shape = result.image.shape
    z_column, level_column, width_column = st.columns([2, 1, 1])
    with z_column:
        z = select_index("z", shape[0], f"z_of_{shape[0]}")
    level = level_column.slider(
        "Level", -50, 150, key=persist_widget("window_level", 50), format="%d%%"
    )
    width = width_column.slider(
        "Window", 2, 200, key=persist_widget("window_width", 100), format="%d%%"
    )
    # The key is not the run itself, which would keep a replaced volume in memory.
    run_id = volume.run.identifier
    window = get_or_compute(
        ("window", run_id),
        lambda: DisplayWindow.from_image(result.image[shape[0] // 8 :: max(shape[0] // 4, 1)]),
    ).with_level_and_width(level / 100, width / 100)
    images = {result.recipe.method.upper(): np.asarray(result.image[z])}
    if "FBP" not in images:
        with display_errors(), st.spinner("Reconstructing this slice by FBP"):
            images["FBP"] = get_or_compute(
                ("fbp", run_id, z), lambda: volume.selection.file.reconstruct_fbp_slice(result, z)
            )
    unit = get_unit_name(result.recipe, result.geometry)
    show_viewer(images, window, result.recipe.voxel_size or 1, unit, "volume")
    if shape[0] > 1 and not isinstance(result.image, SavedImage):
        for column, axis, name in zip(st.columns(2), (1, 2), "yx", strict=True):
            with column:
                index = select_index(name, shape[axis], f"{name}_of_{shape[axis]}")
                section = rendering.limit_aspect_ratio(np.moveaxis(result.image, axis, 0)[index])
                annotation = "z not to scale" * (len(section) != shape[0])
                ImagePanel([f"{name} = {index}"], min_columns=1).draw_image(
                    0, section, window, annotation
                )
    return next(iter(images.values())), window


def _show_assessment_section(volume: Volume, result: Result, stem: str) -> None:
    def start_assessment() -> None:
        is_connected = st.session_state["workspace"].is_connected
        volume.assessments[:] = [BackgroundAssessment(volume.selection.file, result, is_connected)]

    st.markdown("**What can this image show?**")
    task = volume.assessments[0] if volume.assessments else None
    if task and task.is_running:
        result_panels.show_task_progress(task)
    elif task and task.assessment:
        result_panels.show_assessment(task.assessment, stem)
    else:
        if task and task.error:
            show_error(task.error)
        st.button(
            "Assess noise, resolution and detection limits",
            on_click=start_assessment,
            help="Reconstructs a thin slab four more times, with added noise and test objects.",
        )
