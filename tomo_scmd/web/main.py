"""Page configuration and navigation between the three pages of the app."""

import streamlit as st

from tomo_scmd.web import compare_page, paper_page
from tomo_scmd.web.messages import display_errors

_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 4rem 2.5rem 3rem; }
[data-testid="stSidebarHeader"] { height: 2rem; margin-bottom: 0; }
[data-testid="stSidebarUserContent"] [data-testid="stVerticalBlock"] { gap: 0.6rem; }
@media (max-width: 640px) { [data-testid="stMainBlockContainer"] { padding-inline: 1rem; } }
</style>"""


def _show_reconstruct_page() -> None:
    from tomo_scmd.web import reconstruct_page  # Lazy: the file readers are slow to import.

    reconstruct_page.show_page()


def main() -> None:
    st.set_page_config("tomo-scmd", layout="wide", menu_items={})
    st.html(_STYLE)
    home = st.Page(compare_page.show_page, title="Compare", url_path="home", default=True)

    def redirect_to_home() -> None:  # Streamlit serves its default page only at the root.
        st.switch_page(home, query_params=st.query_params.to_dict())

    pages = [
        home,
        st.Page(redirect_to_home, title="Compare", url_path="compare", visibility="hidden"),
        st.Page(paper_page.show_page, title="The paper", url_path="paper"),
        st.Page(_show_reconstruct_page, title="Reconstruct", url_path="reconstruct"),
    ]
    with display_errors():
        st.navigation(pages, position="top").run()
