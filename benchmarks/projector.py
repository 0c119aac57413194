"""Time of a forward plus an adjoint projection, against ASTRA's CPU `linear` projector."""

import astra
import numpy as np

import tomo_scmd as tomo
from benchmarks.common import make_parallel_beam, measure_min_seconds, print_row


def time_astra_projector(geometry: tomo.ParallelBeam) -> float:
    """Return the seconds of a forward plus a back projection of one slice."""
    size = geometry.columns
    detector = astra.create_proj_geom("parallel", 1.0, size, np.deg2rad(geometry.angles_deg))
    projector = astra.create_projector("linear", detector, astra.create_vol_geom(size, size))
    image = np.random.default_rng(0).random((size, size), np.float32)
    sinogram, back_projection = np.empty((geometry.views, size), np.float32), np.empty_like(image)

    def project_forward_and_back() -> None:
        astra.projector.direct_FP(projector, image, out=sinogram)
        astra.projector.direct_BP(projector, sinogram, out=back_projection)

    return measure_min_seconds(project_forward_and_back, 2)


def main() -> None:
    for size, view_count in (256, 180), (512, 360), (1001, 400):
        geometry = make_parallel_beam(size, view_count)
        projector, astra_slice_seconds = tomo.projector(geometry), time_astra_projector(geometry)
        for slice_count, min_speedup in (1, 10), (64, 60):
            image = np.random.default_rng(0).random((slice_count, size, size), np.float32).squeeze()
            seconds = measure_min_seconds(lambda p=projector, x=image: p.adjoint(p.forward(x)))
            speedup = astra_slice_seconds * slice_count / seconds
            case = f"{slice_count} × {size}², {view_count} views"
            measured = f"{seconds:.3f} s, {speedup:.1f}× ASTRA"
            print_row(case, measured, f"≥ {min_speedup}×", speedup >= min_speedup)
