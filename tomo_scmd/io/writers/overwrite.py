"""The rule that decides whether an output may replace what exists at its path."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tomo_scmd.errors import FileError
from tomo_scmd.io.filesystem.files import PathLike, is_within
from tomo_scmd.io.filesystem.fingerprints import compute_path_digest
from tomo_scmd.io.records import OutputKind, Record, get_output_kind
from tomo_scmd.io.writers.identification import find_record

_OVERWRITE_OPTION = "--overwrite (overwrite=True in Python)"


@dataclass(frozen=True)
class OverwritePolicy:
    """What a writer may replace.

    Attributes:
        kind: The kind of the new output. Only an output of this kind is replaced.
        overwrite: Whether the user allowed a replacement.
        input_paths: The files and directories that the command reads.
        origin: For a result, the digests of its scan's path (`place`) and content (`scan`).
        is_name_generated: Whether a batch chose the output's name. The user has not named the
            existing result then, so its record must show that it is of the same scan.
    """

    kind: OutputKind
    overwrite: bool
    input_paths: Sequence[PathLike] = ()
    origin: Mapping[str, Any] | None = None
    is_name_generated: bool = False

    def check_replacement(self, path: Path) -> None:
        """Raise FileError unless the existing file or nonempty directory may be replaced."""
        if reason := self._find_refusal_reason(path):
            raise FileError(
                f"Cannot write {path}: {reason}, so it is never replaced, even with "
                f"{_OVERWRITE_OPTION}. Choose another output, or move it first."
            )
        if not self.overwrite:
            raise FileError(
                f"{path} exists already. Choose another name, or replace it with "
                f"{_OVERWRITE_OPTION}."
            )

    def _find_refusal_reason(self, path: Path) -> str | None:
        """Return the reason why `overwrite` does not apply to `path`, if there is one."""
        if any(_contains_input(path, input_path) for input_path in self.input_paths):
            return "an input is read from it"
        if path.is_file() and path.stat().st_size == 0 and not self.is_name_generated:
            return None  # As created by mktemp.
        record = find_record(path)
        existing_kind = get_output_kind(record)
        if record is None or existing_kind is None:
            return "it has no tomo-scmd record and may be a scan"
        if existing_kind != self.kind:
            return f"it is a {existing_kind} and not a {self.kind}"
        if "slice" in record and path.is_file():
            return "it is one slice of a result"
        return self._find_scan_mismatch(record) if self.kind == "result" else None

    def _find_scan_mismatch(self, record: Record) -> str | None:
        existing_origin, new_origin = record.get("origin") or {}, self.origin or {}
        if any(
            key in existing_origin and existing_origin[key] == new_origin.get(key)
            for key in ("place", "scan")
        ):
            return None
        if existing_origin.get("place") not in (None, compute_path_digest(None)):
            return "it is the result of another scan"
        if self.is_name_generated:
            return "its record names no scan file, and it may be the result of another scan"
        return None


def _contains_input(path: Path, input_path: PathLike) -> bool:
    """Follow symbolic links, and compare inodes for hard links and case-insensitive names."""
    if not (os.path.exists(input_path) and os.path.exists(path)):  # noqa: PTH110  # Never raises.
        return False
    return path.samefile(input_path) or is_within(input_path, path)
