"""Find the settings files of lab scanners, and match projections to them."""

import contextlib
import os
import re
from collections.abc import Hashable
from pathlib import Path

from tomo_scmd.errors import TomoError
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.io.registry import SCAN_SUFFIXES, SettingsReader, get_format

_SLICE_NAME = re.compile(r"_rec(_[a-z]+)?_?\d*$| xre recon$", re.IGNORECASE)


def is_settings_file(path: Path, context: ReadContext) -> bool:
    scan_format = get_format(path)
    if not scan_format.is_settings:
        return False
    return scan_format.load_reader(SettingsReader).is_settings_file(path, context)


def has_reconstruction_name(path: Path) -> bool:
    """Return whether `path` is named like a scanner's slices, or the settings next to them."""
    is_scan = get_format(path).is_settings and path.suffix.lower() in SCAN_SUFFIXES
    return not is_scan and bool(_SLICE_NAME.search(path.stem))


def select_settings_files(files: list[Path], context: ReadContext) -> list[Path]:
    """Return one settings file per scan among `files`: of equivalent ones, the shortest name."""
    candidates = (path for path in files if not has_reconstruction_name(path))
    paths = [path for path in candidates if is_settings_file(path, context)]
    if len(paths) < 2:
        return paths
    scans: dict[Hashable, Path] = {}
    for path in sorted(paths, key=lambda path: len(path.name)):
        key: Hashable = path
        with contextlib.suppress(TomoError, OSError):
            reader = get_format(path).load_reader(SettingsReader)
            key = reader.get_scan_key(path, ReadContext(context.within))
        scans.setdefault(key, path)
    return [path for path in paths if path in scans.values()]


def find_owning_settings(directory: Path, context: ReadContext) -> Path | None:
    """Return a settings file in the parent of `directory` whose scan includes its images."""
    files = context.list_directory(Path(os.path.abspath(directory)).parent)[0]  # noqa: PTH100
    owners = (path for path in files if get_format(path).owns_subdirectories)
    return next((path for path in owners if is_settings_file(path, context)), None)


def find_settings_for_frame(frame: Path, context: ReadContext) -> list[Path]:
    """Return the settings files that have the file `frame` among their projections."""
    if not frame.stem[-1:].isdigit():
        return []
    parent = Path(os.path.abspath(frame.parent)).parent  # noqa: PTH100
    files = context.list_directory(frame.parent)[0]
    files += [p for p in context.list_directory(parent)[0] if get_format(p).uses_subdirectory]
    scratch_context = ReadContext(context.within)  # The candidates are not inputs of the scan.
    matches = []
    for path in select_settings_files(files, context):
        with contextlib.suppress(TomoError, OSError):
            reader = get_format(path).load_reader(SettingsReader)
            projections = reader.list_projection_files(path, scratch_context)
            if any(file.name == frame.name and file.samefile(frame) for file in projections):
                matches.append(path)
    return matches
