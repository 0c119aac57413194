"""Validate output paths and write outputs atomically, under an `OverwritePolicy`."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tomo_scmd.errors import FileError, InputError
from tomo_scmd.io.filesystem.files import (
    PathLike,
    require_writable_parent,
    sync_to_disk,
    use_temporary_path,
)
from tomo_scmd.io.records import RECORD_KEY, make_record
from tomo_scmd.io.writers import registry
from tomo_scmd.io.writers.directories import check_directory, write_directory
from tomo_scmd.io.writers.export import Export
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.io.writers.scaling import validate_value_range

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".pdf")


def check_output(path: PathLike, suffixes: Collection[str], policy: OverwritePolicy) -> Path:
    """Raise FileError if the file cannot or must not be written. Call it before long work too."""
    path = Path(path)
    if registry.get_suffix(path) not in suffixes:
        raise FileError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if os.path.isdir(path):  # noqa: PTH112  # Path.is_dir can raise.
        raise FileError(f"Cannot write {path}: it is a directory. Choose another name.")
    if os.path.lexists(path):
        policy.check_replacement(path)
    require_writable_parent(path)
    return path


@contextlib.contextmanager
def write_output(
    path: PathLike, suffixes: Collection[str], policy: OverwritePolicy
) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if `policy` still allows that at the end."""
    path = check_output(path, suffixes, policy)
    with use_temporary_path(path) as temporary_path:
        yield temporary_path
        sync_to_disk(temporary_path)
        temporary_path.replace(check_output(path, suffixes, policy))


def write_figure(path: Path, figure: "Figure", policy: OverwritePolicy) -> None:
    """Write a PNG or PDF file with a record of `policy.kind`."""
    format = path.suffix.lower()[1:]
    metadata = {"Subject" if format == "pdf" else RECORD_KEY: json.dumps(make_record(policy.kind))}
    with write_output(path, FIGURE_SUFFIXES, policy) as temporary_path:
        figure.savefig(temporary_path, format=format, metadata=metadata)


def check_result_output(
    path: PathLike,
    policy: OverwritePolicy,
    format: str | None = None,
    bits: int = 32,
    value_range: tuple[float, float] | None = None,
) -> None:
    """Validate the arguments of `Result.save`, so that errors are raised before reconstruction."""
    path, format = Path(path), registry.resolve_format(path, format)
    if bits not in (8, 16, 32):
        raise InputError(f"bits must be 8, 16 or 32, not {bits!r}.")
    if format == "png" and bits == 16:
        raise InputError(
            "bits is 16, but a PNG preview has 8 bits. Omit bits, or change the format."
        )
    if value_range is not None:
        validate_value_range(value_range)
        if min(bits, registry.RESULT_FORMATS[format].max_bits) == 32:
            raise InputError("value_range requires 8 or 16 bits, not 32. Set bits, or omit it.")
    if registry.RESULT_FORMATS[format].is_directory:
        check_directory(path, registry.list_result_files, policy)
    else:
        for file in registry.list_output_files(path, format):
            check_output(file, registry.RESULT_FORMATS[format].suffixes, policy)


def write_result(path: PathLike, format: str, export: Export, policy: OverwritePolicy) -> None:
    """Write `export` atomically. Call `check_result_output` first."""
    entry, module = registry.RESULT_FORMATS[format], registry.import_format(format)
    data_path, *header_paths = registry.list_output_files(Path(path), format)
    export = dataclasses.replace(export, file_name=data_path.name)
    if not header_paths:
        with (
            write_directory(data_path, registry.list_result_files, policy)
            if entry.is_directory
            else write_output(data_path, entry.suffixes, policy)
        ) as temporary_path:
            module.write(temporary_path, export)
        return
    # The old header identifies the old data, so both are checked before either is replaced.
    with use_temporary_path(data_path) as temporary_path:
        module.write(temporary_path, export)
        sync_to_disk(temporary_path)
        with write_output(header_paths[0], entry.suffixes, policy) as temporary_header:
            module.write_header(temporary_header, temporary_path, export)
            check_output(data_path, entry.suffixes, policy)
        temporary_path.replace(data_path)
