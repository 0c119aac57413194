"""Time one case with the `tomo_scmd` that is on the path: python worker.py CASE_FILE

It uses only the public API of the baseline release, and prints the seconds and the PSNR as JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import tomo_scmd as tomo


def create_scan(case: dict, data: np.ndarray) -> tomo.Scan:
    angles_deg, columns = np.linspace(0, case["arc_deg"], len(data), endpoint=False), data.shape[-1]
    if cone := case.get("cone"):
        return tomo.Scan(data, tomo.ConeBeam(angles_deg, columns, rows=data.shape[1], **cone))
    geometry = tomo.ParallelBeam(angles_deg, columns)
    return tomo.Scan.from_counts(data, geometry, flats=case["photons"])


def main(case_path: Path) -> None:
    case, arrays = json.loads(case_path.read_text()), np.load(case_path.with_suffix(".npz"))
    data, truth, settings = arrays["data"], arrays["truth"], case["settings"]
    scan = create_scan(case, data)
    # A smaller scan, on which both back ends are selected as for the full one, loads the kernels.
    step = max(data.shape[-1] // (64 if case.get("cone") else 384), 1)
    small = data[::step, ::step, ::step] if case.get("cone") else data[::step, :, ::step]
    tomo.reconstruct(create_scan(case, small), **settings)
    times: list[float] = []
    while sum(times) < 2:
        start_time = time.perf_counter()
        image = tomo.reconstruct(scan, **settings).image
        times.append(time.perf_counter() - start_time)
    psnr = tomo.psnr(image, np.broadcast_to(truth, image.shape)) if truth.size else None
    print(json.dumps({"seconds": min(times), "psnr": psnr}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
