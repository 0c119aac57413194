"""Segmentation scores on the Helsinki Tomography Challenge 2022, against the CIL team's entry."""

import numpy as np
from scipy.io import loadmat

from benchmarks.common import DATA_DIRECTORY, print_row
from examples import htc2022

HTC_DIRECTORY = DATA_DIRECTORY / "htc2022"
ARCS_DEG = 90, 60, 30
CIL_SCORES = {"ta": (0.988, 0.963, 0.916), "tb": (0.933, 0.892, 0.785)}


def load_reference_segmentation(disc: str) -> np.ndarray:
    return loadmat(HTC_DIRECTORY / f"htc2022_{disc}_full_recon_fbp_seg.mat")["reconFullFbpSeg"]


def segment_disc(disc: str, arc_deg: float) -> np.ndarray:
    scan = htc2022.load_scan(HTC_DIRECTORY / f"htc2022_{disc}_full.mat", arc_deg)
    return htc2022.segment_acrylic(scan)


def main() -> None:
    for disc, cil_scores in CIL_SCORES.items() if DATA_DIRECTORY.exists() else ():
        reference = load_reference_segmentation(disc)
        for arc_deg, cil_score in zip(ARCS_DEG, cil_scores, strict=True):
            # For binary images, the Matthews correlation equals the Pearson correlation.
            score = np.corrcoef(segment_disc(disc, arc_deg).ravel(), reference.ravel())[0, 1]
            case = f"Disc {disc}, {arc_deg}°"
            print_row(case, f"{score:.3f}", f"> {cil_score}", score > cil_score)
