"""Reuse the search of a directory while its modification time, and its parent's, are unchanged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tomo_scmd.batch.completeness import read_file_stat
from tomo_scmd.io.discovery.scans import DirectoryContent

_RECHECK_AGE_FRACTION, _MAX_RECHECK_SECONDS = 0.1, 600


def is_recheck_due(now: float, change_time: float, check_time: float) -> bool:
    """The longer something has been unchanged, the less often it is checked."""
    return now - check_time >= min(
        _RECHECK_AGE_FRACTION * (now - change_time), _MAX_RECHECK_SECONDS
    )


class _Entry(NamedTuple):
    stats: tuple[object, ...]
    change_time: float
    check_time: float
    content: DirectoryContent


@dataclass
class SearchCache:
    """A `ContentCache`. Entries expire, because modification times can be coarse or cached."""

    clock: Callable[[], float]
    _entries: dict[Path, _Entry] = field(default_factory=dict)

    def __call__(self, directory: Path, search: Callable[[], DirectoryContent]) -> DirectoryContent:
        now, entry = self.clock(), self._entries.get(directory)
        stats = read_file_stat(directory), read_file_stat(directory.parent)
        if entry is None or entry.stats[0] != stats[0]:
            entry = _Entry(stats, now, now, search())
        elif entry.stats != stats or is_recheck_due(now, entry.change_time, entry.check_time):
            entry = _Entry(stats, entry.change_time, now, search())
        self._entries[directory] = entry
        return entry.content
