"""Parse file names: the role of a file, its series, its number and its angle."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.geometry import is_likely_radians
from tomo_scmd.io.registry import SERIES_SUFFIXES, get_format

MIN_SERIES_LENGTH = 5
"""Fewer numbered files are treated as individual scans."""

_ROLE_PATTERNS = {
    "flat": r"\w*(flat|flatfield|bak)|ff|ob|openbeam|open|white|whitefield|bright|ref|refhst|bg",
    "dark": r"\w*(dark|darkfield|drk)|darkend|darkcurrent|dc|df|di",
    "angle": r"angle|theta|tilt|tiltangle",
}
_POST_SCAN_WORDS = {"after", "post", "end", "final", "darkend"}
_IGNORED_WORDS = _POST_SCAN_WORDS | {
    *("before", "pre", "start", "initial", "field", "fields", "beam", "current", "image"),
    *("images", "img", "frames", "avg", "mean", "median", "deg", "degrees", "rad", "radians"),
    *("list", "rotation", "projection", "proj"),
}
_NUMBER = re.compile(r"((?:(?<![^\W_])[-+])?\d+(?:\.\d+)?)")


def split_tokens(name: str) -> list[str]:
    """Split `name` into lowercase words and numbers."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_words(name: str) -> list[str]:
    return [token for token in split_tokens(name) if not token.isdigit()]


@functools.lru_cache(1024)
def _get_word_role(word: str) -> str | None:
    roles = (role for role, regex in _ROLE_PATTERNS.items() if re.fullmatch(f"({regex})s?", word))
    return next(roles, None)


def get_role(name: str, scan: str | None = None) -> str | None:
    """Return "flat", "dark", "angle" or None for a file or directory name.

    Only the last word counts, since white_oak is not a flat. If `scan` is given, every word that is
    absent from that scan name counts.
    """
    words = [word for word in split_words(name) if word not in _IGNORED_WORDS or word == "darkend"]
    if scan is not None:
        scan_words = split_words(scan)
        words = [word for word in words if word not in scan_words]
    roles = map(_get_word_role, words[-1:] if scan is None else words[::-1])
    return next(filter(None, roles), None)


def get_owner_tokens(name: str) -> set[str]:
    """Return the tokens of a sidecar's name that identify its scan: not its role or counter."""
    name_tokens = split_tokens(name)
    while any(map(_get_word_role, name_tokens)) and name_tokens[-1].isdigit():
        name_tokens.pop()
    owner_tokens = {
        token for token in name_tokens if token not in _IGNORED_WORDS and not _get_word_role(token)
    }
    compounds = (re.fullmatch(r"(\w+?)(flat|dark|bak|drk)s?", token) for token in name_tokens)
    return owner_tokens | {match[1] for match in compounds if match}


def get_reference_position(path: Path, view_count: int) -> float:
    """Return the number of projections acquired before the flat or dark at `path`."""
    # At ALS and ESRF, the second of two numbers is that of the next projection.
    if match := re.search(r"(bak|drk|ref)_?\d+_(\d+)$", path.stem, re.IGNORECASE):
        return view_count if int(match[2]) >= view_count - 1 else int(match[2])
    directory_words = split_words(path.parent.name) if get_role(path.parent.name) else []
    return view_count if _POST_SCAN_WORDS & {*directory_words, *split_words(path.stem)} else 0


@dataclass(frozen=True)
class FileSeries:
    """Files whose names differ only in numeric fields, sorted by those fields."""

    paths: list[Path]
    numbers: list[int] | None = None
    angles: Doubles | None = None
    counter_index: int = 0
    """The index of the numeric field that is the file counter."""

    @property
    def name(self) -> str:
        return self.paths[0].stem

    def format_file_name(self, number: int) -> str:
        parts = _NUMBER.split(self.name)
        integer_part, point, digits = parts[2 * self.counter_index + 1].rpartition(".")
        parts[2 * self.counter_index + 1] = f"{integer_part}{point}{number:0{len(digits)}}"
        return "".join(parts) + self.paths[0].suffix


def group_series(paths: Iterable[Path]) -> list[FileSeries]:
    """Group the `paths` of series formats, longest series first. A single file is a series."""
    groups = defaultdict(list)
    for path in paths:
        stem, _, suffix = path.name.rpartition(".")
        if f".{suffix.lower()}" in SERIES_SUFFIXES:
            parts = _NUMBER.split(stem.lower())
            groups[get_format(path), tuple(parts[::2])].append((path, parts[1::2]))
    all_series = [
        series for (_, texts), files in groups.items() for series in _split_group(texts, files)
    ]
    return sorted(all_series, key=lambda series: -len(series.paths))


def _split_group(
    separators: tuple[str, ...], files: list[tuple[Path, list[str]]]
) -> list[FileSeries]:
    paths = [path for path, _ in files]
    counters: dict[int, list[int]] = {}
    angles = None
    for index, column in enumerate(zip(*(fields for _, fields in files), strict=True)):
        if len(set(column)) == 1:
            continue
        integer_parts = {text.rpartition(".")[0] for text in column}
        is_angle = separators[index + 1].lstrip("_ ").startswith(("deg", "°"))
        # A number with another unit, as in 1.5s or 20.0keV.
        has_other_unit = not is_angle and separators[index + 1][:1].isalpha()
        if len(integer_parts) == 1 and not is_angle and not any("-" in text for text in column):
            counters[index] = [int(text.rpartition(".")[2]) for text in column]
        elif not has_other_unit and np.abs(values := np.array(column, float)).max() <= 3600:
            angles = angles if is_likely_radians(values) else values
    # With several counters, prefer one that has no duplicates.
    unique = [index for index, numbers in counters.items() if len(set(numbers)) == len(paths)]
    if len(counters) > 1 and not unique:
        split_field, parts = (
            min(counters, key=lambda index: len(set(counters[index]))),
            defaultdict(list),
        )
        for file in files:
            parts[file[1][split_field]].append(file)
        return [series for part in parts.values() for series in _split_group(separators, part)]
    if not counters:
        order = np.arange(len(paths)) if angles is None else np.argsort(angles, kind="stable")
        return [
            FileSeries(
                [paths[index] for index in order], None, None if angles is None else angles[order]
            )
        ]
    counter_index = min(
        unique[::-1] or counters, key=lambda index: max(counters[index]) - min(counters[index])
    )
    file_order = sorted(range(len(paths)), key=counters[counter_index].__getitem__)
    numbers = [counters[counter_index][index] for index in file_order]
    ordered = None if angles is None else angles[file_order]
    return [FileSeries([paths[index] for index in file_order], numbers, ordered, counter_index)]
