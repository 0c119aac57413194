"""Find scans in directories, by file names and the format registry."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from tomo_scmd.errors import InputError, TomoError
from tomo_scmd.io.discovery.file_names import (
    MIN_SERIES_LENGTH,
    FileSeries,
    get_owner_tokens,
    get_role,
    group_series,
    split_tokens,
    split_words,
)
from tomo_scmd.io.discovery.settings_files import (
    find_settings_for_frame,
    is_settings_file,
    select_settings_files,
)
from tomo_scmd.io.filesystem.files import PathLike, split_dataset
from tomo_scmd.io.read_context import (
    REFERENCE_KINDS,
    ReadContext,
    format_names,
    make_not_a_scan_error,
)
from tomo_scmd.io.registry import (
    FRAME_SUFFIXES,
    SCAN_SUFFIXES,
    SERIES_SUFFIXES,
    SeriesReader,
    get_format,
)
from tomo_scmd.io.writers.identification import is_result

_GENERIC_DIRECTORY_NAMES = {"tomo", "tif", "tiff", "radio", "proj", "projection", "raw", "image"}


def has_generic_name(directory: Path) -> bool:
    """Return whether the name is generic, such as "tiffs", so that the parent names the scan."""
    words = {token.removesuffix("s") for token in split_tokens(directory.name)}
    return bool(words) and words <= _GENERIC_DIRECTORY_NAMES


def is_reference_name(name: str) -> bool:
    return get_role(name) in REFERENCE_KINDS


def get_parent_directory(directory: Path) -> Path:
    return directory.parent if directory.name not in ("", "..") else directory.resolve().parent


def find_projection_series(files: list[Path]) -> list[FileSeries]:
    """Return the series that are not references and have at least 10% of the longest's files."""
    all_series = [
        series for series in group_series(files) if len(series.paths) >= MIN_SERIES_LENGTH
    ]
    # A sample can be named ref or white; it then has more frames than any set of flats.
    candidates = [series for series in all_series if not is_reference_name(series.name)] or [
        series
        for series in all_series[:1]
        if get_owner_tokens(series.name) and len(series.paths) > 100
    ]
    return [
        series
        for series in candidates
        if 10 * len(series.paths) >= len(candidates[0].paths)
        and get_role(series.name, candidates[0].name) not in REFERENCE_KINDS
    ]


def find_projection_directories(directory: Path, context: ReadContext) -> list[Path]:
    """Return the subdirectories with projections. Generic names take precedence."""
    subdirectories = [
        entry for entry in context.list_directory(directory)[1] if not is_reference_name(entry.name)
    ]
    for group in filter(has_generic_name, subdirectories), subdirectories:
        if matches := [
            entry for entry in group if find_projection_series(context.list_directory(entry)[0])
        ]:
            return matches
    return []


def get_scan_directory(directory: Path, context: ReadContext) -> Path:
    """Return the parent of a series' `directory` if it serves no other, else `directory`."""
    parent = get_parent_directory(directory)
    resolved = directory if directory.name not in ("", "..") else directory.resolve()
    files, directories = context.list_directory(parent)
    frames = [path for path in files if path.suffix.lower() in SERIES_SUFFIXES]
    has_references = any(is_reference_name(path.stem) for path in (*directories, *frames))
    if not (has_generic_name(resolved) or has_references) or find_projection_series(files):
        return directory
    names = [entry.name for entry in find_projection_directories(parent, context)]
    return parent if names == [resolved.name] else directory


def select_single_file_scans(files: list[Path]) -> list[Path]:
    """Return the files that each contain a whole scan."""
    series = find_projection_series(files)
    long_series = [entry for entry in group_series(files) if len(entry.paths) >= MIN_SERIES_LENGTH]
    series_files = {path for entry in long_series for path in entry.paths}

    def is_sidecar(path: Path) -> bool:
        role, suffix = get_role(path.stem), path.suffix.lower()
        if suffix in SERIES_SUFFIXES and series:
            is_reference = get_role(path.stem, series[0].name) in REFERENCE_KINDS
            return is_reference or "deg" in split_words(path.stem)
        if suffix in SERIES_SUFFIXES:
            return role in REFERENCE_KINDS
        return bool(role) and (
            suffix == ".npy" or (role in REFERENCE_KINDS and not get_owner_tokens(path.stem))
        )

    scans = (
        path for path in files if path not in series_files and path.suffix.lower() in FRAME_SUFFIXES
    )
    return [path for path in scans if not is_sidecar(path)]


def has_sinogram_name(path: Path) -> bool:
    words = split_words(f"{path.absolute().parent.name} {path.stem}")
    return not {"sino", "sinos", "sinogram", "sinograms"}.isdisjoint(words)


def _is_stack(path: Path) -> bool:
    try:
        return get_format(path).load_reader(SeriesReader).count_frames(path) > 1
    except TomoError:
        return False


def select_plain_images(paths: list[Path]) -> set[Path]:
    """Return the single images among `paths`: not stacks, sinograms or members of a series."""
    images = {path for path in paths if path.suffix.lower() in SERIES_SUFFIXES}
    listings = (
        ReadContext().list_directory(directory)[0] for directory in {path.parent for path in images}
    )
    standalone = images.intersection(
        path for files in listings for path in select_single_file_scans(files)
    )
    return {path for path in standalone if not (has_sinogram_name(path) or _is_stack(path))}


