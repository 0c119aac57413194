"""The result of a comparison: its scores, summary table and output files."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.records import COMPARISON_METRICS, RECORD_KEY
from tomo_scmd.io.writers.output import FIGURE_SUFFIXES, check_output, write_figure, write_output
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.simulation import metrics
from tomo_scmd.version import VERSION

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
SUFFIXES = (".csv", ".json", *FIGURE_SUFFIXES)


class Score(NamedTuple):
    """The metrics of an image after `passes`. `error`, `psnr` and `ssim` need a ground truth."""

    passes: float
    seconds: float
    objective: float
    sparsity: float
    """The fraction of voxels that are zero."""
    error: float | None = None
    psnr: float | None = None
    ssim: float | None = None

    @classmethod
    def from_image(
        cls, image: Array, truth: Array | None, level: float, *, passes: float, seconds: float,
        objective: float,
    ) -> Self:  # fmt: skip
        functions = () if truth is None else (metrics.relative_error, metrics.psnr, metrics.ssim)
        truth_metrics = [function(image, truth) for function in functions if truth is not None]
        return cls(
            passes, seconds, objective, metrics.compute_sparsity(image, level), *truth_metrics
        )


@dataclass(frozen=True, eq=False)
class Trial:
    """The run of one method at one noise level with one seed."""

    method: str
    noise: float | None
    seed: int
    curve: tuple[Score, ...]
    """The scores during the run; the last is the final image's."""
    image: Array = field(repr=False)
    """The middle slice of the result."""
    details: dict[str, Any] = field(repr=False)
    """The resolved settings."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The trials of several methods on one scan, as `compare` and `paper_experiment` return them.

    Attributes:
        trials: One for each method, noise level and seed.
        truth: The (y, x) middle slice of the ground truth, if there is one.
        sinograms: For each noise level, the (views, columns) middle row with the first seed.
        noise_model: The meaning of the levels: "noise" (relative Gaussian) or "photons".
    """

    trials: tuple[Trial, ...] = field(repr=False)
    truth: Array | None = field(repr=False)
    sinograms: dict[float | None, Array] = field(default_factory=dict, repr=False)
    noise_model: str = "noise"

    @classmethod
    def concatenate(cls, comparisons: Sequence[Self]) -> Self:
        """Concatenate `comparisons` that differ only in their noise levels."""
        trials = tuple(trial for comparison in comparisons for trial in comparison.trials)
        sinograms = {
            level: data
            for comparison in comparisons
            for level, data in comparison.sinograms.items()
        }
        return cls(trials, comparisons[0].truth, sinograms, comparisons[0].noise_model)

    def compute_mean_curve(
        self, method: str, noise: float | None, metric: str
    ) -> tuple[Doubles, Doubles]:
        """Return the mean and standard deviation over seeds, at the passes that all seeds have."""
        trials = self.group_trials()[method, noise]
        common_passes = set.intersection(
            *({score.passes for score in trial.curve} for trial in trials)
        )
        curves = [
            [score for score in trial.curve if score.passes in common_passes] for trial in trials
        ]
        values = np.array([[getattr(score, metric) for score in curve] for curve in curves])
        return values.mean(axis=0), values.std(axis=0)

    def group_trials(self) -> dict[tuple[str, float | None], list[Trial]]:
        """Return the trials, one for each seed, keyed by method and noise level."""
        groups: dict[tuple[str, float | None], list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault((trial.method, trial.noise), []).append(trial)
        return groups

    @property
    def table(self) -> list[dict[str, Any]]:
        """One row for each method and noise level.

        A row has each metric's mean over seeds and, with the suffix `_std`, its sample standard
        deviation. Both are None if a value is missing or not finite.
        """
        rows = []
        for (method, noise), trials in self.group_trials().items():
            row: dict[str, Any] = {"method": method, self.noise_model: noise, "seeds": len(trials)}
            for name in COMPARISON_METRICS:
                values = [getattr(trial.curve[-1], name) for trial in trials]
                is_defined = None not in values and np.isfinite(values).all()
                row[name] = float(np.mean(values)) if is_defined else None
                row[f"{name}_std"] = (
                    float(np.std(values, ddof=min(len(values) - 1, 1))) if is_defined else None
                )
            rows.append(row)
        return rows

    def figure(self) -> "Figure":
        """Return a Matplotlib figure of the images, and of the curves against passes and time."""
        from tomo_scmd.evaluation.figures import create_comparison_figure  # Slow to import.

        return create_comparison_figure(self)

    def save(self, path: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write the table, the full record or the figure.

        Args:
            path: A CSV, JSON, PNG or PDF file, or a directory for one each of the first three.
            overwrite: Whether an existing comparison may be replaced.

        Returns:
            The paths of the written files.

        Raises:
            TomoError: If the suffix is unsupported, or a file cannot be written or replaced.
        """
        files, policy = (
            resolve_output_files([path], overwrite),
            OverwritePolicy("comparison", overwrite),
        )
        for file in files:
            suffix = file.suffix.lower()
            if suffix in FIGURE_SUFFIXES:
                write_figure(file, self.figure(), policy)
                continue
            with write_output(file, SUFFIXES, policy) as temporary_path:
                if suffix == ".csv":
                    self._write_csv(temporary_path)
                else:
                    temporary_path.write_text(json.dumps(self._create_record(), indent=1), "utf-8")
        return files

    def _write_csv(self, path: Path) -> None:
        table = self.table
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, table[0])
            writer.writeheader()
            for row in table:
                # A spreadsheet would evaluate a label that starts like a formula.
                is_formula = row["method"].lstrip().startswith(("=", "+", "-", "@"))
                writer.writerow(row | {"method": "'" * is_formula + row["method"]})

    def _create_record(self) -> dict[str, Any]:
        trials = [
            {
                "method": trial.method,
                self.noise_model: trial.noise,
                "seed": trial.seed,
                "details": trial.details,
                "curve": [score._asdict() for score in trial.curve],
            }
            for trial in self.trials
        ]
        header = {"format_version": FORMAT_VERSION, RECORD_KEY: VERSION}
        return {**header, "table": self.table, "trials": trials}


def resolve_output_files(
    paths: Sequence[PathLike], overwrite: bool, input_paths: Sequence[PathLike] = ()
) -> list[Path]:
    """Return the files that saving to `paths` would write; raise if one must not be written."""
    files = []
    for path in map(Path, paths):
        is_directory = path.is_dir() or not path.suffix
        files += (
            [path / f"comparison{suffix}" for suffix in SUFFIXES[:3]] if is_directory else [path]
        )
    policy = OverwritePolicy("comparison", overwrite, input_paths)
    return [check_output(file, SUFFIXES, policy) for file in files]


def format_noise_level(noise_model: str, level: float | None) -> str:
    """Return a label such as "2% noise" or "10,000 photons"."""
    if level is None:
        return ""
    return f"{level:,.12g} photons" if noise_model == "photons" else f"{100 * level:g}% noise"


def get_middle_slice(image: Array) -> Array:
    return image if image.ndim == 2 else image[len(image) // 2].copy()
