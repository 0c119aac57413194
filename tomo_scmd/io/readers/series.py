"""Read a numbered series of frame files, in any format that has a `SeriesReader`."""

import itertools
from pathlib import Path

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_VIEWS
from tomo_scmd.io.discovery.file_names import (
    MIN_SERIES_LENGTH,
    FileSeries,
    get_owner_tokens,
    get_role,
    group_series,
)
from tomo_scmd.io.discovery.scans import (
    find_projection_series,
    get_scan_directory,
    has_sinogram_name,
    is_reference_name,
    select_single_file_scans,
)
from tomo_scmd.io.discovery.settings_files import (
    find_owning_settings,
    has_reconstruction_name,
    is_settings_file,
)
from tomo_scmd.io.discovery.sidecars import SidecarFinder, make_sidecar_finder
from tomo_scmd.io.formats.beamline_logs import BeamlineLog, find_beamline_log
from tomo_scmd.io.frames import SinogramFrames, make_array_source, match_frame_shape
from tomo_scmd.io.read_context import (
    DISTANCES_REMEDY,
    REFERENCE_KINDS,
    ReadContext,
    format_names,
    make_not_a_scan_error,
)
from tomo_scmd.io.registry import SERIES_SUFFIXES, SeriesReader, SettingsReader, get_format
from tomo_scmd.io.source import ReferenceSeries, Source
from tomo_scmd.scan.diagnostics import Diagnostic


def read_series(series: FileSeries, context: ReadContext) -> Source:
    """Open `series` with its beamline log and its sidecars."""
    directory = series.paths[0].parent
    scan_directory = get_scan_directory(directory, context)
    files, subdirectories = context.list_directory(directory)
    members, candidates = set(series.paths), find_projection_series(files)
    is_listed = any(candidate.paths == series.paths for candidate in candidates)
    if (
        not is_listed
        and is_reference_name(series.name)
        and (candidates or not get_owner_tokens(series.name))
    ):
        raise InputError("its name identifies it as a flat or a dark. Pass the scan's directory.")
    other_files = [path for path in files if path not in members]
    listings = [(other_files, subdirectories)]
    if scan_directory != directory:
        listings.append(context.list_directory(scan_directory))
    _reject_scanner_frames(series, other_files, context)
    _reject_duplicates(series)
    log = None
    if series.numbers:
        nearby_files = [path for listed, _ in listings for path in listed]
        log = find_beamline_log(nearby_files, series.name, series.numbers, context)
    source, projection_paths = _open_projections(series, log, context)
    if has_sinogram_name(series.paths[0]):
        if source.missing_files:
            raise InputError(f"{source.missing_files}. Restore the files, or pass one sinogram.")
        name = f"{get_format(series.paths[0]).name} sinograms"
        source = Source(name, SinogramFrames(source.projections), diagnostics=source.diagnostics)
        source.add_note("sinogram_series", "From the file names, each file is one row's sinogram.")
    suffixes = {path.suffix.lower() for path in select_single_file_scans(files)}
    is_only_scan = len(candidates) < 2 and suffixes <= set(SERIES_SUFFIXES)
    has_name_angles = series.angles is not None and "angle" in context.requested
    initial_angles = source.angles_deg
    SidecarFinder(series.name, listings, is_only_scan).add_sidecars(source, context)
    if not has_sinogram_name(series.paths[0]):
        reader = get_format(series.paths[0]).load_reader(SeriesReader)
        reader.add_metadata(projection_paths, source, context)
    excluded = [
        path.name
        for path in other_files
        if path.suffix.lower() in SERIES_SUFFIXES
        and get_role(path.stem, series.name) not in REFERENCE_KINDS
    ]
    if excluded:
        source.add_note(
            "excluded_files", f"Excluded as not part of the series: {format_names(excluded)}."
        )
    if has_name_angles and initial_angles is not None and source.angles_deg is initial_angles:
        source.add_note("angles_from_names", "The angles are read from the file names.")
    return source


def _reject_scanner_frames(
    series: FileSeries, other_files: list[Path], context: ReadContext
) -> None:
    """Reject frames next to a scanner's settings file, which would load as a parallel beam."""
    for path in (path for path in other_files if is_settings_file(path, context)):
        if has_reconstruction_name(series.paths[0]) or has_reconstruction_name(path):
            raise make_not_a_scan_error()
        prefix = get_format(path).load_reader(SettingsReader).get_projection_prefix(path, context)
        raise InputError(
            f"{series.paths[0].name} is next to {path.name}, whose projections begin with "
            f"{prefix[:255]}. Pass that file, or move the series to its own directory."
        )
    directory = series.paths[0].parent
    if "distances" in context.requested and (owner := find_owning_settings(directory, context)):
        raise InputError(
            f"{series.paths[0].name} is in the directory of {owner.name}, but is not one of its "
            f"projections. Pass that file. For these frames: {DISTANCES_REMEDY}"
        )


