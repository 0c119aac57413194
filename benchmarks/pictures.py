"""python -m benchmarks.pictures: regenerate the docs' images of reconstructions."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import tomo_scmd as tomo
from benchmarks.common import DATA_DIRECTORY, SEED, TOOTH_PATH, make_cone_beam
from benchmarks.limited_angle import ARCS_DEG, CIL_SCORES, load_reference_segmentation, segment_disc
from benchmarks.phantoms import simulate_gaussian_scan, simulate_poisson_scan
from benchmarks.regularizers import load_real_scan
from tomo_scmd.recipe.migration import INSTRUMENT_TERMS_OFF
from tomo_scmd.reporting.preview import write_preview

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"


def save_image_grid(
    filename: str,
    rows: list[dict[str, np.ndarray]],
    value_range: tuple[float, float] | None = None,
    panel_inches: float = 2.4,
) -> None:
    """Save rows of titled images. By default, each row has the display range of its first image."""
    figure_size = panel_inches * len(rows[0]), (panel_inches + 0.2) * len(rows)
    figure = Figure(figure_size, layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for row_axes, images in zip(grid, rows, strict=True):
        first_image = next(iter(images.values())).astype(float)
        vmin, vmax = value_range or np.quantile(first_image, [0.01, 0.998])
        for axes, (title, image) in zip(row_axes, images.items(), strict=True):
            axes.imshow(image, "gray", vmin=vmin, vmax=vmax)
            axes.set_title(title, size=10)
            axes.set_axis_off()
    figure.savefig(path := IMAGE_DIRECTORY / filename, dpi=100)
    Image.open(path).convert("L").save(path, optimize=True)


def make_panel(title: str, scan: tomo.Scan, **settings: object) -> dict[str, np.ndarray]:
    """Reconstruct `scan`, and return the image under a title that includes its PSNR."""
    image = tomo.reconstruct(scan, **settings).image
    return {f"{title}: {tomo.psnr(image, scan.truth):.1f} dB": image}


def save_modality_images() -> None:
    """Save one image each for synchrotron, neutron, electron and cone-beam tomography."""
    neutron_path = DATA_DIRECTORY / "sarepy_neutron" / "sinogram_360_neutron_image.tif"
    for filename, scan_path in ("synchrotron.png", TOOTH_PATH), ("neutron.png", neutron_path):
        path = IMAGE_DIRECTORY / filename
        path.unlink(missing_ok=True)  # The downscaled file lacks the metadata that overwrite needs.
        write_preview(scan_path, path, {}, overwrite=False)
        Image.open(path).convert("RGB").reduce(2).save(path, optimize=True)
    tilt_series = tomo.load(DATA_DIRECTORY / "etspy_haadf" / "HAADF.mrc", rows="70:215")
    row = {}
    for method in "scmd", "fbp":
        volume = tomo.reconstruct(tilt_series, method=method, size=144).image
        row |= {f"{method.upper()}, across": volume[45], f"{method.upper()}, along": volume[:, 72]}
    save_image_grid("electron.png", [row])
    scan = tomo.simulate("shepp-logan", make_cone_beam(128, 120), noise=0.03, seed=SEED)
    volumes = {"Truth": scan.truth} | make_panel("FDK", scan, method="fbp")
    volumes |= make_panel("SCMD", scan)
    save_image_grid("cone.png", [{title: volume[::-1, :, 64] for title, volume in volumes.items()}])


def save_correction_images() -> None:
    """Save real scans without and with the instrument model, windowed on their main material."""
    rows = []
    for path, settings, max_quantile in (
        ("dls_nxtomo/scan.nxs", {"rows": "64:71"}, 0.97),
        ("htc2022/htc2022_ta_full.mat", {}, 0.999),
        ("sarepy_neutron/sinogram_360_neutron_image.tif", {}, 0.94),
    ):
        uncorrected = settings | INSTRUMENT_TERMS_OFF
        panels = {
            "FBP, uncorrected": uncorrected | {"method": "fbp"},
            "SCMD, uncorrected": uncorrected,
            "Default": settings,
        }
        rows.append({})
        for title, panel_settings in panels.items():
            volume = tomo.reconstruct(DATA_DIRECTORY / path, **panel_settings).image
            image = volume[len(volume) // 2]
            rows[-1][title] = np.clip(image / (1.3 * np.quantile(image, max_quantile)), 0, 1)
    save_image_grid("corrections.png", rows, value_range=(0, 1))


def save_tooth_images() -> None:
    """Save the README's comparison with FBP, and the effect of `smoothing` on a detail."""
    tooth = load_real_scan("tooth")
    cases = {"FBP": {"method": "fbp"}, "smoothing=0.4": {"smoothing": 0.4}, "Default": {}}
    cases["smoothing=2.5"] = {"smoothing": 2.5}
    images = {
        title: tomo.reconstruct(tooth, **settings).image[0] for title, settings in cases.items()
    }
    row = {"FBP": images["FBP"], "tomo-scmd, default settings": images["Default"]}
    row = {title: image[130:510, 130:510] for title, image in row.items()}
    save_image_grid("real_scan.png", [row], panel_inches=4.6)
    save_image_grid(
        "tooth.png", [{title: image[213:427, 213:427] for title, image in images.items()}]
    )


def main() -> None:
    save_modality_images()
    save_correction_images()
    save_tooth_images()
    rows = []
    for name in "grains", "smooth", "textured":
        scan = simulate_gaussian_scan(name, 192, 120, 0.04)
        rows.append({"Truth": scan.truth} | make_panel("FBP", scan, method="fbp"))
        for regularizer in "tv", "tgv", "adaptive":
            rows[-1] |= make_panel(regularizer, scan, regularizer=regularizer)
    save_image_grid("regularizers.png", rows)

    full_dose, low_dose = (simulate_poisson_scan("ellipses", 512, 360, n) for n in (10_000, 1_250))
    row = {"Truth": full_dose.truth} | make_panel("FBP, 10,000 photons", full_dose, method="fbp")
    row |= make_panel("FBP, 1,250", low_dose, method="fbp") | make_panel("Default, 1,250", low_dose)
    save_image_grid("dose.png", [row])

    rows = [
        {f"{disc}: reference": load_reference_segmentation(disc)}
        | {f"{arc_deg}°": segment_disc(disc, arc_deg) for arc_deg in ARCS_DEG}
        for disc in CIL_SCORES
    ]
    save_image_grid("htc2022.png", rows)


if __name__ == "__main__":
    main()
