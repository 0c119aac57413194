"""Display of text that may contain user input, which most Streamlit elements parse as Markdown."""

import contextlib
import os
from collections.abc import Iterable, Iterator

import streamlit as st

from tomo_scmd.errors import TomoError
from tomo_scmd.recipe import Recipe
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.web.remedies import translate_remedy
from tomo_scmd.web.setting_controls import update_settings
from tomo_scmd.web.uploads import get_uploads


def replace_surrogates(text: str) -> str:
    """Replace surrogate escapes, as in non-UTF-8 filenames, which cannot be sent to a browser."""
    return text.encode(errors="replace").decode()


def show_error(error: Exception, title: str = "The operation failed.") -> None:
    """Show `title` and, for a `TomoError`, its message without the temporary upload paths."""
    is_tomo_error = isinstance(error, TomoError)
    message = str(error) if is_tomo_error else "The traceback is in the app's terminal output."
    st.error(title)
    for upload in get_uploads().values():
        message = message.replace(f"{upload.directory}{os.sep}", "").replace(
            str(upload.directory), "The upload"
        )
    reworded, suggestions = translate_remedy(message)
    st.text(replace_surrogates(reworded))
    if suggestions:
        st.button(
            "Use this setting",
            type="primary",
            on_click=update_settings,
            args=(suggestions,),
            key=f"apply_{message}",
        )
    elif any(name in message.replace("-", "_") for name in Recipe.model_fields):
        st.caption("Settings are in the sidebar, some of them in its collapsed sections.")


@contextlib.contextmanager
def display_errors() -> Iterator[None]:
    """Catch a `TomoError` and show it on the page."""
    try:
        yield
    except TomoError as error:
        show_error(error)


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    labels = {"info": "Note", "warning": "Warning"}
    lines = [
        f"{labels[each.severity]}: {translate_remedy(each.message)[0]}" for each in diagnostics
    ]
    if lines:
        st.text(replace_surrogates("\n".join(lines)))


def show_summary(lines: Iterable[tuple[str, str]]) -> None:
    """Show (label, text) pairs as two aligned columns of plain text."""
    st.code(
        replace_surrogates("\n".join(f"{label:<11} {text}" for label, text in lines)),
        None,
        wrap_lines=True,
    )