def _reject_duplicates(series: FileSeries) -> None:
    keys = series.numbers or ([] if series.angles is None else series.angles.tolist())
    if not keys:
        raise InputError(
            f"the names in the series of {series.name} define no order. Number the files."
        )
    for index, (key, next_key) in enumerate(itertools.pairwise(keys)):
        if key == next_key:
            first, second = (path.name for path in series.paths[index : index + 2])
            raise InputError(f"{first} and {second} have the same number. Move one elsewhere.")


def _open_projections(
    series: FileSeries, log: BeamlineLog | None, context: ReadContext
) -> tuple[Source, list[Path]]:
    numbers = series.numbers or list(range(len(series.paths)))
    step = min(next_number - number for number, next_number in itertools.pairwise(numbers))
    expected = log.views if log else range(numbers[0], numbers[-1] + 1, step)
    if not log and any(number not in expected for number in numbers):
        expected = range(numbers[0], numbers[-1] + 1)
    indices = [index for index, number in enumerate(numbers) if number in expected]
    if not indices:
        raise InputError(f"{log and log.name} lists no existing file. Move it elsewhere.")
    scan_format = get_format(series.paths[0])
    paths = [series.paths[index] for index in indices]
    frames = scan_format.load_reader(SeriesReader).open_series(paths, context, one_frame_each=True)
    source = Source(f"{scan_format.name} series", frames)
    present = set(numbers)
    missing = [*itertools.islice((number for number in expected if number not in present), 3)]
    if missing:
        count = (expected.stop - 1 - expected.start) // expected.step + 1
        remainder = f" and {count - len(indices) - 3:,} more" if count - len(indices) > 3 else ""
        names = format_names([series.format_file_name(number) for number in missing])
        source.missing_files = f"the series lacks {names}{remainder}"
        if count <= MAX_VIEWS:
            source.projection_mask = np.array([number in present for number in expected])
    elif expected.step > 1:
        source.add_note("file_number_step", f"The files are numbered in steps of {expected.step}.")
    if series.angles is not None and "angle" in context.requested:
        source.angles_deg, source.angles_origin = series.angles[indices], "the file names"
    if log:
        _apply_log(log, dict(zip(numbers, series.paths, strict=True)), source, context)
    return source, paths


def _apply_log(
    log: BeamlineLog, paths: dict[int, Path], source: Source, context: ReadContext
) -> None:
    source.pixel_size_mm, source.energy_kev = log.pixel_size_mm, log.energy_kev
    if source.angles_deg is None:
        source.angles_deg, source.angles_origin = log.compute_angles(), log.name
    blocks = [log.views, *log.flats, *log.darks]
    if excluded := [
        path.name for number, path in paths.items() if not any(number in block for block in blocks)
    ]:
        source.add_note(
            "excluded_files", f"Excluded, as {log.name} omits them: {format_names(excluded)}."
        )
    for kind, ranges, series in (
        ("flat", log.flats, source.flats),
        ("dark", log.darks, source.darks),
    ):
        for block in ranges if kind in context.requested else ():
            if files := [path for number, path in paths.items() if number in block]:
                stack = get_format(files[0]).load_reader(SeriesReader).open_series(files, context)
                frames = match_frame_shape(stack, source.projections, kind, files[0].name)
                is_after = block.start > log.views.start
                series.append(ReferenceSeries(frames, source.projections.shape[0] * is_after))


def read_image_scan(path: Path, context: ReadContext) -> Source:
    """Open a stack, a sinogram, or the series that the image `path` belongs to."""
    scan_format = get_format(path)
    reader = scan_format.load_reader(SeriesReader)
    frames = reader.open_series([path], context)
    if frames.shape[0] == 1 and (source := _read_enclosing_series(path, context)):
        return source
    layout = "stack" if frames.shape[0] > 1 else "sinogram"
    source = make_array_source(f"{scan_format.name} {layout}", frames)
    make_sidecar_finder(path, context).add_sidecars(source, context)
    reader.add_metadata([path], source, context)
    return source


def _read_enclosing_series(path: Path, context: ReadContext) -> Source | None:
    """Open the series that contains the single image `path`; None if it is a sinogram."""
    if has_sinogram_name(path):
        return None
    for series in group_series(context.list_directory(path.parent)[0]):
        if len(series.paths) >= MIN_SERIES_LENGTH and path in series.paths:
            source = read_series(series, context)
            message = (
                f"{path.name} belongs to a numbered series, which is read in full. If it is a "
                "sinogram, add sino to its name."
            )
            source.diagnostics.insert(0, Diagnostic("series_member", message))
            return source
    return None
