"""The demo figure: FBP and SCMD on a simulated scan."""

import numpy as np

from tomo_scmd.evaluation.compare import compare
from tomo_scmd.evaluation.figures import create_image_figure
from tomo_scmd.geometry import ParallelBeam
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.writers.output import FIGURE_SUFFIXES, check_output, write_figure
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.simulation.simulate import simulate


def write_demo_figure(path: PathLike, overwrite: bool) -> list[str]:
    """Write the demo figure to `path`, and return the titles of its panels."""
    policy = OverwritePolicy("demo figure", overwrite)
    path = check_output(path, FIGURE_SUFFIXES, policy)
    scan = simulate("shepp-logan", ParallelBeam(np.arange(180), 512), noise=0.03)
    comparison = compare(scan, {"FBP": {"method": "fbp"}, "SCMD": {"refine": True}})
    assert comparison.truth is not None
    images = {"Truth: 512 × 512, 180 views, 3% noise": comparison.truth}
    for trial in comparison.trials:
        score = trial.curve[-1]
        images[f"{trial.method}: {score.psnr:.1f} dB in {score.seconds:.2f} s"] = trial.image
    write_figure(path, create_image_figure(images), policy)
    return list(images)
