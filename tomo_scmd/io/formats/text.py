"""Read text files within size limits."""

from pathlib import Path

from tomo_scmd.errors import InputError
from tomo_scmd.io.read_context import ReadContext

_MAX_BYTES, _MAX_LINES = 32 * 2**20, 200_000
# Those of str.splitlines, after universal newlines have replaced \r.
_LINE_BREAKS = "\n\v\f\x1c\x1d\x1e\x85\u2028\u2029"


def read_lowercase_text(path: Path, context: ReadContext) -> str:
    return _read_text(path, context).lower()


def read_settings_text(path: Path, context: ReadContext) -> str:
    """Read a file that the scan requires, in UTF-8 or a single-byte code page."""
    if "\0" in (text := _read_text(path, context)):
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\ufeff", "")


def _read_text(path: Path, context: ReadContext) -> str:
    if context.register_input_file(path).stat().st_size > _MAX_BYTES:
        raise InputError(f"{path.name} is too large: the limit for text is {_MAX_BYTES >> 20} MB.")
    text = path.read_text("utf-8-sig", errors="replace")
    if (line_count := sum(map(text.count, _LINE_BREAKS))) > _MAX_LINES:
        raise InputError(
            f"{path.name} has {line_count:,} lines; the limit for text is {_MAX_LINES:,}. Check "
            "that it belongs to the scan, and save a longer angle list as a .npy file."
        )
    return text
