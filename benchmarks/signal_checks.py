"""How often `load` finds the signal type, the axis direction and the air level of random scans."""

import collections
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import tomo_scmd as tomo
from benchmarks.common import print_row
from tests.support.ground_truth import make_angles, make_disk, make_ellipses, project_ellipses

SCAN_COUNT = 30
Settings = dict[str, Any]
Trial = tuple[tomo.Geometry, dict[str, np.ndarray], Callable[[Settings], bool]]
"""A geometry, the datasets of a Data Exchange file, and a test of the resolved settings."""


def make_geometry(rng: np.random.Generator, is_offset: bool = False) -> tomo.Geometry:
    columns = int(rng.integers(72, 160))
    arc_deg = 360 if is_offset else rng.choice([180, 360])
    center = columns * (rng.uniform(0.1, 0.25) if is_offset else rng.uniform(0.47, 0.53))
    return tomo.ParallelBeam(make_angles(rng.integers(60, 150), arc_deg), columns, center=center)


def make_interior(rng: np.random.Generator, columns: int) -> list[Any]:
    """Return a matrix 1.4 to 3 times as wide as the detector, with inclusions and pores."""
    radii, value = columns * rng.uniform(0.7, 1.5, 2), rng.uniform(0.3, 1) / columns
    inclusions = [
        (
            value * rng.uniform(-1, 2),
            *columns * rng.uniform(-0.4, 0.4, 2),
            *columns * rng.uniform(0.03, 0.12, 2),
        )
        for _ in range(rng.integers(3, 12))
    ]
    return [(value, *rng.uniform(-5, 5, 2), *radii), *inclusions]


def make_plate(rng: np.random.Generator, columns: int) -> list[Any]:
    length, thickness = columns * rng.uniform(0.9, 4), columns * rng.uniform(0.02, 0.2)
    value = rng.uniform(0.2, 0.6) / columns
    return [
        (value, 0, 0, length, thickness),
        *make_disk(5 * value, 0.1 * columns, 0, thickness / 3),
    ]


def make_signal_trial(rng: np.random.Generator) -> Trial:
    geometry, is_intensity = make_geometry(rng), bool(rng.integers(2))
    make_object = make_plate if rng.random() < 0.25 else make_interior
    data = project_ellipses(make_object(rng, geometry.columns), geometry)[:, None]
    data = data + rng.normal(0, rng.uniform(0.002, 0.01), (geometry.views, 4, geometry.columns))
    stored = 30_000 * np.exp(-data) if is_intensity else 8000 * np.abs(data)
    datasets = {"data": stored.astype(np.uint16 if rng.random() < 0.7 else np.float32)}
    return geometry, datasets, lambda settings: settings["logarithm"] == is_intensity


def make_axis_trial(rng: np.random.Generator) -> Trial:
    kind, is_horizontal = rng.choice(["whole", "offset", "interior"]), bool(rng.integers(2))
    geometry = make_geometry(rng, kind == "offset")
    columns, radius = geometry.columns, geometry.columns * (0.7 if kind == "offset" else 0.38)
    blocks = [
        make_interior(rng, columns)
        if kind == "interior"
        else make_ellipses(radius * scale, 1 / columns)
        for scale in rng.uniform(0.6, 1, 4)
    ]
    data = np.stack([project_ellipses(block, geometry) for block in blocks], axis=1).repeat(6, 1)
    beam = np.full(data.shape[1:], 1e4)
    beam[:, : rng.integers(5)] = beam[:, columns - rng.integers(5) :] = 10 ** rng.uniform(0, 2.5)
    datasets = {"data": rng.poisson(beam * np.exp(-data)), "data_white": rng.poisson([beam] * 4)}
    if is_horizontal:
        datasets = {name: values.swapaxes(1, 2) for name, values in datasets.items()}
    return geometry, datasets, lambda settings: (settings["axis"] == "horizontal") == is_horizontal


def make_air_trial(rng: np.random.Generator) -> Trial:
    geometry, offset = make_geometry(rng), rng.choice([0, -0.1, 0.3])
    data = project_ellipses(make_plate(rng, geometry.columns), geometry)[:, None].repeat(2, 1)
    datasets = {
        "data": rng.poisson(1e4 * np.exp(-data - offset)),
        "data_white": rng.poisson(1e4, (10, *data.shape[1:])),
    }
    return geometry, datasets, lambda s: abs(s["air_offset"] - offset) < 0.015 and not s["drift"]


def run_trial(trial: Trial, path: Path) -> str:
    geometry, datasets, is_correct = trial
    with h5py.File(path, "w") as file:
        for name, values in (datasets | {"theta": geometry.angles_deg}).items():
            file[f"exchange/{name}"] = values
    disabled: Settings = {"rings": False, "align": False, "beam_hardening": None, "tilt_deg": 0}
    try:
        settings = tomo.load(path, center=geometry.center, **disabled).settings
    except tomo.TomoError:
        return "refused"
    return "correct" if is_correct(settings) else "wrong"


def main() -> None:
    cases = {
        "`logarithm`: no flats and no air": make_signal_trial,
        "`axis`: slits; whole, offset and interior scans": make_axis_trial,
        "`air_offset` and `drift`: plates wider than the detector": make_air_trial,
    }
    with tempfile.TemporaryDirectory() as directory:
        for label, make_trial in cases.items():
            counts = collections.Counter(
                run_trial(make_trial(np.random.default_rng(seed)), Path(directory, "scan.h5"))
                for seed in range(SCAN_COUNT)
            )
            text = ", ".join(f"{counts[name]} {name}" for name in ("correct", "refused", "wrong"))
            print_row(label, text, "0 wrong", not counts["wrong"])
