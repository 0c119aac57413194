"""Selections of detector rows, columns and views, as text such as "0:4,9" and as indices."""

import numpy as np

from tomo_scmd.array_types import Indices
from tomo_scmd.errors import InputError


def parse_indices(text: str | None, count: int, name: str = "rows", noun: str = "rows") -> Indices:
    """Return the ascending indices that `text` selects among `count` items; None selects all.

    Args:
        text: Comma-separated indices and Python-style slices.
        count: The number of items.
        name: The setting that `text` is the value of, for the error message.
        noun: What the items are, for the error message.

    Raises:
        InputError: If a part of `text` is out of range or selects nothing.
    """
    is_selected = np.zeros(count, bool)
    for part in (text or ":").split(","):
        numbers = [int(number) if number else None for number in part.split(":")]
        is_in_range = all(-count <= number <= count for number in numbers[:2] if number)
        selection = slice(*numbers) if ":" in part else int(part)
        if not is_in_range or selection == count or is_selected[selection].size == 0:
            raise InputError(f"{name} must select from the {noun} 0:{count}; got {part}.")
        is_selected[selection] = True
    return np.flatnonzero(is_selected)


def split_into_runs(indices: Indices, max_gap: int = 1) -> list[Indices]:
    """Split ascending `indices` wherever two successive ones differ by more than `max_gap`."""
    return np.split(indices, np.flatnonzero(np.diff(indices) > max_gap) + 1)


def format_runs(indices: Indices) -> str | None:
    """Return `indices` as consecutive runs, such as "3,7:10"; None if there are none."""
    runs = split_into_runs(indices)
    texts = (f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs)
    return ",".join(texts) if len(indices) else None


def format_rows(rows: Indices) -> str:
    """Return evenly spaced `rows` as one slice, and any others as a list."""
    steps = set(np.diff(rows).tolist()) or {1}
    if len(steps) > 1:
        return ",".join(map(str, rows))
    return f"{rows[0]}:{rows[-1] + 1}:{steps.pop()}".removesuffix(":1")


def parse_row_step(text: str | None) -> int | None:
    """Return the spacing of the rows in a text from `format_rows`; None if it is uneven."""
    parts = (text or ":").split(":")
    return None if "," in parts[0] else int(parts[2]) if len(parts) > 2 else 1
