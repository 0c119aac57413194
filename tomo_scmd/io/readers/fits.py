"""Scans in FITS files, as in neutron imaging: a numbered series, a cube or a sinogram."""

import re
from pathlib import Path

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.fits import parse_pages, read_cards
from tomo_scmd.io.formats.pages import PagedFrames
from tomo_scmd.io.formats.units import convert_to_degrees
from tomo_scmd.io.read_context import ReadContext, ReferenceKind, format_names
from tomo_scmd.io.readers.series import read_image_scan
from tomo_scmd.io.source import Frames, Source

_ANGLE_KEY = re.compile(r"angle|theta|omega|(?<![a-z])(rot|phi(?![a-z])|sry)")
"""Keywords that may hold the rotation. NICOS instruments call the rotation stage sry."""
_QUANTITY = re.compile(r"\s*([-+]?\d{1,9}(?:\.\d*)?(?:e[-+]?\d{1,2})?)\s*([a-z]*)\s*")


def read_scan(path: Path, context: ReadContext) -> Source:
    return read_image_scan(path, context)


def open_series(paths: list[Path], context: ReadContext, one_frame_each: bool = False) -> Frames:
    return PagedFrames([*map(context.register_input_file, paths)], parse_pages, one_frame_each)


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    return open_series([path], context)


def count_frames(path: Path) -> int:
    return len(parse_pages(path))


def add_metadata(paths: list[Path], source: Source, context: ReadContext) -> None:
    """Read the angles from the one rotation keyword whose value changes during the series."""
    if source.angles_deg is not None or "angle" not in context.requested or len(paths) < 2:
        return
    samples = [_read_angle_cards(paths[index]) for index in (0, len(paths) // 3, -1)]
    keys = [key for key in samples[0] if len({cards.get(key) for cards in samples}) > 1]
    if not keys:
        return
    headers, remedy = list(map(_read_angle_cards, paths)), "Pass angles_deg (--angles-deg)."
    for path, cards in zip(paths, headers, strict=True):
        if missing := [key for key in keys if key not in cards]:
            raise InputError(f"the header of {path.name} has no number in {missing[0]}. {remedy}")
    values = np.array([[cards[key][0] for cards in headers] for key in keys])
    # Other rotation stages only jitter, and a stage can report both its target and its position.
    ranges = np.ptp(values, axis=1)
    moving = np.flatnonzero(ranges > ranges.max() / 100)
    if not moving.size or ranges.max() < 0.5:
        return
    if np.ptp(values[moving], axis=0).max() > ranges.max() / len(paths) / 2:
        names = format_names([keys[index] for index in moving])
        raise InputError(f"the angles could be in the header keywords {names}. {remedy}")
    key = keys[moving[0]]
    source.angles_deg = convert_to_degrees(
        values[moving[0]], headers[0][key][1], source.diagnostics
    )
    source.angles_origin = f"the header keyword {key}"
    source.add_note("angles_from_headers", f"The angles are read from {source.angles_origin}.")


def _read_angle_cards(path: Path) -> dict[str, tuple[float, str]]:
    """Return the value and the unit of each numeric keyword that may be the rotation."""
    cards = read_cards(path)
    matches = {key: _QUANTITY.fullmatch(cards[key]) for key in filter(_ANGLE_KEY.search, cards)}
    return {
        key: (float(match[1]), match[2] or cards.get(f"{key.rpartition('/')[0]}/unit", ""))
        for key, match in matches.items()
        if match
    }
