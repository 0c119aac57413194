"""Escape the characters of user text that a terminal would interpret."""

import logging
import re

# C0 and C1 controls, line separators, bidirectional overrides, and undecodable bytes of file names.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace each control character, newline included, with its Python escape sequence."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class EscapingFormatter(logging.Formatter):
    """Escapes log records, and keeps the line breaks of their tracebacks."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(escape_control_characters, super().format(record).split("\n")))
