"""Text summaries of a result, a file and the machine."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tomo_scmd.backends import gpu
from tomo_scmd.backends.selection import BACKENDS, find_astra_failure
from tomo_scmd.geometry import Geometry
from tomo_scmd.io.recipes import serialize_recipe
from tomo_scmd.io.source import ReferenceSeries
from tomo_scmd.io.writers.identification import is_result
from tomo_scmd.loading.checks import list_scan_warnings
from tomo_scmd.loading.preparation import describe_steps
from tomo_scmd.loading.resolved_scan import open_scan
from tomo_scmd.preprocess.estimators.noise import estimate_noise_std
from tomo_scmd.recipe import Recipe
from tomo_scmd.reconstruction.methods import METHODS
from tomo_scmd.reconstruction.result import Result, get_unit_name, read_result_fields
from tomo_scmd.runtime.threads import get_thread_count
from tomo_scmd.scan.diagnostics import get_messages
from tomo_scmd.simulation.phantoms import phantom_names
from tomo_scmd.version import VERSION

SummaryLines = list[tuple[str, str]]
"""(label, text) pairs."""


def describe_result(result: Result) -> SummaryLines:
    """Summarize the scan, the method, the verdict and the image, whose voxels are not read."""
    shape, recipe, geometry = result.image.shape, result.recipe, result.geometry
    properties = METHODS[recipe.method]
    method = properties.beam_specific_names.get(geometry.beam, recipe.method.upper())
    if properties.is_regularized and recipe.regularizer:
        name = getattr(recipe.regularizer, "description", recipe.regularizer)
        method += f" with {name} at strength {recipe.strength:g}"
        method += ", refined" * (recipe.refine is True and recipe.strength != 0)
    if not properties.is_iterative:
        method += f" with the {recipe.window} window"
    else:
        method += f", {recipe.passes} pass{'es' * (recipe.passes != 1)}"
        method += ", nonnegative" if recipe.nonnegative is True else ", negative values allowed"
    unit = get_unit_name(recipe, geometry)
    voxels = f"voxels of {recipe.voxel_size:g} {unit}"
    spacing = result.box.slice_spacing
    if len(shape) == 3 and shape[0] > 1 and spacing != recipe.voxel_size:
        voxels += f", in slices {spacing:g} apart"
    if recipe.volume_shape:
        voxels += f", centered at ({', '.join(f'{value:g}' for value in result.volume_center)})"
    voxels += f"; values are attenuation per {unit}"
    return [
        *_describe_scan(recipe, geometry, result.notes),
        ("Method", method),
        *(_describe_verdict(result) if properties.is_iterative else ()),
        ("Image", f"{' × '.join(map(str, shape))} {voxels}"),
    ]


def _describe_verdict(result: Result) -> SummaryLines:
    if result.converged is None:
        return []
    text = "converged" if result.converged else "not converged"
    if result.residual_ratio is not None:
        text += f"; the residual is {result.residual_ratio:.2f} times the noise"
    return [("Verdict", text)]


def _describe_scan(recipe: Recipe, geometry: Geometry, notes: tuple[str, ...]) -> SummaryLines:
    angles, beam = geometry.angles_deg, geometry.beam
    view_summary = f"{geometry.views} views from {angles.min():.4g}° to {angles.max():.4g}°"
    center = f"column {recipe.center:g}"
    if recipe.crop or recipe.binning > 1:
        center += f" of the file, which is {geometry.center:g} after crop and binning"
    if recipe.tilt_deg not in ("auto", 0):
        center += f", in the middle row; the axis is tilted by {recipe.tilt_deg:.3g}°"
    lines = [
        ("Scan", f"{beam} beam, {view_summary}, {geometry.columns} columns"),
        ("Center", center),
        ("Air offset", f"{recipe.air_offset:.3g}"),
    ]
    if geometry.source_distances:
        distances = "{:g} from the axis and {:g} from the detector".format(
            *geometry.source_distances
        )
        if recipe.center_row not in ("auto", None):  # A scan from arrays leaves it "auto".
            distances += f", in the plane of row {recipe.center_row:g}"
        lines.insert(1, ("Source", distances))
    if not recipe.is_auto("logarithm"):
        lines.append(("Steps", ", ".join(describe_steps(recipe)) or "none"))
    if not recipe.is_auto("noise"):
        lines.append(("Noise", f"{recipe.noise:.3g}"))
    return [*lines, *(("Note", note) for note in notes)]


def describe_file(path: Path, within: Path | None = None, **settings: Any) -> SummaryLines:
    """Summarize a scan with its estimated settings, or a saved result with its recipe.

    Args:
        path: A scan or a saved result.
        within: If given, only files in this directory are read, and `path` must be a scan.
        **settings: Settings of `load`.

    Raises:
        FileError: If `path` cannot be read.
        InputError: If a setting is invalid.
    """
    if within is None and is_result(path):
        shape, details = read_result_fields(path)
        result = Result(np.broadcast_to(np.float32(0), shape), **details)
        return [*describe_result(result), ("Recipe", "\n" + serialize_recipe(result.recipe))]
    with open_scan(path, Recipe.from_values(**settings), within) as resolved_scan:
        source, index = resolved_scan.reader.source, resolved_scan.select_representative_slice()
        scan = resolved_scan.read_scan(range(index, index + 1), include_required_rows=False)
        row = resolved_scan.get_file_rows(range(index, index + 1))[0]
        warnings = list_scan_warnings(resolved_scan, scan)
        view_count, row_count, column_count = source.projections.shape
        flats, darks = _format_frame_counts(source.flats), _format_frame_counts(source.darks)
    data, weights, geometry = scan.select_sample()
    recipe = resolved_scan.reader.recipe.resolve(
        noise=estimate_noise_std(data, weights, geometry.angles_deg)
    )
    pixel_size = f"{scan.geometry.pixel_size:g} {recipe.unit or ''}".strip()
    return [
        ("Format", source.format),
        ("Frames", f"{view_count} of {row_count} × {column_count} pixels"),
        ("Flats", flats),
        ("Darks", darks),
        ("Pixel size", pixel_size if recipe.unit or pixel_size != "1" else "unspecified"),
        *_describe_scan(recipe, scan.geometry, get_messages(resolved_scan.diagnostics)),
        *((f"Row {row}", note) for note in scan.notes[len(resolved_scan.diagnostics) :]),
        *(("Check", warning) for warning in warnings),
    ]


def _format_frame_counts(series: list[ReferenceSeries]) -> str:
    return " + ".join(str(entry.frames.shape[0]) for entry in series) or "none"


def describe_machine() -> SummaryLines:
    """Summarize the versions, devices, back ends and phantoms that are available."""
    failures = {"No cuda": gpu.find_failure(), "No astra": find_astra_failure("cpu")}
    if not any(failures.values()):
        failures["No astra on cuda"] = find_astra_failure("cuda")
    return [
        ("tomo-scmd", VERSION),
        (
            "Python",
            f"{platform.python_version()}, NumPy {version('numpy')}, Numba {version('numba')}",
        ),
        ("Device", f"cpu, {get_thread_count()} threads"),
        *(
            ("Device", f"cuda {index}, {description}")
            for index, description in enumerate(gpu.describe_devices())
        ),
        ("Back ends", ", ".join(name for name in BACKENDS if not failures.get(f"No {name}"))),
        *((label, failure.cause) for label, failure in failures.items() if failure),
        ("Phantoms", ", ".join(phantom_names())),
    ]