class DirectoryContent(NamedTuple):
    """What the search finds in one directory. `links` names the entries that are symbolic links."""

    scans: list[Path]
    subdirectories: list[Path]
    links: set[str]
    owns_subdirectories: bool


ContentCache = Callable[[Path, Callable[[], DirectoryContent]], DirectoryContent]
"""Given a directory and a function that searches it, returns the result or an earlier one."""


def find_scans(
    directory: Path, *, follows_links: bool = False, cache: ContentCache | None = None
) -> Iterator[Path]:
    """Yield the scans under `directory` in natural order, without reading any frame.

    Args:
        directory: The root of the recursive search.
        follows_links: Whether to follow symbolic links to directories and out of the root.
        cache: Avoids searching unchanged directories again.

    Yields:
        The relative path of each scan file, or of the directory of a series (its first file,
        if the directory contains several series) or of a settings file with a fixed name.
    """
    context = ReadContext(None if follows_links else directory)
    pending, visited = [directory], set()
    owning_directories: set[Path] = set()
    while pending:
        current = pending.pop()
        if (real_path := os.path.realpath(current)) in visited:
            continue
        visited.add(real_path)
        is_owned = not owning_directories.isdisjoint(current.parents)
        search = functools.partial(_search_directory, current, directory, is_owned, context)
        scans, subdirectories, links, is_owner = cache(current, search) if cache else search()
        if is_owner:
            owning_directories.add(current)
        yield from (path.relative_to(directory) for path in scans)
        pending += [entry for entry in subdirectories if entry.name not in links]
        if follows_links:  # Last, so that a directory's real name takes precedence.
            pending[:0] = [entry for entry in subdirectories if entry.name in links]


def _search_directory(
    current: Path, root: Path, is_owned: bool, context: ReadContext
) -> DirectoryContent:
    """With `is_owned`, the images in `current` belong to a settings file above it."""
    files, directories = context.list_directory(current)
    links = {entry.name for entry in _list_entries(current) if entry.is_symlink()}
    files = [
        path
        for path in files
        if path.name not in links or (context.is_allowed(path) and path.is_file())
    ]
    settings_files = select_settings_files(files, context)
    if is_owned or any(is_settings_file(path, context) for path in files):
        # These images are the scanner's projections, calibrations, previews and slices.
        files = [path for path in files if path.suffix.lower() not in SERIES_SUFFIXES]
    is_owner = any(get_format(path).owns_subdirectories for path in settings_files)
    if len(settings_files) == 1 and get_format(settings_files[0]).has_fixed_name:
        settings_files = [current]
    series_paths, stacks = [], []
    for series in find_projection_series(files):
        if _is_stack(series.paths[0]):
            stacks += series.paths
        elif not find_settings_for_frame(series.paths[0], context):
            series_paths.append(series.paths[0])
    if len(series_paths) == 1:
        series_paths = [root if current == root else get_scan_directory(current, context)]
    scans = [*settings_files, *series_paths, *stacks, *select_single_file_scans(files)]
    subdirectories = natsorted(filter(_may_contain_scans, directories), key=str, reverse=True)
    return DirectoryContent(natsorted(scans, key=str), subdirectories, links, is_owner)


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    return list(os.scandir(directory)) if os.access(directory, os.R_OK) else []


def _may_contain_scans(directory: Path) -> bool:
    is_only_references = is_reference_name(directory.name) and not get_owner_tokens(directory.name)
    return not is_only_references and directory.suffix.lower() != ".zarr"


def get_scan_name(path: PathLike) -> str:
    """Return the stem for a scan's outputs."""
    path, dataset = split_dataset(path)
    if dataset:
        return f"{path.stem}_{dataset.rpartition('/')[2]}"
    path = Path(os.path.abspath(path))  # noqa: PTH100  # Drops "..", but follows no link.
    if not os.path.isdir(path):  # noqa: PTH112
        is_fixed = get_format(path).has_fixed_name and is_settings_file(path, ReadContext())
        return (path.parent.name if is_fixed else "") or path.stem
    return (path.parent.name if has_generic_name(path) else "") or path.name or "scan"


def find_single_scan(directory: Path, context: ReadContext) -> Path | FileSeries:
    """Return the only scan in `directory`. Raises InputError if there are none or several."""
    files = context.list_directory(directory)[0]
    if settings_files := select_settings_files(files, context):
        return _require_single_scan(settings_files)
    if directory.suffix.lower() == ".zarr" and is_result(directory):
        raise make_not_a_scan_error()
    series, file_scans = find_projection_series(files), select_single_file_scans(files)
    if len(series) == 1:
        return series[0]
    subdirectories = [] if series else find_projection_directories(directory, context)
    if len(subdirectories) == 1 and (
        not file_scans or get_scan_directory(subdirectories[0], context) == directory
    ):
        return find_single_scan(subdirectories[0], context)
    if scans := [*(entry.paths[0] for entry in series), *subdirectories, *file_scans]:
        return _require_single_scan(scans)
    raise InputError(
        f"it contains no scan. Pass a directory with at least {MIN_SERIES_LENGTH} numbered TIFF "
        f"or FITS files, or a file that ends in {', '.join(SCAN_SUFFIXES)}."
    )


def _require_single_scan(scans: list[Path]) -> Path:
    if len(scans) > 1:
        raise InputError(
            f"it contains {len(scans)} scans: {format_names([path.name for path in scans])}. Pass "
            "one; for a series, any of its files. To reconstruct them all, pass a directory as "
            "the output."
        )
    return scans[0]
