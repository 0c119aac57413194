"""Parse North Star's .nsipro files: lines of <tag>value, in which only sections are closed."""

import re
from pathlib import Path

from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.settings import SettingsFile, normalize_key
from tomo_scmd.io.formats.text import read_settings_text
from tomo_scmd.io.read_context import ReadContext

_ELEMENT = re.compile(r"\s*<([^<>]{1,200})>(.*)")
_MAX_DEPTH = 32


def read_nsipro(path: Path, context: ReadContext) -> SettingsFile:
    """Return the values by their path below the root, such as "Geometry/Result/source"."""
    lines = read_settings_text(path, context).lower().splitlines()
    elements = [
        (number, normalize_key(match[1]), match[2].strip())
        for number, line in enumerate(lines, 1)
        if (match := _ELEMENT.match(line))
    ]
    section_names = {tag[1:] for _, tag, _ in elements if tag.startswith("/")}
    if not elements or elements[0][1] not in section_names:
        raise InputError(f"{path.name} is truncated or is not a project file. Copy it again.")
    sections: list[str] = []
    values: dict[str, set[str]] = {}
    for number, tag, value in elements:
        # An empty value can have the name of a section elsewhere. It then has no closing tag.
        if tag.startswith("/") and tag[1:] in sections:
            del sections[len(sections) - 1 - sections[::-1].index(tag[1:]) :]
        elif tag.startswith("/") or len(sections) > _MAX_DEPTH:
            raise InputError(f"line {number} of {path.name} is nested incorrectly. Copy it again.")
        elif tag in section_names and not value:
            sections.append(tag)
        else:
            values.setdefault("/".join([*sections[1:], tag]), set()).add(value)
    return SettingsFile(path, values)
