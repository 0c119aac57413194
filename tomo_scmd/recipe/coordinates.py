"""Conversions between a file's detector coordinates and those after `crop` and `binning`."""

from tomo_scmd.recipe import Recipe
from tomo_scmd.scan.index_ranges import parse_row_step


def get_slice_spacing(recipe: Recipe) -> float | None:
    """Return the distance between slices, in binned detector pixels; None if it is uneven."""
    step = parse_row_step(recipe.rows)
    return step / recipe.binning if step and step > 1 else step


def has_adjacent_slices(recipe: Recipe) -> bool:
    return parse_row_step(recipe.rows) == 1


def to_scan_column(recipe: Recipe, file_column: float) -> float:
    return (file_column - _get_first_column(recipe) + 0.5) / recipe.binning - 0.5


def to_file_column(recipe: Recipe, scan_column: float) -> float:
    return round((scan_column + 0.5) * recipe.binning - 0.5 + _get_first_column(recipe), 9)


def _get_first_column(recipe: Recipe) -> int:
    # Loading normalizes `crop` to two nonnegative ends.
    return int(recipe.crop.split(":")[0]) if recipe.crop else 0
