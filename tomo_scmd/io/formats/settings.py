"""Typed access to the values of a scanner's settings file, in any syntax."""

import math
import re
from pathlib import Path

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


class SettingsFile:
    """Lowercase values by normalized key. Conflicting values are an error only on access."""

    def __init__(self, path: Path, values: dict[str, set[str]]) -> None:
        self.path, self._values = path, values
        tokens = {token for texts in values.values() for text in texts for token in text.split()}
        numbers = filter(_NUMBER.fullmatch, tokens)
        unambiguous = "".join(
            number for number in numbers if not _AMBIGUOUS_NUMBER.fullmatch(number)
        )
        self._decimal_mark = "," if unambiguous.count(",") > unambiguous.count(".") else "."

    def get_text(self, key: str, default: str = "") -> str:
        first, *others = sorted(self._values.get(normalize_key(key), [default]))
        if others:
            raise self.make_error(key, f"both {first[:40]!r} and {others[0][:40]!r}", "Keep one.")
        return first

    def get_number(self, key: str, default: float | None = None) -> float:
        if default is not None and not self.get_text(key):
            return default
        return self._parse_number(key, self.get_required_text(key))

    def get_numbers(self, key: str, count: int) -> Doubles:
        """Return a value that consists of `count` numbers, separated by whitespace."""
        if len(tokens := (text := self.get_required_text(key)).split()) != count:
            raise self.make_error(key, repr(text[:80]), f"It must be {count} numbers.")
        return np.array([self._parse_number(key, token) for token in tokens])

    def get_required_text(self, key: str) -> str:
        if text := self.get_text(key):
            return text
        raise self.make_error(key, "missing", "Add it, or copy the file from the scanner again.")

    def _parse_number(self, key: str, text: str) -> float:
        text = text.replace("−", "-")
        if not (_NUMBER.fullmatch(text) and abs(value := float(text.replace(",", "."))) < 1e12):
            raise self.make_error(key, repr(text[:40]), "It must be a plain number.")
        if (grouped := _AMBIGUOUS_NUMBER.fullmatch(text)) and grouped[1] != self._decimal_mark:
            raise self.make_error(
                key, text, "Write it with the other numbers' decimal mark, or none."
            )
        return value

    def get_boolean(self, key: str) -> bool:
        """Return False for an absent key."""
        if (text := self.get_text(key)) not in ("", "true", "false"):
            raise self.make_error(key, repr(text[:40]), "It must be True or False.")
        return text == "true"

    def get_positive(self, key: str) -> float:
        if (value := self.get_number(key)) < 1e-12:
            raise self.make_error(key, f"{value:g}", "It must be positive.")
        return value

    def get_count(self, key: str, default: int | None = None) -> int:
        value = self.get_number(key, default)
        if (
            value < 0
            or value != math.floor(value)
            or _AMBIGUOUS_NUMBER.fullmatch(self.get_text(key))
        ):
            raise self.make_error(key, self.get_text(key), "It must be an integer, in digits only.")
        return int(value)

    def make_error(self, key: str, state: str, remedy: str) -> InputError:
        return InputError(f"{key} in {self.path.name} is {state}. {remedy}")


def normalize_key(key: str) -> str:
    return "".join(key.lower().split())
