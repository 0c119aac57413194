"""Per-session state that persists across page reruns: cached results and widget values."""

from collections.abc import Callable, Hashable
from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

_MAX_CACHE_ENTRIES = 24


def get_or_compute[Value](key: Hashable, compute: Callable[[], Value]) -> Value:
    """Return the value for `key` from the session's LRU cache, calling `compute` on a miss.

    Changing only the display therefore recomputes nothing. Streamlit's own caches are unsuitable
    because they forbid drawing into the page during the computation.
    """
    cache: dict[Hashable, Any] = st.session_state.setdefault("result_cache", {})
    value = cache.pop(key) if key in cache else compute()
    cache[key] = value
    while len(cache) > _MAX_CACHE_ENTRIES:
        del cache[next(iter(cache))]
    return value


def get_persisted_values() -> dict[str, Any]:
    """Return the last value of each persisted widget, also of those that are not shown."""
    return st.session_state.setdefault("persisted_widgets", {})


def persist_widget(key: str, default: object) -> str:
    """Preserve the value of widget `key` while another page or tab is shown, and return `key`."""
    values = get_persisted_values()
    values[key] = st.session_state.setdefault(key, values.get(key, default))
    return key


def create_connection_check() -> Callable[[], bool]:
    """Return a function, callable from any thread, that tests whether this session is connected."""
    context = get_script_run_ctx()
    session_id = context.session_id if context else ""
    return lambda: not runtime.exists() or runtime.get_instance().is_active_session(session_id)
