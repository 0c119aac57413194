"""Writers of small Tescan, North Star and RX Solutions scans, with the frames of `scan_files`.

Each has the source 100.5 mm from the axis and 402 mm from a detector with a pitch of 0.2 mm.
"""

import numpy as np

from tests.support.scan_files import ANGLES, DARK, FLAT, VIEWS, write_frames

TESCAN_NAME = "Acquisition settings XRE.txt"
TESCAN_SETTINGS = """[Camera settings]
Columns = 20
Rows = 5
[Acquisition settings]
Vertical mode = "Cone beam"
File base name = "scan_"
projs_per_360 = 24
CT start angle = 0.000000
CT stop angle = 180.000000
total projections = 12
[CT-parameters IN]
SOD = "100.500000"
SDD = "402.000000"
COR = "10.000000"
HC = "10.000000"
VC = "1.500000"
Direction = "0.000000"
Pixel size = "0.200000"
"""


def write_tescan(directory, text=TESCAN_SETTINGS, views=VIEWS, flat=FLAT, dark=DARK):
    write_frames(directory, "scan_{:06}.tif", views)
    write_frames(directory, "{}000000.tif", [flat, dark], ["io", "di"])
    (directory / TESCAN_NAME).write_bytes(text.encode())
    return directory


NORTH_STAR_SETTINGS = r"""<NSI Reconstruction Project>
  <Object Radiograph>
    <file>Radiographs-oak\oak 2-radio*.tif
    <pitch>0.2 0.2
    <number>12
    <angleStep>15
  </Object Radiograph>
  <Correction>
    <flipH>False
    <flipV>False
    <rotate>270
  </Correction>
  <Geometry>
    <Radiograph>
      <number>60
      <angleStep>6
    </Radiograph>
    <Processed>
      <clockwise>True
    </Processed>
    <Result>
      <source>0 0 -100.5
      <axis>0 -1 0
      <reference>1.9 0.2 301.5
      <normal>0 0 1
      <horizontal>-1 0 0
    </Result>
  </Geometry>
  <CT Project Configuration>
    <Scan Type>step
  </CT Project Configuration>
</NSI Reconstruction Project>
"""


def write_north_star(
    directory,
    text=NORTH_STAR_SETTINGS,
    frames=(VIEWS, FLAT, DARK),
    store=lambda frame: np.rot90(frame, -1),
    pattern="Radiographs-oak/oak 2-radio{:04}.tif",
):
    """`store` converts an upright frame to the detector's orientation."""
    write_frames(directory, pattern, list(map(store, frames[0])))
    write_frames(directory, "Corrections/{}.tif", [*map(store, frames[1:])], ["gain0", "offset"])
    (directory / "oak 2.nsipro").write_bytes(text.encode())
    return directory


RX_SETTINGS = """<?xml version="1.0" encoding="UTF-8"?>
<unireconstruction version="2">
  <conebeam>
    <profile images="12" turns="1"/>
    <acquisitionInfo><geometry sod="100.5" sdd="402"/></acquisitionInfo>
    <correction offsetX="0" offsetY="0"/>
    <volume><voxelSize X="0.05" Y="0.05" Z="0.05"/></volume>
  </conebeam>
</unireconstruction>
"""


def make_rx_points(angles_deg=ANGLES, distances=(100.5, 402), size=(1, 4), center_height=-0.2):
    """Return the source, and the middles of the detector, its top edge and its last column.

    y points up, and `size` is the detector's (height, width).
    """
    angles = np.deg2rad(angles_deg)
    beam = np.column_stack([np.cos(angles), 0 * angles, -np.sin(angles)])
    center = (distances[1] - distances[0]) * beam + [0, center_height, 0]
    side = size[1] / 2 * np.cross(beam, [0, 1, 0])
    top = np.array([0, size[0] / 2, 0])
    return np.stack([-distances[0] * beam, center, center + top, center + side], axis=1)


def format_rx_table(points):
    rows = [f"Proj\\proj_{index:05}.tif" for index in range(len(points))]
    lines = [
        ";".join([name, *(f"{value:.8f}" for value in view.ravel())])
        for name, view in zip([*rows, "Ref\\ref_00000.tif"], [*points, points[0]], strict=True)
    ]
    return "\n".join(["Geometry", "File;" + "X;Y;Z;" * 4, *lines, ""])


def write_rx_solutions(directory, text=RX_SETTINGS, points=None, views=VIEWS):
    write_frames(directory, "Proj/proj_{:05}.tif", views)
    write_frames(directory, "{}XRays.tif", [FLAT, DARK], ["Flats", "Darks"])
    (directory / "unireconstruction.xml").write_bytes(text.encode())
    table = format_rx_table(make_rx_points() if points is None else points)
    (directory / "geom.csv").write_text(table)
    return directory
