"""The Compare page's sidebar, synchronized with the URL's query parameters."""

from collections.abc import Callable, Iterable
from typing import Any, get_args

import streamlit as st

from tomo_scmd.errors import TomoError
from tomo_scmd.recipe import Recipe
from tomo_scmd.simulation.phantoms import phantom_names
from tomo_scmd.web.messages import show_error
from tomo_scmd.web.session_state import get_persisted_values, persist_widget
from tomo_scmd.web.simulated_experiment import (
    COMPLETE_ARCS,
    MAX_NOISE_LEVELS,
    Baseline,
    Defect,
    Experiment,
    list_regularizers,
)
from tomo_scmd.web.uploads import get_uploads, show_file_uploader, show_upload_summary

_IMAGE_SUFFIXES = [".png", ".jpg", ".jpeg", ".tif", ".tiff", ".npy"]

_BASELINES_HELP = (
    "FBP, filtered back projection, is the direct method. SIRT, SART and Kaczmarz update the "
    "image from all views, one view or one ray at a time. CGLS is conjugate gradients, and MLEM "
    "uses multiplicative updates. FISTA minimizes SCMD's objective, but uses all views in each "
    "step."
)
# Noise parameter: (widget label, preset levels, formatter).
_NOISE_WIDGETS: dict[str, tuple[str, list[float], Callable[[float], str]]] = {
    "noise": (
        "Noise level",
        [0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2],
        lambda x: f"{100 * x:g}%",
    ),
    "photons": ("Photons per ray", [100, 300, 1e3, 3e3, 1e4, 1e5, 1e6], lambda x: f"{x:,.12g}"),
}


def _get_widget_values(experiment: Experiment) -> dict[str, Any]:
    """Return the widget values that represent `experiment`, by widget key."""
    values: dict[str, Any] = dict(experiment) | {
        "regularizer": experiment.regularizer or "none",
        "baselines": list(experiment.baselines),
        "defects": list(experiment.defects),
    }
    values["compare_tab"] = values.pop("tab").title()
    del values["upload"]
    for name in _NOISE_WIDGETS:
        values[f"{name}_displayed"], *values[f"{name}_additional"] = values.pop(name)
    return values


def _get_page_state() -> tuple[dict[str, Any], dict[str, str]]:
    """Return the current widget values and URL query parameters."""
    keys = _get_widget_values(Experiment.from_values())
    return {key: st.session_state.get(key) for key in keys}, st.query_params.to_dict()


def _load_url_settings() -> Experiment:
    """Copy the URL's settings to the widgets on page load and on browser history navigation."""
    widget_values, query = _get_page_state()
    previous_widget_values, previous_query = st.session_state.get("page_state", ({}, {}))
    # Navigating from another page also changes the URL, but then the widget keys are absent.
    are_widgets_unchanged = "views" in st.session_state and all(
        value in (None, previous_widget_values.get(key)) for key, value in widget_values.items()
    )
    is_history_navigation = are_widgets_unchanged and query != previous_query
    if "url_experiment" not in st.session_state or is_history_navigation:
        url_settings = {
            name: text for name, text in query.items() if name in Experiment.model_fields
        }
        implied_settings = {"model": "poisson"} if "photons" in url_settings else {}
        try:
            st.session_state["url_experiment"] = Experiment.from_values(
                **implied_settings | url_settings
            )
        except TomoError as error:
            show_error(error, "The settings in this URL are invalid, so the defaults are shown.")
            st.session_state["url_experiment"] = Experiment.from_values()
        # A widget that is not shown now would ignore a value in the session state later.
        for key, value in _get_widget_values(st.session_state["url_experiment"]).items():
            get_persisted_values()[key] = value
            st.session_state.pop(key, None)
    return st.session_state["url_experiment"]


def _complete_arc() -> None:
    """After a change of the beam, replace the other beam's complete arc by this one's."""
    if st.session_state["arc"] in COMPLETE_ARCS.values():
        st.session_state["arc"] = COMPLETE_ARCS[st.session_state["beam"]]


def _merge_options(presets: Iterable[float], *url_values: Any) -> list[float]:
    """Return sorted slider options, including values from the URL that are not presets."""
    return sorted({*presets, *(value for value in url_values if value != "auto")})


