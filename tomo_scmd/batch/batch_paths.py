"""Expand a command's input patterns to scans, and assign an output path to each."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path

from natsort import natsorted

from tomo_scmd.batch.checkpoint import DIRECTORY_SUFFIX
from tomo_scmd.batch.scan_job import compute_series_key
from tomo_scmd.batch.summary import contains_summary, read_entries
from tomo_scmd.errors import FileError, TomoError
from tomo_scmd.io.discovery.scans import find_scans, get_scan_name, select_plain_images
from tomo_scmd.io.filesystem.fingerprints import compute_path_digest
from tomo_scmd.io.readers import open_source
from tomo_scmd.io.registry import SERIES_SUFFIXES, get_format
from tomo_scmd.io.writers.identification import find_record, is_result
from tomo_scmd.io.writers.registry import (
    DEFAULT_SUFFIXES,
    RESULT_FORMATS,
    get_suffix,
    match_formats,
)
from tomo_scmd.recipe import Recipe


def expand_patterns(patterns: Sequence[str], recipe: Recipe, output: str) -> dict[Path, str]:
    """Return the distinct scans that `patterns` match, each with the stem of its output name.

    Args:
        patterns: Files, directories or glob patterns. A pattern with no match is returned as a
            path, so that it is reported as a missing file.
        recipe: The settings with which to open the scans.
        output: The command's output. Directories are searched only if it is a directory too.
    """
    paths: dict[str, Path] = {}  # By real path.
    stems: dict[Path, str] = {}
    for pattern in patterns:
        matches = [] if os.path.lexists(pattern) else natsorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        # The pattern may also match the checkpoints and results of an earlier run.
        matches = [
            match for match in matches if not (match.endswith(DIRECTORY_SUFFIX) or is_result(match))
        ]
        if os.path.isdir(pattern) and is_output_directory(output):  # noqa: PTH112
            matches = _find_directory_scans(Path(pattern), recipe)
        literal_parts = list(takewhile(lambda part: glob.escape(part) == part, Path(pattern).parts))
        for match in matches or [pattern]:
            paths.setdefault(os.path.realpath(match), Path(match))
            root = Path(*literal_parts) if matches else Path(match)
            stems.setdefault(Path(match), get_stem(Path(match), root))
    # The frames of a series, with its flats and darks, are one scan.
    frame_paths = [key for key, path in paths.items() if path.suffix.lower() in SERIES_SUFFIXES]
    for real_path in frame_paths if len(frame_paths) > 1 else []:
        if real_path in paths:
            for other_path in _list_scan_files(paths[real_path], recipe) - {real_path}:
                paths.pop(other_path, None)
    return {path: stems[path] for path in paths.values()}


def get_stem(scan: Path, root: Path) -> str:
    """Return a name that includes the directories below `root`, so other scans do not affect it."""
    directories, name = scan.parts[len(root.parts) : -1], get_scan_name(scan)
    is_named_by_directory = directories[-1:] == (name,) and get_format(scan).has_fixed_name
    return "_".join(directories if is_named_by_directory else [*directories, name])


def _find_directory_scans(directory: Path, recipe: Recipe) -> list[str]:
    """Return the scans under `directory`, or no path if only `directory` itself opens as one."""
    candidates = [directory / path for path in find_scans(directory, follows_links=True)]
    # Numbered results in an output directory would be detected as a series of frames.
    candidates = [
        path
        for path in candidates
        if not (is_result(path) or (path != directory and contains_summary(path)))
    ]
    own_files = _list_scan_files(directory, recipe)

    def is_separate_scan(path: Path) -> bool:
        if path == directory or os.path.realpath(path) in own_files:
            return False
        files = _list_scan_files(path, recipe)
        # An unreadable file next to the scan is its metadata. Elsewhere, it is a corrupt scan.
        return bool(files - own_files) if files else path.parent != directory or path.is_dir()

    if own_files and not any(
        map(is_separate_scan, set(candidates) - select_plain_images(candidates))
    ):
        # A single scan has the same path, and so the same output name, as it would among others.
        candidates = [
            path
            for path in candidates
            if path == directory or _list_scan_files(path, recipe) >= own_files
        ]
        return [str(directory if directory in candidates else candidates[0])] if candidates else []
    # Symbolic links come last, so that a linked scan is named after its target.
    return list(map(str, sorted(candidates, key=Path.is_symlink)))


def _list_scan_files(path: Path, recipe: Recipe) -> set[str]:
    """Return the real paths of the scan's files, or an empty set if it cannot be opened."""
    return set(map(os.path.realpath, _list_ordered_files(path, recipe)))


