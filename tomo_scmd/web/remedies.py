"""Reword an error's remedy, which names keywords and command-line options, for the app."""

import re

from tomo_scmd.recipe import Recipe
from tomo_scmd.web.setting_controls import get_setting_label

# As in "angles_deg as --angles-deg=0:180." The value ends before the sentence's punctuation.
_ASSIGNMENT = re.compile(
    r"(?:\b\w+(?: as|, as in|:) )?--([a-z-]+)=(.+?)(?=[.,;]?(?:\s+[A-Z]|\s*$))"
)
_OPTION = re.compile(r"\b\w+ \(--([a-z-]+)\)|--([a-z-]+)")


def translate_remedy(message: str) -> tuple[str, dict[str, str]]:
    """Return `message` in terms of the sidebar, and the settings that it suggests."""
    suggestions = {}

    def replace_assignment(match: re.Match[str]) -> str:
        if (name := match[1].replace("-", "_")) not in Recipe.model_fields:
            return match[0]
        suggestions[name] = match[2]
        return f"“{get_setting_label(name)}” = {match[2]}"

    def replace_option(match: re.Match[str]) -> str:
        name = (match[1] or match[2]).replace("-", "_")
        return f"“{get_setting_label(name)}”" if name in Recipe.model_fields else match[0]

    message = _OPTION.sub(replace_option, _ASSIGNMENT.sub(replace_assignment, message))
    return re.sub(
        r"\b([Pp])ass (?=“)", lambda m: "Set " if m[1] == "P" else "set ", message
    ), suggestions
