"""Grids of titled images that share one color scale."""

import time
from collections.abc import Sequence

import streamlit as st

from tomo_scmd.array_types import Array
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.reporting.rendering import GRAY, encode_png

_MIN_REDRAW_SECONDS = 0.15


class ImagePanel:
    """A grid of image placeholders that can be redrawn while a solver runs.

    Args:
        titles: One title per image. More than seven images are laid out in two rows.
        colors: The color map's stops, as hex strings.
        min_columns: Minimum number of columns per row, which limits the width of an image.
        column_count: Overrides the number of columns per row.
    """

    def __init__(
        self,
        titles: Sequence[str],
        colors: tuple[str, ...] = GRAY,
        min_columns: int = 3,
        column_count: int | None = None,
    ) -> None:
        self._titles, self._colors = titles, colors
        column_count = column_count or max(
            len(titles) if len(titles) <= 7 else -(-len(titles) // 2), min_columns
        )
        rows = [st.columns(column_count, gap="xsmall") for _ in range(0, len(titles), column_count)]
        self.columns = [column for row in rows for column in row][: len(titles)]
        # The captions are below, where one that wraps does not push its image out of line.
        cells = [column.container(gap=None) for column in self.columns]
        self._placeholders = [cell.empty() for cell in cells]
        self._captions = [cell.empty() for cell in cells]
        self._color_bar = st.empty()
        self._last_draw_time = time.perf_counter()
        for caption, title in zip(self._captions, titles, strict=True):
            caption.markdown(title and f"**{title}**")

    def draw_image(
        self, index: int, image: Array, window: DisplayWindow, annotation: str = ""
    ) -> None:
        """Draw a 2D `image` in placeholder `index`, with `annotation` in gray after the title."""
        self._captions[index].markdown(
            f"**{self._titles[index]}** {annotation and f':gray[{annotation}]'}"
        )
        self._placeholders[index].image(
            encode_png(image, window, self._colors), width="stretch", output_format="PNG"
        )
        self._last_draw_time = time.perf_counter()

    def draw_throttled(self, index: int, image: Array, window: DisplayWindow) -> None:
        """Draw an intermediate image, at most once per `_MIN_REDRAW_SECONDS`."""
        if time.perf_counter() - self._last_draw_time > _MIN_REDRAW_SECONDS:
            self.draw_image(index, image, window, "running…")

    def draw_color_bar(self, window: DisplayWindow, quantity: str) -> None:
        gradient = f"linear-gradient(to right, {', '.join(self._colors)})"
        self._color_bar.html(
            '<div style="display: flex; flex-wrap: wrap; gap: 0 0.6rem; '
            'align-items: center; font-size: 0.8rem">'
            f"<span>{window.low:.3g}</span>"
            '<span style="width: 10rem; height: 0.7rem; border: 1px solid #888; '
            f'background: {gradient}"></span><span>{window.high:.3g}</span>'
            f'<span style="opacity: 0.7">{quantity}</span></div>'
        )


def show_images(
    images: dict[str, Array],
    window: DisplayWindow,
    quantity: str = "attenuation",
    colors: tuple[str, ...] = GRAY,
    min_columns: int = 3,
) -> ImagePanel:
    """Show 2D `images`, keyed by title, above a color bar labeled with `quantity`."""
    panel = ImagePanel(list(images), colors, min_columns)
    for index, image in enumerate(images.values()):
        panel.draw_image(index, image, window)
    panel.draw_color_bar(window, quantity)
    return panel
