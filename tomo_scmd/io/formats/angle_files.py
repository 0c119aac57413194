"""Parse angle lists, as saved by text editors, spreadsheets and acquisition programs."""

import csv
import itertools
import re
from collections import Counter
from pathlib import Path

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import translate_read_errors
from tomo_scmd.io.formats.text import read_lowercase_text
from tomo_scmd.io.formats.units import convert_to_degrees
from tomo_scmd.io.frames import check_list_length
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.validation import validate_real_array

_MAX_CELLS, _MAX_TABLE_COLUMNS = 1_000_000, 1_000
_CELL_SEPARATOR = re.compile(r"[,;\t] *|[][\s:|]+")
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_CELL = re.compile(rf"{_NUMBER}|[-+]?(nan|inf)")
_LOGGED_ANGLE = re.compile(r"projection[:,].{0,20}?angle: *([-+]?[\d.]+(?:e[-+]?\d+)?)")
_UNIT_AFTER_NUMBER = re.compile(r"(?<=\d) ?(°|º|\ufffd|deg(rees?)?\b|rad(ians?)?\b)")
_ANGLE_WORD = re.compile(r"angle|theta|θ|tilt|omega|(?<![a-z])(rot|deg|rad(?!io)|phi)|°")
_INDEX_WORD = re.compile(r"(index|view|frame|number|no\.?) *([,;\t]|$)")
_UNIT = re.compile(r"\W*(in )?(deg|rad|°)")
_REMEDY = "Save it with one angle on each line, or pass angles_deg (--angles-deg)."


def parse_logged_angles(text: str) -> Doubles:
    """Return the angles in an ISIS IMAT log, or an empty array for other text."""
    return np.array(_LOGGED_ANGLE.findall(text), float)


def read_angles(path: Path, context: ReadContext, diagnostics: list[Diagnostic]) -> Doubles:
    """Read a text or .npy file of angles as degrees. Assumptions are added to `diagnostics`."""
    with translate_read_errors(path, "a list of angles", context.within):
        if path.suffix.lower() == ".npy":
            values = validate_real_array(
                np.load(context.register_input_file(path), mmap_mode="r"), "the angles"
            )
            check_list_length("it", values.size)
            if values.size != max(values.shape, default=0):
                raise InputError(f"its shape is {values.shape}. Save one angle per view.")
            return convert_to_degrees(values.astype(float).ravel(), "", diagnostics)
        text = read_lowercase_text(path, context)
        if "\0" in text:
            raise InputError("it is not UTF-8 text. Save it as UTF-8 or as plain CSV.")
        if (logged := parse_logged_angles(text)).size:
            return logged
        angles, label = _parse_table(text)
        unit_match = re.search(r"(?<![a-z])(deg|rad(ians?)?(?![a-z]))|°", label)
        unit = unit_match[0].replace("°", "deg") if unit_match else ""
        return convert_to_degrees(
            angles, "deg" if path.suffix.lower().endswith("tlt") else unit, diagnostics
        )


