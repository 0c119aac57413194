"""Keep the Reconstruct page's state through a reload, which starts a new Streamlit session.

The page's URL holds a random token, under which the server keeps that state.
"""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from tomo_scmd.web.session_state import create_connection_check

_QUERY_KEY = "workspace"
_STATE_KEYS = (
    "persisted_widgets", "uploads", "configured_file", "scan_settings", "volume", "finished_volume",
)  # fmt: skip
_MAX_DISCONNECTED_COUNT, _MAX_IDLE_SECONDS = 4, 24 * 3600


@dataclass
class Workspace:
    """The state of one browser tab."""

    token: str = field(default_factory=lambda: secrets.token_urlsafe(16))
    state: dict[str, Any] = field(default_factory=dict)
    last_use_time: float = 0.0
    check_connection: Callable[[], bool] = lambda: True

    def is_connected(self) -> bool:
        """Return whether the session that last showed this workspace is still connected."""
        return self.check_connection()


_workspaces: dict[str, Workspace] = {}
_lock = threading.Lock()


def open_workspace() -> Workspace:
    """Return this session's workspace. A new session takes over the one that its URL names."""
    with _lock:
        if "workspace" not in st.session_state:
            token = st.query_params.get(_QUERY_KEY)
            if token and token not in _workspaces:
                st.info("The scan and volume of this link are no longer kept.")
            st.session_state["workspace"] = workspace = _workspaces.get(token or "") or Workspace()
            st.session_state.update(workspace.state)
        workspace = st.session_state["workspace"]
        workspace.last_use_time, workspace.check_connection = time.time(), create_connection_check()
        _workspaces[workspace.token] = workspace
        _evict_workspaces()
    if st.query_params.get(_QUERY_KEY) != workspace.token:
        st.query_params[_QUERY_KEY] = workspace.token
    store_workspace()
    return workspace


def store_workspace() -> None:
    """Record the session's state. Mutable values are shared, so only assignments need this."""
    state = {key: st.session_state[key] for key in _STATE_KEYS if key in st.session_state}
    st.session_state["workspace"].state = state


def _evict_workspaces() -> None:
    """Drop old disconnected workspaces, those without a volume first. This frees their files."""
    disconnected = sorted(
        (each for each in _workspaces.values() if not each.is_connected()),
        key=lambda each: ("volume" in each.state, each.last_use_time),
        reverse=True,
    )
    for rank, workspace in enumerate(disconnected):
        is_expired = time.time() - workspace.last_use_time > _MAX_IDLE_SECONDS
        if is_expired or rank >= _MAX_DISCONNECTED_COUNT:
            del _workspaces[workspace.token]
