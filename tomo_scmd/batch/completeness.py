"""Decide from a scan's files and content whether its acquisition has ended."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import psutil

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import TomoError
from tomo_scmd.io.formats.beamline_logs import LOG_SUFFIXES
from tomo_scmd.io.readers import open_source
from tomo_scmd.io.registry import get_format
from tomo_scmd.io.source import Frames, Source
from tomo_scmd.loading.acquisition import get_angles
from tomo_scmd.loading.resolved_scan import open_scan
from tomo_scmd.recipe import READING_SETTINGS, Recipe
from tomo_scmd.recipe.scan_settings import ANGLE_RANGE_PATTERN

_INCOMPLETE_CODES = ("incomplete_scan", "file_count_mismatch", "missing_files")
_ARC_TOLERANCE = 0.03
_MIN_TIMED_FILES = 5
_UNNEEDED_CORRECTIONS = {"align": False, "beam_hardening": None, "metal": False, "tilt_deg": 0}


@dataclass(frozen=True)
class FileSnapshot:
    """The state of a scan's files. Equal snapshots mean that nothing was written between them.

    Attributes:
        stats: The (size in bytes, modification time in ns) of each file.
        error: The reason why the scan cannot be opened, if any.
    """

    stats: dict[Path, tuple[int, int]]
    error: str | None = None

    @property
    def total_bytes(self) -> int:
        return sum(size for size, _ in self.stats.values())

    @property
    def frame_interval_seconds(self) -> float:
        """The median time between the files of a series, which needs no synchronized clocks."""
        mtimes = sorted(mtime for _, mtime in self.stats.values())
        return float(np.median(np.diff(mtimes))) / 1e9 if len(mtimes) >= _MIN_TIMED_FILES else 0


class Completeness(NamedTuple):
    """What a scan's content shows.

    Attributes:
        state: "unknown" for a valid scan that could still gain views.
        reason: The evidence, unless the scan is complete.
        first_view_digest: Identifies the acquisition while its files grow.
    """

    state: Literal["complete", "incomplete", "unknown"]
    reason: str = ""
    first_view_digest: str = ""


def take_snapshot(path: Path, recipe: Recipe) -> FileSnapshot:
    try:
        with open_source(path, recipe) as source:
            return FileSnapshot({file: read_file_stat(file) for file in source.files})
    except TomoError as error:
        return FileSnapshot({path: read_file_stat(path)}, str(error))


def read_file_stat(path: Path) -> tuple[int, int]:
    """Return the size and modification time, or (-1, -1) if `path` cannot be opened."""
    try:
        # An NFS client caches attributes for up to a minute, but refreshes them on open.
        if path.is_file():
            path.open("rb").close()
        file_stat = path.stat()
    except OSError:
        return -1, -1
    return file_stat.st_size, file_stat.st_mtime_ns


def find_open_output(snapshot: FileSnapshot) -> Path | None:
    """Return a file that a visible process of this machine has open for writing, on Linux."""
    paths = {os.path.realpath(path): path for path in snapshot.stats}
    for process in psutil.process_iter(["open_files"]) if psutil.LINUX else ():
        for file in process.info["open_files"] or ():
            if file.path in paths and file.mode != "r":
                return paths[file.path]
    return None


def check_completeness(path: Path, recipe: Recipe) -> Completeness:
    """Inspect the scan's metadata and last frames and, if it has no angles, its views."""
    try:
        with open_source(path, recipe) as source:
            first_view = _read_frame(source.projections, 0).tobytes()
            digest = hashlib.blake2b(first_view, digest_size=12).hexdigest()
            if reason := _find_unwritten_data(source):
                return Completeness("incomplete", reason, digest)
            has_count = _has_stated_view_count(source, recipe)
            angles_deg, is_tilt_series = source.angles_deg, source.is_tilt_series
    except TomoError as error:
        return Completeness("incomplete", str(error))
    is_range = bool(ANGLE_RANGE_PATTERN.fullmatch(str(recipe.angles_deg)))
    if has_count:
        is_complete = True
    elif angles_deg is None or is_range:  # A range fits any number of views.
        is_complete = not is_tilt_series and _do_views_close_arc(path, recipe, angles_deg)
    else:
        is_complete = _do_angles_close_arc(angles_deg)
    if is_complete:
        return Completeness("complete", "", digest)
    return Completeness("unknown", "its views do not end on a half turn or a whole one", digest)


def _read_frame(frames: Frames, index: int) -> np.ndarray:
    return frames.read(np.arange(frames.shape[1]), slice(index, index + 1))


def _find_unwritten_data(source: Source) -> str | None:
    # Explicit angles accept a gap in a series, but cannot tell it from files that are yet to come.
    for diagnostic in source.diagnostics:
        if diagnostic.code in _INCOMPLETE_CODES:
            return diagnostic.message
    # Writers allocate a whole dataset first, which then reads as its fill value.
    view = _read_frame(source.projections, source.projections.shape[0] - 1)
    if view.min() == view.max() or np.isnan(view).all():
        return "its last view is constant, so it appears to be unwritten"
    for series in source.flats:
        if not np.nan_to_num(_read_frame(series.frames, series.frames.shape[0] - 1)).any():
            return "its last flat is zero, so it appears to be unwritten"
    return None


def _has_stated_view_count(source: Source, recipe: Recipe) -> bool:
    """Return whether a scan with fewer views than planned would have failed to open."""
    if isinstance(recipe.angles_deg, tuple) or source.truth:
        return True
    # The first file is the scan's own, its settings file, or the log that counts its series.
    return (
        not get_format(source.files[0]).is_appendable
        or source.files[0].suffix.lower() in LOG_SUFFIXES
    )


def _do_angles_close_arc(angles_deg: Doubles) -> bool:
    """Return whether the views span a multiple of 180°, with or without the end point."""
    span = float(np.ptp(angles_deg))
    step = span / max(len(angles_deg) - 1, 1)
    half_turns = max(round((span + step / 2) / 180), 1)
    return len(angles_deg) > 3 and abs(span + step / 2 - 180 * half_turns) <= 0.75 * step


def _do_views_close_arc(path: Path, recipe: Recipe, angles_deg: Doubles | None) -> bool:
    """Return whether the views confirm a half or whole turn, of the span of any `angles_deg`."""
    settings = recipe.get_explicit_settings()
    reading = {name: settings[name] for name in settings.keys() & READING_SETTINGS}
    reading.pop("angles_deg", None)
    with (
        contextlib.suppress(TomoError),
        open_scan(path, Recipe.from_values(**reading | _UNNEEDED_CORRECTIONS)) as scan,
    ):
        estimated = get_angles(scan.reader.source, scan.reader.parameters)
        is_guessed = any(
            entry.code == "assumed_arc" and entry.severity == "warning"
            for entry in scan.diagnostics
        )
        span_ratio = 1 if angles_deg is None else np.ptp(angles_deg) / np.ptp(estimated)
        return (
            not is_guessed
            and _do_angles_close_arc(estimated)
            and abs(span_ratio - 1) <= _ARC_TOLERANCE + 1 / len(estimated)
        )
    return False