def _parse_table(text: str) -> tuple[Doubles, str]:
    """Return the angles, and the header text that may contain their unit."""
    if any(itertools.islice(_CELL_SEPARATOR.finditer(text), _MAX_CELLS, None)):
        raise InputError(f"it exceeds the limit of {_MAX_CELLS:,} table cells. {_REMEDY}")
    text = text.translate(str.maketrans("−–\u00a0\u202f", "--  ", "\u200b\ufeff"))
    unit_suffix = match[0] if (match := _UNIT_AFTER_NUMBER.search(text)) else ""
    if text.lstrip().startswith("["):  # The repr of a list or array.
        text = re.sub(r"[][\s]+", " ", text)
    lines = {
        line_number: _UNIT_AFTER_NUMBER.sub("", line.partition("#")[0]).strip()
        for line_number, line in enumerate(text.splitlines(), 1)
    }
    lines = {line_number: line for line_number, line in lines.items() if line.strip(",;\"' \t")}
    numeric_lines = [line for line in lines.values() if re.search(r"(?<![a-z_])\d", line)]
    delimiter = _detect_delimiter(numeric_lines, list(lines.values()))
    rows = {line_number: _split_cells(line, delimiter) for line_number, line in lines.items()}
    patterns = {
        line_number: tuple(bool(_CELL.fullmatch(cell)) for cell in row)
        for line_number, row in rows.items()
    }
    scores: Counter[tuple[bool, ...]] = Counter()
    for pattern in patterns.values():
        scores[pattern] += 2 * sum(pattern) + bool(pattern and all(pattern))
    if not any(scores.values()):
        raise InputError(f"it contains no numbers. {_REMEDY}")
    pattern = scores.most_common(1)[0][0]
    body = [line_number for line_number in rows if patterns[line_number] == pattern]
    for line_number, line_pattern in patterns.items():
        # Titles and totals may surround the table. A line that resembles a row is a corrupt row.
        resembles_row = len(line_pattern) == len(pattern) and any(map(min, line_pattern, pattern))
        resembles_row &= rows[line_number] != ["", "0"]  # The header of a table from pandas.
        if line_pattern != pattern and (body[0] < line_number < body[-1] or resembles_row):
            raise InputError(
                f"line {line_number} ({lines[line_number][:40]!r}) lacks a number that the other "
                "rows have. Correct it, or pass angles_deg (--angles-deg)."
            )
    columns = np.flatnonzero(pattern).tolist()
    if len(body) > 1 and len(columns) > _MAX_TABLE_COLUMNS:
        raise InputError(
            f"it has {len(columns):,} columns; the limit is {_MAX_TABLE_COLUMNS:,}. {_REMEDY}"
        )
    table = np.array(
        [[rows[line_number][index].replace(",", ".") for index in columns] for line_number in body],
        float,
    )
    header_lines = [
        line.strip("#% ") for line in text.splitlines()[: body[0] - 1] if line.strip(",; \t")
    ]
    names = [""] * len(pattern)
    for line in header_lines[-2:]:  # Units can have a line of their own.
        header = _split_cells(re.sub(r"(?<! ) +(?=[(\[])", "", line), delimiter)
        if len(header) == len(pattern):
            names = [f"{name} {cell}" for name, cell in zip(names, header, strict=True)]
    names = [names[index] for index in columns]
    if len(body) > 1 and table.shape[1] > 1:
        column = _select_angle_column(table, names)
        return table[:, column], f"{unit_suffix} {names[column]}"
    if header_lines and _INDEX_WORD.match(header_lines[-1]) and _is_index_column(table.ravel()):
        raise InputError(f"it contains only an index, under {header_lines[-1][:40]!r}. {_REMEDY}")
    return table.ravel(), " ".join([unit_suffix, *header_lines[::-1]])


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        cells = re.split(r"[\s:|]+", line)
    elif delimiter == "," and '"' not in line:
        cells = line.split(",")
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip().strip("\"'").strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _detect_delimiter(numeric_lines: list[str], lines: list[str]) -> str:
    sample = numeric_lines[len(numeric_lines) // 4 :]  # The first lines can be titles.
    for delimiter in ";\t":
        if 2 * sum(delimiter in line for line in sample) > len(sample):
            return delimiter
    if not any("," in line for line in sample):
        return " "
    pairs = [line.partition(",") for line in lines if re.fullmatch(_NUMBER, line)]
    if 2 * len(pairs) > len(numeric_lines):
        headers = (line.split(",") for line in lines if not re.search(r"\d", line))
        has_header = any(len(names) == 2 and not _UNIT.match(names[1]) for names in headers)
        return "," if _are_two_columns(pairs, has_header) else " "
    is_decimal = [all(map(_CELL.fullmatch, re.split(r"[\s:|]+", line))) for line in sample]
    has_space_after = any(re.search(r",(\s|$)", line) for line in sample)
    return " " if 2 * sum(is_decimal) > len(sample) and not has_space_after else ","


def _are_two_columns(pairs: list[tuple[str, str, str]], has_header: bool) -> bool:
    """Return whether lines such as 12,5 are two integers rather than a decimal number."""
    pairs = [pair for pair in pairs if pair[0].strip("+-")]
    if not (pairs and all(re.fullmatch(r"0|[1-9]\d*", right) for *_, right in pairs)):
        return False
    left, right = (np.array([pair[index] for pair in pairs], float) for index in (0, 2))
    if np.ptp(right) == 0:
        return False
    # The digits after a decimal comma are not monotonic across several lengths.
    is_monotonic = (
        len({len(pair[2]) for pair in pairs}) > 1 and len(set(np.sign(np.diff(right)))) == 1
    )
    if (_is_index_column(left) and (is_monotonic or has_header)) or (
        is_monotonic and _is_index_column(right)
    ):
        return True
    if _is_index_column(left) or (is_monotonic and len(right) > 4):
        raise InputError(
            f"{''.join(pairs[-1])} could be an index and an angle, or have a decimal comma. Use "
            "decimal points, or semicolons between columns."
        )
    return False


def _is_index_column(column: Doubles) -> bool:
    return bool(np.isfinite(column).all() and (np.diff(column) == 1).all() and column[0] % 1 == 0)


def _select_angle_column(table: Doubles, names: list[str]) -> int:
    columns = range(table.shape[1])
    labeled = [index for index in columns if _ANGLE_WORD.search(names[index])]
    varying = [index for index in labeled or columns if len(np.unique(table[:, index])) > 1]
    candidates = [index for index in varying if not _is_index_column(table[:, index])]
    # Steps of one degree resemble an index; the index column is assumed to be first.
    if len(labeled) == 1 or len(candidates) == 1 or not candidates:
        return (labeled if len(labeled) == 1 else candidates or varying[1:] or columns)[-1]
    raise InputError(
        f"{len(candidates)} of its columns could be the angles. Add a header that labels one of "
        "them as angle."
    )
