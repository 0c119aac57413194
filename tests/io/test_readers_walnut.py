"""A real walnut's projections in each scanner's layout, with real settings files as templates."""

import re

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.scan_files import write_frames
from tests.support.vendor_files import (
    RX_SETTINGS,
    TESCAN_NAME,
    make_rx_points,
    write_north_star,
    write_rx_solutions,
    write_tescan,
)


def replace_values(text, pattern, changes):
    for key, value in changes.items():
        text, count = re.subn(pattern.format(key), rf"\g<1>{value}", text, count=1)
        assert count, key
    return text


def write_walnut_as_tescan(directory, templates, frames):
    changes = {"Columns": 64, "Rows": 48, "projs_per_360": 60, "total projections": 60}
    changes |= {"SOD": 210.66, "SDD": 553.74, "COR": 32, "HC": 32, "VC": 32, "Pixel size": 1.6}
    text = (templates / "tescan" / TESCAN_NAME).read_bytes().decode()
    write_tescan(directory, replace_values(text, r'(?m)^({} = "?)[\d.]+', changes), *frames)


def write_walnut_as_north_star(directory, templates, frames):
    changes = {"pitch": "1.6 1.6", "number": 60, "angleStep": 6, "source": "0 0 -210.66"}
    changes |= {"reference": "50.4 50.4 343.08", "width pixels": 48, "height pixels": 64}
    text = next((templates / "north_star").iterdir()).read_bytes().decode()
    pattern = "Radiographs-Plastic Part 6-5-2024/Plastic Part 6-5-2024-radio{:04}.tif"
    text = replace_values(text, r"(<{}>)[^\r]*", changes)
    write_north_star(directory, text, frames, pattern=pattern)


def write_walnut_as_rx_solutions(directory, templates, frames):
    points = make_rx_points(np.arange(60) * 6, (210.66, 553.74), (76.8, 102.4), 12.8)
    write_rx_solutions(directory, RX_SETTINGS.replace('"12"', '"60"'), points, frames[0] - 100)


def write_walnut_as_nikon(directory, templates, frames):
    changes = {"SrcToObject": 210.66, "SrcToDetector": 553.74, "WhiteLevel": 50_000}
    changes |= {"DetectorPixelsX": 64, "DetectorPixelsY": 48, "DetectorOffsetY": 12.8}
    changes |= {f"DetectorPixelSize{axis}": 1.6 for axis in "XY"}
    changes |= {"Projections": 60, "InitialAngle": 0, "AngularStep": 6}
    text = (templates / "nikon/Lego_alignment test_1.xtekct").read_text()
    write_frames(directory, "Lego_alignment test_1_{:04}.tif", frames[0] - 100, range(1, 61))
    (directory / "a.xtekct").write_text(replace_values(text, "(?m)^({}=).*", changes))


def write_walnut_as_bruker(directory, templates, frames):
    changes = {"Number Of Files": 61, "Number Of Rows": 48, "Number Of Columns": 64}
    changes |= {"Object to Source": 210.66, "Camera to Source": 553.74, "Optical Axis": 31.5}
    changes |= {"Image Pixel Size": 608.69, "Rotation Step": 6, "Reference Intensity": 50_000}
    text = (templates / "bruker/DRP_P21_3.log").read_text()
    write_frames(directory, "DRP_P21_3~00{:08}.tif", frames[0] - 100)
    (directory / "a.log").write_text(replace_values(text, "(?m)^({}[^=]*=).*", changes))


@pytest.fixture(scope="module")
def walnut(real_data):
    """Return the binned line integrals, without the last 16 rows, and their FDK volume."""
    views = np.load(next((real_data / "helsinki_walnut").glob("*.npy")))[:-1:4].astype(float)
    views = views.reshape(60, 64, 2, 64, 2).mean(axis=(2, 4))[:, :48]
    distances = {"source_to_axis": 210.66, "source_to_detector": 553.74}
    volumes = []
    for sign in 1, -1:
        geometry = tomo.ConeBeam(
            sign * np.arange(60) * 6, 64, rows=48, center_row=31.5, pixel_size=1.6, **distances
        )
        volume = tomo.reconstruct(tomo.Scan(views, geometry), method="fbp").image
        volumes.append((np.linalg.norm(tomo.projector(geometry).forward(volume) - views), volume))
    return views, min(volumes, key=lambda entry: entry[0])[1]


@pytest.mark.parametrize(
    "write",
    [
        write_walnut_as_nikon,
        write_walnut_as_bruker,
        write_walnut_as_tescan,
        write_walnut_as_north_star,
        write_walnut_as_rx_solutions,
    ],
)
def test_walnut_in_each_layout_gives_the_walnut(real_data, tmp_path, walnut, write):
    views, expected = walnut
    flat, dark = np.full((48, 64), 50_100, np.uint16), np.full((48, 64), 100, np.uint16)
    frames = np.uint16(100 + 50_000 * np.exp(-views)), flat, dark
    write(tmp_path, real_data / "vendor_metadata", frames)
    scan = tomo.load(
        tmp_path,
        align=False,
        beam_hardening=None,
        metal=False,
        rings=False,
        tilt_deg=0,
        angle_scale=1,
        axis="vertical",
    )
    image = tomo.reconstruct(scan, method="fbp").image
    # The first angle is arbitrary.
    errors = [np.linalg.norm(np.rot90(image, turns, (1, 2)) - expected) for turns in range(4)]
    assert min(errors) < 0.02 * np.linalg.norm(expected)
