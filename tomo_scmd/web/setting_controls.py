"""A sidebar widget for each recipe setting. Each scan has its own values."""

import itertools
import re
from typing import Any

import streamlit as st

from tomo_scmd.recipe import Recipe
from tomo_scmd.web.session_state import get_persisted_values, persist_widget

_MAIN_SETTINGS = ("center", "smoothing", "rows", "angles_deg")
# The Volume step has the widgets of `format` and `bits`.
_SIDEBAR_SETTINGS = tuple(name for name in Recipe.model_fields if name not in ("format", "bits"))


def get_setting_label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def get_setting_texts() -> dict[str, str]:
    """Return the text of each setting that is not at its default."""
    texts = {
        name: st.session_state.get(f"set_{name}", get_persisted_values().get(f"set_{name}", ""))
        for name in _SIDEBAR_SETTINGS
    }
    return {name: text for name, text in texts.items() if text.strip()}


def update_settings(values: dict[str, Any]) -> None:
    """Set the widgets of these settings. Call this in a callback or before they are shown."""
    for name, value in values.items():
        text = str(value)
        st.session_state[f"set_{name}"] = text.lower() if isinstance(value, bool | None) else text


def replace_settings(texts: dict[str, str]) -> None:
    """Like `update_settings`, and reset all other settings."""
    update_settings(dict.fromkeys(_SIDEBAR_SETTINGS, "") | texts)


def select_settings() -> dict[str, Any]:
    """Show the widgets, and return the validated values of the settings that are changed.

    Raises:
        TomoError: If an entered value is invalid.
    """
    with st.sidebar:
        for name in _MAIN_SETTINGS:
            _show_setting_widget(name)
        names = [name for name in _SIDEBAR_SETTINGS if name not in _MAIN_SETTINGS]
        for group, group_names in itertools.groupby(names, Recipe.get_group):
            with st.expander(group):
                for name in group_names:
                    _show_setting_widget(name)
        if get_setting_texts():
            st.button("Reset all settings", on_click=replace_settings, args=({},), width="stretch")
    # A value may be pasted together with its command-line option.
    values = {
        name: re.sub(rf"^\s*--{name.replace('_', '-')}[= ]", "", text)
        for name, text in get_setting_texts().items()
    }
    return Recipe.from_values(**values).get_explicit_settings()


def _show_setting_widget(name: str) -> None:
    """Show a text input or select box for setting `name`, in which "" is the default."""
    field, choices = Recipe.model_fields[name], Recipe.get_choices(name)
    label, key = get_setting_label(name), persist_widget(f"set_{name}", "")
    default = "default" if field.default is None else str(field.default).lower()
    if not choices:
        st.text_input(label, key=key, placeholder=default, help=field.description)
        return
    choices += ["none"] * (name == "regularizer")
    options = [choice for choice in choices if choice != default or choice == st.session_state[key]]
    st.selectbox(
        label, ["", *options], key=key, format_func=lambda x: x or default, help=field.description
    )
