"""A switch for each correction of the scan, with the size of the correction."""

from typing import Any, NamedTuple

import streamlit as st

from tomo_scmd.recipe import Recipe
from tomo_scmd.reporting.corrections import CORRECTIONS, Correction, describe_corrections
from tomo_scmd.scan.diagnostics import merge_diagnostics
from tomo_scmd.scan.model import Scan
from tomo_scmd.web.scan_file import ScanInfo
from tomo_scmd.web.setting_controls import get_setting_texts, update_settings


class CorrectionState(NamedTuple):
    correction: Correction
    is_enabled: bool
    description: str

    def get_title(self, is_enabled: bool) -> str:
        return f"{self.correction.name}: {'after' if is_enabled else 'before'}"

    def switch_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return `settings` with this correction switched."""
        disabling = self.correction.disabling_settings
        if self.is_enabled:
            return settings | disabling
        return {name: value for name, value in settings.items() if name not in disabling}


def list_corrections(
    scan_info: ScanInfo, scan: Scan, settings: dict[str, Any]
) -> list[CorrectionState]:
    """Return the corrections that changed `scan`, and those that the user's `settings` turn off."""
    diagnostics = merge_diagnostics(scan_info.diagnostics, scan.diagnostics)
    sizes = describe_corrections(Recipe.from_values(**scan.settings), diagnostics)
    return [
        CorrectionState(each, each.name in sizes, sizes.get(each.name, "Turned off."))
        for each in CORRECTIONS
        if each.name in sizes or each.disabling_settings.items() <= settings.items()
    ]


def show_correction_switches(states: list[CorrectionState]) -> None:
    st.markdown("**Corrections**")
    if not states:
        st.caption("None changed this slice.")
    for state in states:
        switch_column, size_column = st.columns([1, 3], vertical_alignment="center")
        key = f"correct_{state.correction.name}"
        st.session_state[key] = state.is_enabled
        switch_column.toggle(
            state.correction.name, key=key, on_change=_switch_correction, args=(state,)
        )
        size_column.text(state.description)


def _switch_correction(state: CorrectionState) -> None:
    """Turning a correction on again restores the values that the user had entered for it."""
    disabling = state.correction.disabling_settings
    key = st.session_state["configured_file"], state.correction.name
    replaced_texts = st.session_state.setdefault("replaced_setting_texts", {})
    if state.is_enabled:
        replaced_texts[key] = {name: get_setting_texts().get(name, "") for name in disabling}
        update_settings(disabling)
    else:
        update_settings(replaced_texts.pop(key, dict.fromkeys(disabling, "")))
