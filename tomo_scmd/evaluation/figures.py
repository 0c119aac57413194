"""Matplotlib figures. They do not use pyplot, so they need no display and are thread-safe."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from tomo_scmd.array_types import Array
from tomo_scmd.evaluation.comparison import Comparison, format_noise_level

_AXIS_LABELS = {
    "passes": "passes through the data",
    "seconds": "seconds",
    "error": "relative error",
    "objective": "objective",
    "sparsity": "fraction of zero voxels",
}
_MAX_IMAGES_PER_ROW = 8


def _draw_images(figure: Figure | SubFigure, rows: Sequence[Mapping[str, Array]]) -> None:
    """Draw rows of images, keyed by title, all with the gray window of the first image."""
    first_image = next(iter(rows[0].values()))
    low, high = np.quantile(first_image, [0.001, 0.999])
    grid = figure.subplots(len(rows), max(map(len, rows)), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for row, images in zip(grid, rows, strict=True):
        for axes, (title, image) in zip(row, images.items(), strict=False):
            mappable = axes.imshow(image, "gray", vmin=low, vmax=high)
            axes.set_title(title, fontsize=10, parse_math=False)
    figure.colorbar(mappable, ax=grid, shrink=0.8, pad=0.01, label="attenuation")


def create_image_figure(images: Mapping[str, Array]) -> Figure:
    figure = Figure((4.2 * len(images) + 0.8, 4.7), dpi=110, layout="constrained")
    _draw_images(figure, [images])
    return figure


def create_comparison_figure(comparison: Comparison) -> Figure:
    """For each noise level, draw the first seed's images above the curves of all seeds.

    Several levels are preceded by a plot of the quality against the noise.
    """
    groups, truth = comparison.group_trials(), comparison.truth
    levels = list(dict.fromkeys(noise for _, noise in groups))
    image_count = len(groups) // len(levels) + (truth is not None)
    row_count = -(-image_count // _MAX_IMAGES_PER_ROW)
    image_height = row_count * (min(13 / min(image_count, _MAX_IMAGES_PER_ROW), 3.5) + 0.7)
    has_sweep = len(levels) > 1 and truth is not None
    heights = [3.8] * has_sweep + [image_height, 3.8] * len(levels)
    figure = Figure((14, sum(heights)), dpi=100, layout="constrained")
    subfigures = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    if has_sweep:
        _draw_noise_sweep(subfigures[0], comparison)
        subfigures = subfigures[1:]
    for noise, image_area, curve_area in zip(
        levels, subfigures[::2], subfigures[1::2], strict=True
    ):
        methods = {method: trials for (method, level), trials in groups.items() if level == noise}
        images = [] if truth is None else [("truth\n", truth)]
        for method, (trial, *_) in methods.items():
            psnr = trial.curve[-1].psnr
            images.append((method if psnr is None else f"{method}\n{psnr:.1f} dB", trial.image))
        starts = range(0, image_count, _MAX_IMAGES_PER_ROW)
        _draw_images(
            image_area, [dict(images[start : start + _MAX_IMAGES_PER_ROW]) for start in starts]
        )
        image_area.suptitle(format_noise_level(comparison.noise_model, noise), fontweight="bold")
        metric = "objective" if truth is None else "error"
        plots = ("passes", metric), ("seconds", metric), ("passes", "sparsity")
        for axes, (x, y) in zip(curve_area.subplots(1, 3), plots, strict=True):
            _draw_curves(axes, comparison, noise, x, y)
        _draw_legend(curve_area, axes, methods)
    return figure


def _draw_legend(area: SubFigure, axes: Axes, labels: Iterable[str]) -> None:
    legend = area.legend(axes.lines, labels, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_noise_sweep(area: SubFigure, comparison: Comparison) -> None:
    """Plot each method's PSNR and SSIM against the noise level."""
    model = comparison.noise_model
    table = sorted(comparison.table, key=lambda row: row[model])
    methods = list(dict.fromkeys(trial.method for trial in comparison.trials))
    factor, x_label, scale = (
        (100, "noise (%)", "linear") if model == "noise" else (1, "photons per ray", "log")
    )
    for axes, metric, y_label in zip(
        area.subplots(1, 2), ["psnr", "ssim"], ["PSNR (dB)", "SSIM"], strict=True
    ):
        for method in methods:
            points = [
                (factor * row[model], row[metric]) for row in table if row["method"] == method
            ]
            axes.plot(*np.array(points, float).T, marker="o")
        axes.set(xlabel=x_label, ylabel=y_label, xscale=scale)
        axes.grid(alpha=0.3)
    _draw_legend(area, axes, methods)


def _draw_curves(axes: Axes, comparison: Comparison, noise: float | None, x: str, y: str) -> None:
    """Plot the metric `y` against `x`: the mean over seeds, ± one standard deviation."""
    for index, method in enumerate(dict.fromkeys(trial.method for trial in comparison.trials)):
        x_values = comparison.compute_mean_curve(method, noise, x)[0]
        mean, std = comparison.compute_mean_curve(method, noise, y)
        # Different dashes keep coincident curves, such as `selected` and `last`, visible.
        style = ("-", "--", ":")[index % 3]
        (line,) = axes.plot(x_values, mean, style, marker="o", markevery=[-1], markersize=5)
        axes.fill_between(
            x_values, mean - std, mean + std, color=line.get_color(), alpha=0.15, lw=0
        )
    axes.set(xlabel=_AXIS_LABELS[x], ylabel=_AXIS_LABELS[y], xscale="log")
    axes.set_yscale("linear" if y == "sparsity" else "log")
    for axis in axes.xaxis, axes.yaxis:
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and 3 < high / low < 300:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
