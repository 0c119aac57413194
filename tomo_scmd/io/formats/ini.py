"""Parse the INI-like settings files of lab scanners."""

import re
from pathlib import Path

from tomo_scmd.io.formats.settings import SettingsFile, normalize_key
from tomo_scmd.io.formats.text import read_settings_text
from tomo_scmd.io.read_context import ReadContext

_COMMENT = re.compile(r"\s(?:;|#(?!\d))")  # A value can contain a number such as #3.


class IniFile(SettingsFile):
    """Lowercased key=value lines.

    A key such as "[CT] Level" names its section. Otherwise, the first section that has it counts.
    """

    def __init__(self, path: Path, context: ReadContext) -> None:
        all_values: dict[str, set[str]] = {}
        section: dict[str, set[str]] = {}
        header = ""
        # configparser either rejects every duplicate key or silently keeps the last value. Here a
        # conflict is an error only for a key that is used.
        for line in [*read_settings_text(path, context).lower().splitlines(), "["]:
            key, equals, value = _COMMENT.split(line, maxsplit=1)[0].strip().partition("=")
            if key.startswith("["):
                for name, values in section.items():
                    all_values.setdefault(name, values)
                    all_values.setdefault(header + name, values)
                header, section = normalize_key(key), {}
            elif equals:
                section.setdefault(normalize_key(key), set()).add(value.strip().strip("\"'"))
        super().__init__(path, all_values)