def select_experiment() -> Experiment:
    """Show the sidebar, write its settings to the URL and return the experiment they define.

    Raises:
        TomoError: If the widget values are not valid `Experiment` settings.
    """
    url_experiment = _load_url_settings()
    defaults = _get_widget_values(url_experiment)

    def get_key(name: str) -> str:
        return persist_widget(name, defaults[name])

    if url_experiment.upload and "image" not in get_uploads():
        st.info("This link was made with an uploaded image. Upload it in the sidebar.")
    mirror = st.session_state[get_key("mirror")]
    regularizers = list_regularizers(mirror)
    if (requested := st.session_state[get_key("regularizer")]) not in regularizers:
        st.session_state["regularizer"] = regularizers[0]
        st.info(
            f"The regularizer {requested} cannot be paired with the {mirror} mirror map, so it is "
            f"now {regularizers[0]}."
        )
    tab = st.session_state[get_key("compare_tab")]
    with st.sidebar:
        if "image" in get_uploads():
            show_upload_summary("image")
            st.session_state["url_experiment"] = url_experiment.model_copy(update={"upload": False})
        else:
            st.selectbox("Object", phantom_names(), key=get_key("phantom"), format_func=str.title)
            with st.popover("Or upload an image", width="stretch"):
                show_file_uploader("image", "The image replaces the phantom.", _IMAGE_SUFFIXES, 50)
        noise_levels = _select_noise_levels(url_experiment, get_key)
        st.slider("Views", 4, 720, key=get_key("views"))
        st.multiselect(
            "Defects",
            get_args(Defect),
            key=get_key("defects"),
            format_func=lambda name: name.replace("_", " ").capitalize(),
            placeholder="None",
            help="Each method then runs with and without the automatic corrections.",
        )
        with st.expander("Size and geometry"):
            st.select_slider(
                "Size",
                _merge_options([32, 64, 96, 128, 192, 256, 384, 512], url_experiment.size),
                key=get_key("size"),
            )
            st.radio(
                "Beam",
                ["parallel", "fan"],
                key=get_key("beam"),
                on_change=_complete_arc,
                horizontal=True,
                format_func=str.title,
            )
            st.slider("Arc", 20, 360, key=get_key("arc"), format="%d°")
        with st.expander("SCMD"):
            regularizer = st.selectbox(
                "Regularizer",
                regularizers,
                key=get_key("regularizer"),
                help="The penalty term of SCMD, FISTA and the Objective column. tv favors uniform "
                "regions; adaptive also follows edges.",
            )
            st.selectbox(
                "Mirror map",
                Recipe.get_choices("mirror"),
                key=get_key("mirror"),
                help="The geometry of the steps. It changes the iterates, not the objective.",
            )
            st.select_slider(
                "Strength",
                [
                    "auto",
                    *_merge_options([0.1, 0.25, 0.5, 1, 2, 4, 10, 30], url_experiment.strength),
                ],
                key=get_key("strength"),
                format_func=lambda x: x if x == "auto" else f"{x:g}",
                help="The regularizer's weight. Higher values give smoother images.",
            )
        st.multiselect(
            "Baselines",
            get_args(Baseline),
            key=get_key("baselines"),
            format_func=str.upper,
            help=_BASELINES_HELP,
        )
    settings = {
        name: st.session_state[name] for name in Experiment.model_fields if name in st.session_state
    }
    experiment = Experiment.from_values(
        **settings
        | noise_levels
        | {"regularizer": regularizer, "tab": tab, "upload": "image" in get_uploads()}
    )
    if st.query_params.to_dict() != experiment.to_query():
        st.query_params.from_dict(experiment.to_query())
    st.session_state["page_state"] = _get_page_state()
    return experiment


def _select_noise_levels(
    url_experiment: Experiment, get_key: Callable[[str], str]
) -> dict[str, list[float]]:
    """Show the noise widgets and return the `noise` or `photons` setting, displayed level first."""
    model = st.radio(
        "Noise model",
        ["gaussian", "poisson"],
        key=get_key("model"),
        horizontal=True,
        format_func=str.title,
    )
    name = "noise" if model == "gaussian" else "photons"
    label, presets, format_level = _NOISE_WIDGETS[name]
    options = _merge_options(presets, *getattr(url_experiment, name))
    displayed_level = st.select_slider(
        label, options, key=get_key(f"{name}_displayed"), format_func=format_level
    )
    additional_levels = st.multiselect(
        "More levels",
        options,
        key=get_key(f"{name}_additional"),
        format_func=format_level,
        max_selections=MAX_NOISE_LEVELS - 1,
        placeholder="To plot quality against noise",
    )
    return {name: [displayed_level, *additional_levels]}
