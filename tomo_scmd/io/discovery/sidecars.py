"""Find sidecar files (flats, darks and angles) by their conventional names."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from tomo_scmd.errors import InputError
from tomo_scmd.io.discovery.file_names import (
    get_owner_tokens,
    get_reference_position,
    get_role,
    split_tokens,
)
from tomo_scmd.io.discovery.path_specs import open_reference_files
from tomo_scmd.io.discovery.scans import find_projection_series, select_single_file_scans
from tomo_scmd.io.formats.angle_files import parse_logged_angles, read_angles
from tomo_scmd.io.formats.text import read_lowercase_text
from tomo_scmd.io.frames import match_frame_shape
from tomo_scmd.io.read_context import REFERENCE_KINDS, ReadContext, ReferenceKind, format_names
from tomo_scmd.io.registry import ANGLE_SUFFIXES, SERIES_SUFFIXES
from tomo_scmd.io.source import ReferenceSeries, Source

_REFERENCE_SUFFIXES = (*SERIES_SUFFIXES, ".npy")


@dataclass(frozen=True)
class SidecarFinder:
    """Selects one scan's sidecars from the directory entries around it."""

    scan_name: str
    """The name that the scan's sidecars may contain."""
    listings: list[tuple[list[Path], list[Path]]]
    """The other files and subdirectories of each directory to search, nearest first."""
    is_only_scan: bool
    """Whether no other scan could own the sidecars."""

    def add_sidecars(self, source: Source, context: ReadContext) -> None:
        source.flats, source.darks = (
            existing
            or (self._find_references(kind, source, context) if kind in context.requested else [])
            for kind, existing in zip(REFERENCE_KINDS, (source.flats, source.darks), strict=True)
        )
        self.add_angles(source, context)

    def add_angles(self, source: Source, context: ReadContext) -> None:
        for files, _ in self.listings if "angle" in context.requested else ():
            if matches := self._find_angle_files(files, context):
                if len(matches) > 1:
                    raise InputError(
                        f"the angles could be in {format_names([path.name for path in matches])}. "
                        f"Select one with angles_deg, as in --angles-deg={matches[0].name}."
                    )
                source.angles_deg = read_angles(matches[0], context, source.diagnostics)
                source.angles_origin = matches[0].name
                return

    def _find_angle_files(self, files: list[Path], context: ReadContext) -> list[Path]:
        candidates = [path for path in files if path.suffix.lower() in (*ANGLE_SUFFIXES, ".npy")]
        # Refined tilts take precedence over nominal ones.
        for suffix in ".tlt", ".rawtlt":
            tilts = [path for path in candidates if path.suffix.lower() == suffix]
            if matches := _select_owned(tilts, self.scan_name, False):
                return matches
        named = [
            path
            for path in candidates
            if get_role(path.stem, self.scan_name) == "angle"
            or get_role(path.stem) == "angle"
            or path.suffix.lower().endswith("tlt")
        ]
        logs = (
            path
            for path in candidates
            if path.name.lower().startswith("tomo") and self.is_only_scan
        )
        return _select_owned(named, self.scan_name, self.is_only_scan) or [
            path
            for path in logs
            if path.suffix.lower() != ".npy"
            and parse_logged_angles(read_lowercase_text(path, context)).size
        ]

    def _find_references(
        self, kind: ReferenceKind, source: Source, context: ReadContext
    ) -> list[ReferenceSeries]:
        for files, directories in self.listings:
            matches = [
                path
                for path in files
                if path.suffix.lower() in _REFERENCE_SUFFIXES
                and get_role(path.stem, self.scan_name) == kind
            ]
            matches = _select_owned(matches, self.scan_name, self.is_only_scan)
            subdirectories = [entry for entry in directories if get_role(entry.name) == kind]
            for directory in _select_owned(subdirectories, self.scan_name, self.is_only_scan):
                entries = context.list_directory(directory)[0]
                matches += [path for path in entries if path.suffix.lower() in _REFERENCE_SUFFIXES]
            if matches:
                return self._open_series(natsorted(matches, key=str), kind, source, context)
        return []

    def _open_series(
        self, paths: list[Path], kind: ReferenceKind, source: Source, context: ReadContext
    ) -> list[ReferenceSeries]:
        view_count, rows, _ = source.projections.shape
        groups, series = defaultdict(list), []
        for path in paths:
            groups[get_reference_position(path, view_count)].append(path)
        for position, group in sorted(groups.items()):
            frames = open_reference_files(group, kind, context)
            # The row of a full frame that corresponds to a single sinogram is unknown.
            if rows == 1 and frames.shape[1] > 1 and not get_owner_tokens(group[0].stem):
                message = f"{group[0].name} is ignored. To use it, pass it as {kind}s."
                source.add_note("unused_reference", message)
                continue
            series.append(
                ReferenceSeries(
                    match_frame_shape(frames, source.projections, kind, group[0].name), position
                )
            )
        return series


def make_sidecar_finder(path: Path, context: ReadContext) -> SidecarFinder:
    """Return the finder for a single-file scan."""
    files, directories = context.list_directory(path.parent)
    other_files = [entry for entry in files if entry != path]
    is_only_scan = not (
        select_single_file_scans(other_files) or find_projection_series(other_files)
    )
    return SidecarFinder(path.stem, [(other_files, directories)], is_only_scan)


def _select_owned(paths: list[Path], scan_name: str, is_only_scan: bool) -> list[Path]:
    """Select the sidecars named after the scan, else those named after no scan.

    If there are neither, all `paths` are selected if `is_only_scan`, and otherwise none.
    """
    tokens = set(split_tokens(scan_name))
    owners = {path: get_owner_tokens(path.stem) for path in paths}
    longest = max((len(owner) for owner in owners.values() if owner <= tokens), default=None)
    if longest is None:
        return paths if is_only_scan else []
    return [path for path, owner in owners.items() if owner <= tokens and len(owner) == longest]
