"""Shared code for containers of named arrays, whose roles follow from their names."""

import re
from collections.abc import Callable, Sequence

from tomo_scmd.errors import InputError
from tomo_scmd.io.discovery.file_names import get_role, split_words
from tomo_scmd.io.discovery.path_specs import read_array_angles
from tomo_scmd.io.frames import make_array_source, match_frame_shape, orient_sinogram
from tomo_scmd.io.read_context import (
    DISTANCES_REMEDY,
    REFERENCE_KINDS,
    ReadContext,
    format_names,
    make_not_a_scan_error,
)
from tomo_scmd.io.source import Frames, ReferenceSeries, Source

_PROJECTIONS_NAME = re.compile(r"(sino(gram)?|proj(ection)?|tomo)s?|data", re.IGNORECASE)
_DISTANCE_WORDS = {"source", "src", "sod", "sdd", "sid", "dso", "dsd", "fod", "fdd"}


def select_array(names: Sequence[str], dataset: str | None, role: str | None = None) -> str:
    """Return the name of `dataset`; by default, of the array with `role` or the projections."""
    if dataset:
        matches = [name for name in names if name == dataset.strip("/")]
    elif role:
        matches = [name for name in names if len(names) == 1 or get_role(name) == role]
    elif names and all(name.startswith("recon") for name in names):
        raise make_not_a_scan_error()
    else:
        matches = [name for name in names if _PROJECTIONS_NAME.fullmatch(name)]
        matches = matches or [name for name in names if get_role(name) is None]
    if len(matches) != 1:
        syntax = "FILE::name" if role else "dataset (--dataset)"
        raise InputError(
            f"it has no {dataset or f'single array of {role or "projection"}s'}. Select one with "
            f"{syntax}. It contains {format_names(list(names)) or 'none'}."
        )
    return matches[0]


def read_named_arrays(
    format: str, names: Sequence[str], open_array: Callable[[str], Frames], context: ReadContext
) -> Source:
    """Open the projections, with the angles, flats and darks that are stored beside them."""
    projections_name = select_array(names, context.dataset)
    source = make_array_source(format, open_array(projections_name))
    others = [name for name in names if name != projections_name]
    distances = [name for name in others if _DISTANCE_WORDS.intersection(split_words(name))]
    if distances and "distances" in context.requested:
        raise InputError(
            f"it contains {format_names(distances)}, so the beam may be a fan or a cone. "
            f"{DISTANCES_REMEDY}"
        )
    selected = {}
    for role in "angle", *REFERENCE_KINDS:
        matches = [name for name in others if get_role(name) == role]
        if matches and role in context.requested:
            selected[role] = select_array(matches, None, role)
    if name := selected.get("angle"):
        source.angles_deg = read_array_angles(name, open_array(name), source.diagnostics)
        source.angles_origin = name
        orient_sinogram(source)
    for kind, series in zip(REFERENCE_KINDS, (source.flats, source.darks), strict=True):
        if name := selected.get(kind):
            frames = match_frame_shape(open_array(name), source.projections, kind, name)
            series.append(ReferenceSeries(frames))
    if unused := [name for name in others if get_role(name) is None]:
        source.add_note("unused_arrays", f"Arrays that are not read: {format_names(unused)}.")
    return source
