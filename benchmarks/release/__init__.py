"""Default settings against the baseline release, which is exported from the git history.

`python -m benchmarks.release [GROUP...]` runs some of the groups.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile

import tomo_scmd as tomo
from benchmarks.common import (
    DATA_DIRECTORY,
    SEED,
    make_cone_beam,
    make_parallel_beam,
    print_row,
    time_call,
)
from benchmarks.scan_files import write_scan

BASELINE_COMMIT = "1cfd8e7"
REPOSITORY = Path(__file__).parents[2]
PHOTON_COUNT = 5000
_MAX_LOSS_DB = 0.2


class Comparison:
    """Runs each case in a subprocess, once with each version of the package."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.roots = directory, (REPOSITORY, directory / "baseline")
        archive = directory / "baseline.tar"
        subprocess.run(
            ["git", "archive", "-o", archive, BASELINE_COMMIT], cwd=REPOSITORY, check=True
        )
        shutil.unpack_archive(archive, self.roots[1], filter="data")

    def run_python(self, root: Path, *arguments: str | Path) -> str:
        options = {"cwd": self.directory, "env": os.environ | {"PYTHONPATH": str(root)}}
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, **options
        ).stdout

    def compare_in_memory(
        self, label: str, target: float, data: np.ndarray, truth: np.ndarray, **case: object
    ) -> None:
        path = self.directory / "case.json"
        path.write_text(json.dumps({"settings": {}, **case}))
        np.savez(path.with_suffix(".npz"), data=data, truth=truth)
        worker = Path(__file__).with_name("worker.py")
        report(label, target, *(json.loads(self.run_python(r, worker, path)) for r in self.roots))

    def compare_parallel(
        self, slice_count: int, size: int, view_count: int, target: float, method: str = "scmd"
    ) -> None:
        """The counts are of one slice in all rows, each with its own noise."""
        exact = tomo.simulate("ellipses", make_parallel_beam(size, view_count), seed=SEED)
        scale, shape = 2 / exact.data.max(), (view_count, slice_count, size)
        expected_counts = PHOTON_COUNT * np.exp(-scale * exact.data[:, None])
        counts = np.random.default_rng(SEED).poisson(expected_counts, shape).astype(np.uint16)
        name = "Default" if method == "scmd" else method.upper()
        self.compare_in_memory(
            f"{name}, {slice_count} × {size:,}², {view_count:,} views", target, counts,
            scale * exact.truth, arc_deg=180, photons=PHOTON_COUNT, settings={"method": method},
        )  # fmt: skip

    def compare_cones(self) -> None:
        scan = tomo.simulate("ellipses", make_cone_beam(256, 360), noise=0.01, seed=SEED)
        cone = {"source_to_axis": 512, "source_to_detector": 1024, "pixel_size": 2}
        label = "Default, cone, 256³, 360 views"
        self.compare_in_memory(label, 2, scan.data, scan.truth, arc_deg=360, cone=cone)
        if (path := DATA_DIRECTORY / "helsinki_walnut" / "projections.npy").exists():
            cone = {"source_to_axis": 210.66, "source_to_detector": 553.74, "pixel_size": 0.8}
            data = np.load(path)[:-1].astype(np.float32)
            self.compare_in_memory("Default, walnut", 2, data, np.empty(0), arc_deg=360, cone=cone)

    def compare_commands(self) -> None:
        truth = write_scan(self.directory / "scan.h5", 32, 2048, 1500, distinct_rows=4)
        truth = np.pad(truth, [(0, 32 - len(truth)), (0, 0), (0, 0)], "symmetric")
        write_scan(self.directory / "small.h5", 32, 384, 160, distinct_rows=1)

        def time_command(root: Path) -> dict[str, float]:
            command, output = ("-m", "tomo_scmd", "reconstruct", "-o"), self.directory / "out"
            output.mkdir()
            self.run_python(root, *command, output / "small.tif", "small.h5")  # Compiles kernels.
            arguments = *command, output / "volume.tif", "scan.h5"
            seconds = time_call(lambda: self.run_python(root, *arguments))[1]
            image = tifffile.imread(output / "volume.tif")
            shutil.rmtree(output)
            return {"seconds": seconds, "psnr": tomo.psnr(image, truth)}

        report("The command, 32 × 2,048², 1,500 views", 4, *map(time_command, self.roots))


def report(label: str, target: float, current: dict, baseline: dict) -> None:
    speedup = baseline["seconds"] / current["seconds"]
    measured = f"{current['seconds']:.3g} s against {baseline['seconds']:.3g} s: {speedup:.2f}×"
    gain = 0.0 if current["psnr"] is None else current["psnr"] - baseline["psnr"]
    measured += "" if current["psnr"] is None else f", {gain:+.2f} dB"
    is_met = speedup >= target and gain >= -_MAX_LOSS_DB
    print_row(label, measured, f"≥ {target}×, ≥ −{_MAX_LOSS_DB} dB", is_met)


# The arguments of `compare_parallel` in each group.
PARALLEL_CASES = {
    "small": [(1, 32, 45, 1), (1, 128, 180, 1), (16, 256, 180, 1), (1, 512, 360, 1)],
    "medium": [(32, 1024, 750, 3), (1, 2048, 1500, 3), (8, 2048, 300, 1)],
    "fbp": [(32, 2048, 1500, 4, "fbp")],
    "large": [(32, 2048, 1500, 4)],
}


def main(groups: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory() as directory:
        comparison = Comparison(Path(directory))
        others = {"cone": comparison.compare_cones, "command": comparison.compare_commands}
        for group in groups or [*PARALLEL_CASES, *others]:
            if group in others:
                others[group]()
                continue
            for arguments in PARALLEL_CASES[group]:
                comparison.compare_parallel(*arguments)
