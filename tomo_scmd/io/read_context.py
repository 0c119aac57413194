"""The options of one read, and the files that it may access."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tomo_scmd.errors import FileError, InputError
from tomo_scmd.io.filesystem.files import PathLike, is_within

ReferenceKind = Literal["flat", "dark"]
REFERENCE_KINDS: tuple[ReferenceKind, ReferenceKind] = ("flat", "dark")
DISTANCES_REMEDY = (
    "Pass source_to_axis, source_to_detector and pixel_size, or set beam to parallel."
)


@dataclass
class ReadContext:
    """The state that readers share while one scan is open."""

    within: PathLike | None = None
    """The allowed directory. If set, no file outside it is opened or listed."""
    requested: frozenset[str] = frozenset()
    """What the recipe leaves to the files: "angle", "flat", "dark", "distances", "motion" and
    "pixel_size", or a subset."""
    dataset: str | None = None
    image_key: str | None = None
    files: dict[Path, None] = field(default_factory=dict)
    """The input files registered so far, as an ordered set."""
    open_files: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def is_allowed(self, path: Path) -> bool:
        return self.within is None or is_within(path, self.within)

    def register_input_file(self, path: Path) -> Path:
        """Validate and record `path`. Call this on every file before opening it."""
        if not self.is_allowed(path):
            raise FileError(
                f"{path.name} is outside the directory that may be read. Copy it there."
            )
        if not path.is_file():
            raise FileError(f"{path} is missing or not a regular file. Check the path.")
        self.files[path] = None
        return path

    def list_directory(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """Return the sorted files and subdirectories, except hidden ones. Opens no file."""
        files: list[Path] = []
        directories: list[Path] = []
        if self.is_allowed(directory) and os.access(directory, os.R_OK) and directory.is_dir():
            with os.scandir(directory) as entries:
                for name, is_directory in sorted(
                    (entry.name, _is_directory(entry)) for entry in entries
                ):
                    if not name.startswith("."):
                        (directories if is_directory else files).append(directory / name)
        return files, list(filter(self.is_allowed, directories))


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def format_names(names: list[str], max_count: int = 4) -> str:
    """Join the first `max_count` names for a message, and count the remainder."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def make_not_a_scan_error() -> InputError:
    return InputError(
        "this is a reconstruction, not a scan. Pass the scan that it was computed from."
    )
