"""Time every reader and writer, against Algotom's where it has one.

Files are read from the page cache. Our writers call fsync, so it is added to Algotom's too.
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import mrcfile
import numpy as np
import scipy.io
import tifffile
from algotom.io import loadersaver
from algotom.prep.correction import flat_field_correction

import tomo_scmd as tomo
from benchmarks.sweep.cases import SHAPES, PeerTiming, Shape, Timing, measure_seconds, simulate_scan
from tests.support import scan_files
from tomo_scmd.io.filesystem.files import sync_to_disk

_SHAPES = tuple(SHAPES[index] for index in (0, 3, 5, 7, 8))
_NO_CORRECTIONS = dict.fromkeys(["dead_pixels", "zingers", "rings", "align", "reverse"], False)
_NO_CORRECTIONS |= dict.fromkeys(["open_columns", "drift", "blank_views"])
_NO_CORRECTIONS |= {"tilt_deg": 0, "air_offset": 0, "axis": "vertical"}
_OUTPUTS = {
    "TIFF": ("image.tif", 32),
    "TIFF, 16 bits": ("uint16.tif", 16),
    "TIFF slices": ("slices", 32),
    "HDF5": ("image.h5", 32),
    "Zarr": ("image.zarr", 32),
    "NPY": ("image.npy", 32),
    "PNG": ("image.png", 32),
}


def write_scans(directory: Path, shape: Shape) -> dict[str, Path]:
    """Write the same counts in each format, and return the paths by format name."""
    slice_count, column_count, view_count = shape
    data, angles = simulate_scan(shape).stack, simulate_scan(shape).geometry.angles_deg
    counts = (100 + 9000 * np.exp(-2 * data / data.max())).astype(np.uint16)
    flat, dark = (
        np.full((1, slice_count, column_count), level, np.uint16) for level in (9100, 100)
    )
    paths = {
        "Data Exchange": directory / "exchange.h5",
        "NeXus": directory / "nexus.nxs",
        "TIFF series": directory / "series",
        "TIFF stack": directory / "stack" / "scan.tif",
        "NPY": directory / "array" / "scan.npy",
        "MRC": directory / "tilts.mrc",
        "MATLAB": directory / "scan.mat",
        "Nikon": directory / "nikon",
        "Bruker": directory / "bruker",
    }
    exchange = {"data": counts, "data_white": flat, "data_dark": dark, "theta": angles}
    scan_files.write_hdf5(
        paths["Data Exchange"], {f"exchange/{name}": values for name, values in exchange.items()}
    )
    nexus = {
        "entry/definition": "NXtomo",
        "entry/instrument/detector/data": np.concatenate([dark, flat, counts]),
        "entry/instrument/detector/image_key": [2, 1, *[0] * view_count],
        "entry/sample/rotation_angle": [0, 0, *angles],
    }
    scan_files.write_hdf5(paths["NeXus"], nexus)
    for scan_directory in paths["TIFF series"], directory / "stack", directory / "array":
        scan_files.write_frames(scan_directory, "flat_{}.tif", flat)
        scan_files.write_frames(scan_directory, "dark_{}.tif", dark)
        np.savetxt(scan_directory / "angles.txt", angles)
    scan_files.write_frames(paths["TIFF series"], "tomo_{:04}.tif", counts)
    tifffile.imwrite(paths["TIFF stack"], counts, photometric="minisblack")
    np.save(paths["NPY"], counts)
    mrcfile.new(paths["MRC"], counts).close()
    np.savetxt(directory / "tilts.rawtlt", angles - 90)
    parameters = {"distanceSourceOrigin": 4e3, "distanceSourceDetector": 5e3, "pixelSizePost": 0.1}
    sinogram = data.transpose(2, 0, 1) if slice_count > 1 else data[:, 0]
    content = {"sinogram": sinogram, "parameters": parameters | {"angles": angles}}
    scipy.io.savemat(paths["MATLAB"], {"CtData": content})
    scan_files.write_frames(paths["Nikon"], "oak_{:04}.tif", counts, range(1, view_count + 1))
    (paths["Nikon"] / "oak.xtekct").write_text(
        f"[XTekCT]\nName=oak\nInputSeparator=_\nSrcToObject=400\nSrcToDetector=900\n"
        f"DetectorPixelsX={column_count}\nDetectorPixelsY={slice_count}\nDetectorPixelSizeX=0.1\n"
        f"DetectorPixelSizeY=0.1\nWhiteLevel=9100\nProjections={view_count}\nInitialAngle=0\n"
        f"AngularStep={360 / view_count}\n"
    )
    scan_files.write_frames(paths["Bruker"], "oak{:04}.tif", counts)
    (paths["Bruker"] / "oak.log").write_text(
        f"[System]\nScanner=SkyScan1272\n[Acquisition]\nFilename Prefix=oak\n"
        f"Number Of Files={view_count}\nNumber Of Rows={slice_count}\n"
        f"Number Of Columns={column_count}\n"
        "Image Pixel Size (um)=50\nObject to Source (mm)=400\nCamera to Source (mm)=900\n"
        f"Rotation Step (deg)={360 / view_count}\n"
        "Flat Field Correction=ON\nReference Intensity=9100\n"
    )
    return paths


def _read_hdf5_with_algotom(path: Path) -> np.ndarray:
    names = "data", "data_white", "data_dark"
    counts, flats, darks = (loadersaver.load_hdf(str(path), f"exchange/{n}")[:] for n in names)
    return -np.log(flat_field_correction(counts, flats.mean(axis=0), darks.mean(axis=0)))


def _read_series_with_algotom(directory: Path) -> np.ndarray:
    counts, flats, darks = (
        np.array([loadersaver.load_image(f) for f in loadersaver.find_file(f"{directory}/{name}*")])
        for name in ("tomo", "flat", "dark")
    )
    return -np.log(flat_field_correction(counts, flats.mean(axis=0), darks.mean(axis=0)))


def _write_slices_with_algotom(image: np.ndarray, directory: Path) -> None:
    for index, slice_image in enumerate(image):
        sync_to_disk(
            Path(loadersaver.save_image(f"{directory}/algotom/{index:04}.tif", slice_image))
        )


def _write_hdf5_with_algotom(image: np.ndarray, directory: Path) -> None:
    stream = loadersaver.open_hdf_stream(f"{directory}/algotom.h5", image.shape)
    stream[:] = image
    stream.file.close()
    sync_to_disk(directory / "algotom.h5")


_ALGOTOM_READERS = {
    "Data Exchange": _read_hdf5_with_algotom,
    "TIFF series": _read_series_with_algotom,
}
_ALGOTOM_WRITERS = {"TIFF slices": _write_slices_with_algotom, "HDF5": _write_hdf5_with_algotom}


def _time_algotom(functions: dict, name: str, *arguments: object) -> tuple[PeerTiming, ...]:
    if name not in functions:
        return ()
    return (PeerTiming("Algotom", measure_seconds(functools.partial(functions[name], *arguments))),)


def time_readers(directory: Path, shape: Shape) -> Iterator[Timing]:
    """Time `load` with only the flat-field correction and the logarithm."""
    for name, path in write_scans(directory, shape).items():
        read_scan = functools.partial(
            tomo.load, path, center=shape.column_count / 2, **_NO_CORRECTIONS
        )
        actual, expected = read_scan().stack.shape, simulate_scan(shape).stack.shape
        if actual != expected:
            raise RuntimeError(f"The {name} scan loaded with shape {actual}; expected {expected}.")
        peers = _time_algotom(_ALGOTOM_READERS, name, path)
        yield Timing(f"Reading {name}", shape, measure_seconds(read_scan), shape.ray_count, peers)


def time_writers(directory: Path, shape: Shape) -> Iterator[Timing]:
    result = tomo.reconstruct(simulate_scan(shape), method="fbp")
    for name, (filename, bits) in _OUTPUTS.items():
        write_result = functools.partial(
            result.save, directory / filename, bits=bits, overwrite=True
        )
        write_result()
        peers = _time_algotom(_ALGOTOM_WRITERS, name, result.image, directory)
        yield Timing(
            f"Writing {name}", shape, measure_seconds(write_result), shape.voxel_count, peers
        )


def measure_timings() -> Iterator[Timing]:
    for shape in _SHAPES:
        with tempfile.TemporaryDirectory() as directory:
            yield from time_readers(Path(directory), shape)
            yield from time_writers(Path(directory), shape)
