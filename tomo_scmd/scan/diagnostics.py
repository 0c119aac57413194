"""Typed findings about a scan or a reconstruction, and their stored form."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Diagnostic:
    """One finding: an assumption, a correction that was applied, or a reason for caution.

    Attributes:
        code: A stable identifier of the kind of finding, such as "blank_views".
        message: The text for users. It may change between releases, so test `code` instead.
        severity: "warning" if the image may be affected, otherwise "info".
    """

    code: str
    message: str
    severity: Literal["info", "warning"] = "info"


def get_messages(diagnostics: Iterable[Diagnostic]) -> tuple[str, ...]:
    return tuple(diagnostic.message for diagnostic in diagnostics)


def merge_diagnostics(*groups: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Concatenate `groups` in order, without duplicates."""
    return tuple(dict.fromkeys(diagnostic for group in groups for diagnostic in group))


def serialize_diagnostics(diagnostics: tuple[Diagnostic, ...]) -> dict[str, Any]:
    """Return the "notes" and "diagnostics" entries of a stored record."""
    return {
        "notes": list(get_messages(diagnostics)),
        "diagnostics": [asdict(diagnostic) for diagnostic in diagnostics],
    }


def parse_diagnostics(record: Mapping[str, Any]) -> tuple[Diagnostic, ...]:
    """Invert `serialize_diagnostics`. Notes that were stored without a code get the code "note"."""
    if "diagnostics" in record:
        return tuple(Diagnostic(**entry) for entry in record["diagnostics"])
    return tuple(Diagnostic("note", message) for message in record.get("notes", ()))
