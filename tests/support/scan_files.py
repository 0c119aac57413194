"""Writers of small scans in each format, all with the same frames."""

import h5py
import mrcfile
import numpy as np
import scipy.io
import tifffile

import tomo_scmd as tomo
from tests.support.ground_truth import make_ellipses, project_ellipses
from tomo_scmd.io.readers import open_source
from tomo_scmd.recipe import Recipe

ANGLES = np.arange(12) * 15.0
_GEOMETRY = tomo.ParallelBeam(ANGLES, 20)
LINE_INTEGRALS = np.stack(
    [project_ellipses(make_ellipses(8, 0.05 + 0.01 * row), _GEOMETRY) for row in range(5)], 1
)
FLAT = (9000 + np.arange(100).reshape(5, 20)).astype(np.uint16)
DARK = (50 + np.arange(100).reshape(5, 20) % 7).astype(np.uint16)
VIEWS = (DARK + (FLAT - DARK) * np.exp(-LINE_INTEGRALS)).astype(np.uint16)


def read_all_rows(frames):
    return np.array(frames.read(np.arange(frames.shape[1])))


def read_source(path, within=None, **settings):
    """Return the source with its projections as an array, and references as {position: array}."""
    with open_source(path, Recipe.from_values(**settings), within) as source:
        source.projections = read_all_rows(source.projections)
        source.flats, source.darks = (
            {position: read_all_rows(frames) for frames, position in series}
            for series in (source.flats, source.darks)
        )
    return source


def write_frames(directory, pattern, frames, numbers=None, **options):
    numbers = list(range(len(frames)) if numbers is None else numbers)
    for index in np.random.default_rng(0).permutation(len(frames)):
        path = directory / pattern.format(numbers[index])
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, frames[index], **options)
    return directory


def write_series(directory, **options):
    write_frames(directory, "flat_{}.tif", [FLAT])
    write_frames(directory, "dark_{}.tif", [DARK])
    np.savetxt(directory / "angles.txt", ANGLES, "%g")
    return write_frames(directory, "tomo_{:04}.tif", VIEWS, **options)


def write_fits(path, values=VIEWS, cards=(), is_compressed=False):
    from astropy.io import fits

    unit = (fits.CompImageHDU if is_compressed else fits.PrimaryHDU)(values)
    unit.header.update({f"HIERARCH {key}": value for key, value in dict(cards).items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    unit.writeto(path)
    return path


def write_fits_series(directory, get_cards=lambda angle: {"sry/value": f"{angle:.3f}"}):
    write_fits(directory / "openbeam/ob_1.fits", FLAT)
    write_fits(directory / "di_1.fits", DARK)
    for index, (view, angle) in enumerate(zip(VIEWS, ANGLES, strict=True)):
        write_fits(directory / f"oak_{index + 95}.fits", view, get_cards(angle))
    return directory


def write_hdf5(path, content, attributes=()):
    with h5py.File(path, "a") as file:
        for name, values in content.items():
            file.pop(name, None)
            file[name] = values
        for name, values in dict(attributes).items():
            file[name].attrs.update(values)
    return path


# One dark, three flat series, an invalid frame and an alignment frame.
IMAGE_KEY = np.array([2, 1, 1, *[0] * 5, 1, 3, *[0] * 7, -1, 1])
STACK = np.array([DARK, FLAT, FLAT, *VIEWS[:5], FLAT + 1, DARK, *VIEWS[5:], DARK, FLAT + 2])
FRAME_ANGLES = np.array([0, 0, 0, *ANGLES[:5], 60, np.nan, *ANGLES[5:], 90, 165])


def write_nxtomo(path, entry="entry0000"):
    content = {
        "definition": "NXtomo",
        "instrument/detector/data": STACK,
        "instrument/detector/image_key": np.maximum(IMAGE_KEY, 0),
        "instrument/detector/image_key_control": IMAGE_KEY,
        "sample/rotation_angle": FRAME_ANGLES,
    }
    return write_hdf5(path, {f"{entry}/{name}": values for name, values in content.items()})


def write_data_exchange(path):
    content = {"data": VIEWS, "data_white": [FLAT], "data_dark": [DARK], "theta": ANGLES}
    return write_hdf5(path, {f"exchange/{name}": values for name, values in content.items()})


def write_mrc(path):
    with mrcfile.new(path, VIEWS) as file:
        file.voxel_size = 25
        file.header.label[0] = b""
    np.savetxt(path.with_suffix(".rawtlt"), ANGLES - 80)
    return path


FIPS_PARAMETERS = {
    "distanceSourceOrigin": 40.0,
    "distanceSourceDetector": 55.0,
    "pixelSizePost": 0.02,
}


FIPS_CONE_SINOGRAM = VIEWS.transpose(2, 0, 1)


def write_mat(path, sinogram=LINE_INTEGRALS[:, 0]):
    parameters = FIPS_PARAMETERS | {"angles": ANGLES, "distanceUnit": "cm"}
    scipy.io.savemat(path, {"CtDataFull": {"sinogram": sinogram, "parameters": parameters}})
    return path


def write_mat73(path, sinogram=LINE_INTEGRALS[:, 0]):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["CtData/sinogram"] = sinogram.T
        for name, values in (
            FIPS_PARAMETERS | {"angles": ANGLES, "distanceUnit": np.uint16([99, 109])}
        ).items():
            file[f"CtData/parameters/{name}"] = np.reshape(values, (-1, 1))
    return path


NIKON_SETTINGS = """[XTekCT]
Name=Oak 2
InputSeparator=_
InputFolderName=
SrcToObject=100.5
SrcToDetector=402.0
DetectorPixelsX=20
DetectorPixelsY=5
DetectorPixelSizeX=0.2
DetectorPixelSizeY=0.2
WhiteLevel=9100.0
Projections=12
InitialAngle=5.5
AngularStep=15.0
Units=mm
[Xrays]
XraykV=160
"""
BRUKER_SETTINGS = """[System]
Scanner=SkyScan1272
Camera Pixel Size (um)=   7.4
[Acquisition]
Filename Prefix=Oak2
Number Of Files=   13
Number Of Rows=    5
Number Of Columns=   20
Image Pixel Size (um)=   50.00
Object to Source (mm)=100.500
Camera to Source (mm)=402.0
Optical Axis (line)=    1
Rotation Step (deg)=15.000
Rotation Direction=CC
Flat Field Correction=ON
Reference Intensity=9100
[Reconstruction]
Postalignment=1.50
"""


def write_nikon(directory, text=NIKON_SETTINGS, pattern="Oak 2_{:04}.tif"):
    write_frames(directory, pattern, VIEWS, range(1, 13))
    (directory / "scan.xtekct").write_text(text, "utf-8")
    return directory


def write_bruker(directory, text=BRUKER_SETTINGS, pattern="Oak2{:04}.tif"):
    write_frames(directory, pattern, VIEWS)
    (directory / "scan.log").write_text(text, "utf-8")
    return directory


WAYGATE_SETTINGS = """[AutoScO]
Active=1
[Geometry]
FDD=402.0
FOD=100.5
VoxelSizeX=0.05
VoxelSizeY=0.05
cx=9.5
cy=2.0
Tilt=0
[CalibValue]
NumberImages=18
[CT]
NumberImages=12
RotationSector=180.0
[Trajectory]
Active=0
[Image]
DimX=20
DimY=5
FreeRay=9100
"""


def write_waygate(directory, text=WAYGATE_SETTINGS):
    write_frames(directory, "oak2{:05}.tif", [*VIEWS, VIEWS[0]], range(1, 14))
    (directory / "oak2.pca").write_bytes(text.encode())
    return directory