def _list_ordered_files(path: Path, recipe: Recipe) -> list[Path]:
    try:
        with open_source(path, recipe) as source:
            return source.files
    except TomoError:
        return []


def is_output_directory(output: str) -> bool:
    """Return whether `output` is a directory for several results, and not a result itself."""
    suffix = Path(output).suffix.lower()
    is_directory = output.endswith(("/", os.sep)) or Path(output).is_dir()
    return not suffix or (is_directory and suffix not in (".zarr", ".dcm"))


def assign_output_paths(
    stems: dict[Path, str], output: str, recipe: Recipe, selected: Sequence[Path] | None = None
) -> list[Path]:
    """Return a distinct output path for each scan in `stems`, as `expand_patterns` returns them.

    If `selected` is given, only those scans are opened to look for their earlier names.
    """
    if not is_output_directory(output):
        if len(stems) > 1:
            raise FileError(f"output must be a directory for {len(stems)} scans; got {output}.")
        return [Path(output)]
    format = recipe.format or "tiff"
    suffix = DEFAULT_SUFFIXES[format]
    # A series is found by its directory while it is alone there, and otherwise by its first file.
    earlier_stems, kept_stems = _list_series_stems(Path(output), format), dict[Path, str]()
    for scan in (stems if selected is None else selected) if earlier_stems else ():
        if os.path.isdir(scan) or get_format(scan).is_series:  # noqa: PTH112
            key = compute_series_key(scan, _list_ordered_files(scan, recipe))
            kept_stems |= {scan: earlier_stems[key]} if key in earlier_stems else {}

    def has_result(scan: Path) -> bool:
        return scan in kept_stems or _is_result_of_scan(Path(output, stems[scan] + suffix), scan)

    names = _resolve_name_collisions(stems | kept_stems, has_result)
    return [Path(output, name + suffix) for name in names]


def _list_series_stems(directory: Path, format: str) -> dict[str, str]:
    """Map the key of each series in the summary to the stem of its existing result."""
    stems = {}
    for entry in read_entries(directory) if contains_summary(directory) else ():
        path = directory / Path(entry["output"]).name
        if entry.get("series") and format in match_formats(path) and path.exists():
            stems[entry["series"]] = path.name.removesuffix(DEFAULT_SUFFIXES[format])
    return stems


def get_companion_path(output: Path, ending: str) -> Path:
    """Return the path beside a result that has `ending` in place of the result's suffix."""
    suffix = get_suffix(output)
    is_known = any(suffix in entry.suffixes for entry in RESULT_FORMATS.values())
    return output.with_name(output.name[: len(output.name) - is_known * len(suffix)] + ending)


def _is_result_of_scan(output: Path, scan: Path) -> bool:
    origin = (find_record(output) or {}).get("origin") or {}
    return origin.get("place") == compute_path_digest(scan)


def _resolve_name_collisions(
    stems: dict[Path, str], has_result: Callable[[Path], bool]
) -> list[str]:
    """Make `stems` distinct with the parent directories, then the suffix, then a counter.

    A scan keeps its stem if `has_result` reports that its result exists under that name.
    """
    paths, names = list(stems), list(stems.values())
    fixed_indices = set()
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(name.casefold(), []).append(index)
    for group in (group for group in groups.values() if len(group) > 1):
        # os.path.commonpath would raise for Windows paths on different drives.
        levels = zip(*(absolute_paths[index].parent.parts for index in group), strict=False)
        common_depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
        tails = {index: absolute_paths[index].parts[max(common_depth, 1) :] for index in group}
        name_counts = Counter(
            "_".join([*tail[:-1], names[index]]).casefold() for index, tail in tails.items()
        )
        for index, tail in tails.items():
            if has_result(paths[index]):
                fixed_indices.add(index)
                continue
            name = "_".join([*tail[:-1], names[index]])
            is_unique = name_counts[name.casefold()] == 1
            names[index] = name if is_unique else "_".join(tail).replace(".", "_")
    used_names: set[str] = set()
    for index in sorted(range(len(names)), key=lambda index: index not in fixed_indices):
        name, counter = names[index], 1
        while names[index].casefold() in used_names:
            counter += 1
            names[index] = f"{name}_{counter}"
        used_names.add(names[index].casefold())
    return names
