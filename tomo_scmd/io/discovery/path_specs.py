"""Resolve path specs in settings: a file, directory, glob, dataset or FILE::/dataset."""

import fnmatch
import math
import os
import re
from pathlib import Path

import numpy as np
from natsort import natsorted

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import FileError, InputError
from tomo_scmd.io.discovery.file_names import get_role, split_words
from tomo_scmd.io.discovery.scans import get_parent_directory
from tomo_scmd.io.filesystem.files import translate_read_errors
from tomo_scmd.io.formats.angle_files import read_angles
from tomo_scmd.io.formats.units import convert_to_degrees
from tomo_scmd.io.frames import ConcatenatedFrames, check_reference_count
from tomo_scmd.io.read_context import REFERENCE_KINDS, ReadContext, ReferenceKind
from tomo_scmd.io.registry import (
    FRAME_SUFFIXES,
    HDF5_FORMAT,
    FrameFileReader,
    SeriesReader,
    get_format,
)
from tomo_scmd.io.source import Frames
from tomo_scmd.scan.diagnostics import Diagnostic


def open_references_at(
    path_spec: str, kind: ReferenceKind, scan_path: Path, context: ReadContext
) -> Frames:
    """Open the frames that the `flats` or `darks` setting specifies."""
    paths, dataset = _resolve_path_spec(path_spec, f"{kind}s", scan_path, context)
    if len(paths) == 1 and paths[0].is_dir():
        files = [
            path
            for path in context.list_directory(paths[0])[0]
            if path.suffix.lower() in FRAME_SUFFIXES
        ]
        # If the directory contains several kinds of frames, select by file name.
        paths = [path for path in files if get_role(path.stem) == kind]
        paths = paths or [path for path in files if get_role(path.stem) not in REFERENCE_KINDS]
        if not paths or any(path in context.files for path in paths):
            raise InputError(
                f"the directory {path_spec} contains no {kind}s. Pass their files or a glob "
                "pattern."
            )
    return open_reference_files(natsorted(paths, key=str), kind, context, dataset)


def read_angles_at(
    path_spec: str, scan_path: Path, context: ReadContext, diagnostics: list[Diagnostic]
) -> Doubles:
    """Read the angles that the `angles_deg` setting specifies, in degrees."""
    paths, dataset = _resolve_path_spec(path_spec, "angles_deg", scan_path, context)
    if len(paths) > 1:
        raise InputError(f"{path_spec} matches {len(paths)} files. Pass one as angles_deg.")
    if dataset is None and paths[0].suffix.lower() not in HDF5_FORMAT.suffixes:
        return read_angles(paths[0], context, diagnostics)
    if dataset and get_format(paths[0]).has_named_arrays:
        with translate_read_errors(paths[0], "angles", context.within):
            reader = get_format(paths[0]).load_reader(FrameFileReader)
            # With a dataset, the kind selects nothing.
            array = reader.open_references(paths[0], dataset, "flat", context)
            return read_array_angles(dataset, array, diagnostics)
    from tomo_scmd.io.formats.hdf5 import open_hdf5

    with translate_read_errors(paths[0], "an HDF5 file", context.within):
        node = open_hdf5(paths[0], context).get(dataset or "exchange/theta")
        if node is None:
            raise InputError(f"it has no {dataset or 'theta'}. Pass FILE::/dataset.")
        return convert_to_degrees(node.read_values(), node.get_attribute("units"), diagnostics)


def read_array_angles(name: str, array: Frames, diagnostics: list[Diagnostic]) -> Doubles:
    """Read a row or column vector in degrees. `name` can state the unit, as in theta_rad."""
    if math.prod(array.shape) != max(array.shape):
        raise InputError(f"{name} must be a vector of angles. Pass angles_deg (--angles-deg).")
    unit = next((word for word in split_words(name) if word.startswith(("deg", "rad"))), "")
    with np.errstate(invalid="ignore"):
        values = array.read(np.arange(array.shape[1])).ravel().astype(float)
    return convert_to_degrees(values, unit, diagnostics)


def open_reference_files(
    paths: list[Path], kind: ReferenceKind, context: ReadContext, dataset: str | None = None
) -> Frames:
    check_reference_count(len(paths), kind)
    scan_format = get_format(paths[0])
    if scan_format.is_series and all(get_format(path) is scan_format for path in paths):
        return scan_format.load_reader(SeriesReader).open_series(paths, context)
    stacks = [_open_reference_file(path, kind, context, dataset) for path in paths]
    for path, stack in zip(paths, stacks, strict=True):
        if stack.shape[1:] != stacks[0].shape[1:]:
            raise InputError(
                f"the frames of {path.name} are {stack.shape[1:]} pixels, but those of "
                f"{paths[0].name} are {stacks[0].shape[1:]}. Pass {kind}s of one shape."
            )
    return ConcatenatedFrames(stacks) if len(stacks) > 1 else stacks[0]


def _open_reference_file(
    path: Path, kind: ReferenceKind, context: ReadContext, dataset: str | None
) -> Frames:
    scan_format = get_format(path) if path.suffix.lower() in FRAME_SUFFIXES else HDF5_FORMAT
    with translate_read_errors(path, f"{kind} frames", context.within):
        reader = scan_format.load_reader(FrameFileReader)
        return reader.open_references(path, dataset, kind, context)


def _resolve_path_spec(
    path_spec: str, setting: str, scan_path: Path, context: ReadContext
) -> tuple[list[Path], str | None]:
    """Return the matching files (or one directory), and the dataset path if there is one."""
    name, _, dataset = path_spec.partition("::")
    if not name:
        return [scan_path], dataset
    if not dataset and scan_path.suffix.lower() in HDF5_FORMAT.suffixes and scan_path.is_file():
        from tomo_scmd.io.formats.hdf5 import open_hdf5

        if (node := open_hdf5(scan_path, context).get(name)) and not node.is_group:
            return [scan_path], name
    bases = (
        [scan_path, get_parent_directory(scan_path)] if scan_path.is_dir() else [scan_path.parent]
    )
    if context.within is None:
        bases, name = [Path(), *bases], os.path.expanduser(name)  # noqa: PTH111  # Never raises.
    for base in bases:
        if matches := _expand_glob(base, name, context):
            return matches, dataset or None
    state = "missing"
    if context.within is not None:
        state += " or outside the directory that may be read"
    raise FileError(
        f"{path_spec}, passed as {setting} for {scan_path}, is {state}. Pass a file, a directory, "
        "a glob pattern or a dataset."
    )


def _expand_glob(base: Path, pattern: str, context: ReadContext) -> list[Path]:
    """Expand a glob pattern without listing any directory outside `context.within`."""
    if context.is_allowed(base / pattern) and os.path.exists(base / pattern):  # noqa: PTH110
        return [base / pattern]
    matches = [base]
    for part in Path(pattern).parts:
        if re.search(r"[*?[]", part):
            listings = (paths for parent in matches for paths in context.list_directory(parent))
            entries = (path for paths in listings for path in paths)
            matches = [path for path in dict.fromkeys(entries) if fnmatch.fnmatch(path.name, part)]
        else:
            matches = [parent / part for parent in matches]
        matches = list({os.path.realpath(path): path for path in matches}.values())
    return [path for path in matches if context.is_allowed(path) and os.path.isfile(path)]  # noqa: PTH113
