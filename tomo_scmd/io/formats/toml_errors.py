"""Explain a TOML syntax error by its line and its likely cause."""

import re
import tomllib
from typing import Any

from tomo_scmd.errors import InputError

_REMEDIES = {
    r"\x00": "The file is probably UTF-16. Save it as UTF-8.",
    r"[“”‘’]": "Replace the typographic quotes with straight ones.",
    r'=\s*"[^"]*\\': r"A backslash in double quotes is an escape. Use single quotes: 'C:\data'.",
    r"=\s*[-+]?\d+,\d+\s*(#|$)": "Write a decimal point, as in 15.25, or a list in brackets.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*[-+]?(\.\d+|\d+\.)\s*(#|$)": "Write a digit on both sides of the decimal point.",
    r"=\s*(#|$)": "Add a value, or remove the line.",
    r"""=\s*([^\s"'\[\d+-]|[-+]?[\d.]+:)""": 'Put text and ranges in quotes, as in rows = "10:20".',
}
"""The remedy for the first pattern that the line matches."""
_DEFAULT_REMEDY = "Write each setting as name = value, and close every quote and bracket."


def parse_toml(text: str) -> dict[str, Any]:
    """Parse `text`, or raise InputError with the line number and a remedy."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The error has a lineno attribute only from Python 3.14.
        cause, _, position = str(error).rpartition(" (at ")
        lines = text.rstrip().split("\n")
        number = int(match[1]) if (match := re.match(r"line (\d+)", position)) else len(lines)
        line = "".join(lines[number - 1 : number])[:200]
        remedies = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, line))
        remedy = "Remove the duplicate." if "overwrite" in cause else next(remedies, None)
        excerpt = "".join(filter(str.isprintable, line))[:60]
        raise InputError(
            f"line {number} is not valid TOML ({cause}): {excerpt}. {remedy or _DEFAULT_REMEDY}"
        ) from None


def make_encoding_error(error: UnicodeDecodeError) -> InputError:
    is_utf16 = error.object.startswith((b"\xff\xfe", b"\xfe\xff")) or 0 in error.object[:2]
    number = error.object.count(b"\n", 0, error.start) + 1
    encoding = "UTF-16" if is_utf16 else "in a Windows code page, or not text"
    return InputError(f"line {number} is not UTF-8; the file is {encoding}. Save it as UTF-8.")
