import shutil
import tracemalloc
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import loadmat, savemat

import tomo_scmd as tomo
from tests.support import scan_files, vendor_files
from tests.support.ole_files import write_txrm
from tests.support.scan_files import ANGLES, DARK, FLAT, LINE_INTEGRALS, VIEWS, read_source
from tomo_scmd.io import registry
from tomo_scmd.io.readers import open_source
from tomo_scmd.recipe import Recipe


def write_chunked_hdf5(path, views=VIEWS, axes="theta:y:x", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("exchange/data", data=views, **options).attrs["axes"] = axes


def make_tiff_writer(**options):
    return lambda path, views=VIEWS: tifffile.imwrite(path, views, **options)


WRITERS = {
    "exchange.h5": scan_files.write_data_exchange,
    "chunks.h5": lambda path: write_chunked_hdf5(path, chunks=(5, 2, 8), compression="gzip"),
    "transposed.h5": lambda path: write_chunked_hdf5(path, VIEWS.swapaxes(0, 1), "y:theta:x"),
    "nxtomo.nx": scan_files.write_nxtomo,
    "series": scan_files.write_series,
    "strips": lambda path: scan_files.write_series(path, compression="zlib", rowsperstrip=2),
    "stack.tif": make_tiff_writer(byteorder=">"),
    "imagej.tif": make_tiff_writer(imagej=True, truncate=True),
    "tiles.tif": make_tiff_writer(tile=(16, 16), compression="lzw", predictor=True, bigtiff=True),
    "array.npy": lambda path: np.save(path, VIEWS),
    "arrays.npz": lambda path: np.savez(path, theta=ANGLES, data=np.asfortranarray(VIEWS)),
    "zeiss.txrm": write_txrm,
    "tilts.mrc": scan_files.write_mrc,
    "fips.mat": scan_files.write_mat,
    "fips73.mat": scan_files.write_mat73,
    "cone.mat": lambda path: scan_files.write_mat(path, scan_files.FIPS_CONE_SINOGRAM),
    "cone73.mat": lambda path: scan_files.write_mat73(path, scan_files.FIPS_CONE_SINOGRAM),
    "nikon": scan_files.write_nikon,
    "bruker": scan_files.write_bruker,
    "waygate": scan_files.write_waygate,
    "tescan": vendor_files.write_tescan,
    "north_star": vendor_files.write_north_star,
    "rx_solutions": vendor_files.write_rx_solutions,
    "fits": scan_files.write_fits_series,
    "cube.fits": scan_files.write_fits,
    "tiles.fits": lambda path: scan_files.write_fits(path, is_compressed=True),
    "stack.ome.tif": make_tiff_writer(metadata={"axes": "ZYX", "PhysicalSizeX": 2.5}),
}


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    for name, write in WRITERS.items():
        (directory / name).mkdir()
        write(directory / name / name)
    return directory


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(st.sets(st.integers(0, 4), min_size=1), st.slices(12))
def test_row_and_frame_selection_matches_the_array(sample_directory, name, rows, frames):
    expected = LINE_INTEGRALS[:, :1] if name.startswith("fips") else VIEWS
    rows = np.unique(np.array(list(rows)) % expected.shape[1])
    with open_source(sample_directory / name / name, Recipe(), sample_directory) as source:
        assert source.projections.shape == expected.shape
        assert_array_equal(source.projections.read(rows, frames), expected[frames][:, rows])


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_corrupt_file_reconstructs_or_raises_tomo_error(
    sample_directory, tmp_path_factory, name, seed
):
    directory = shutil.copytree(
        sample_directory / name, tmp_path_factory.mktemp("damaged") / "copy"
    )
    rng = np.random.default_rng(seed)
    path = rng.choice(sorted(path for path in directory.rglob("*") if path.is_file()))
    content = np.fromfile(path, np.uint8)
    offset_limit = min(rng.choice([256, len(content)]), len(content))  # Biased toward headers.
    content[rng.integers(offset_limit, size=4)] = rng.integers(256, size=4)
    content[: rng.integers(len(content)) if seed % 4 == 3 else None].tofile(path)
    try:
        image = tomo.reconstruct(tomo.load(directory / name), passes=2).image
    except tomo.TomoError:
        return
    assert np.isfinite(image).all()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.h5", write_chunked_hdf5),
        ("a.tif", make_tiff_writer()),
        ("a.tif", make_tiff_writer(compression="zstd", rowsperstrip=8)),
        ("a", lambda path, views: scan_files.write_frames(path, "p{}.tif", views)),
        ("a.npy", np.save),
        ("a.npz", np.savez),
        ("a.mrc", mrcfile.write),
        ("a.fits", scan_files.write_fits),
    ],
)
def test_reading_one_row_allocates_less_than_one_frame(sample_directory, tmp_path, name, write):
    views = np.zeros((6, 2048, 512), np.uint16)
    write(tmp_path / name, views)
    for _ in range(2):  # The first iteration imports libraries.
        tracemalloc.start()
        with open_source(tmp_path / name, Recipe()) as source:
            assert source.projections.read(np.array([700])).shape == (6, 1, 512)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < views[0].nbytes / 4


def test_huge_stack_opens_and_only_oversized_reads_raise(tmp_path):
    write_chunked_hdf5(
        tmp_path / "a.h5", None, shape=(9000, 60_000, 60_000), dtype="u2", chunks=(1, 1, 6000)
    )
    with open_source(tmp_path / "a.h5", Recipe()) as source:
        assert source.projections.read(np.array([5]), slice(2)).shape == (2, 1, 60_000)
        with pytest.raises(tomo.TomoError, match=r"B of memory.*rows"):
            source.projections.read(np.arange(60_000))


@pytest.mark.parametrize(
    "path_spec", ["f.npy", "f.mrc", "fs", "fs/*.tif", "other.h5", "other.h5::/exchange/data_white"]
)
def test_flats_are_read_from_each_path_spec(tmp_path, path_spec):
    scan = scan_files.write_hdf5(
        scan_files.write_data_exchange(tmp_path / "a.h5"), {"exchange/data_white": "?"}
    )
    np.save(tmp_path / "f.npy", FLAT)
    mrcfile.write(tmp_path / "f.mrc", FLAT)
    scan_files.write_frames(tmp_path, "fs/{}.tif", [FLAT])
    scan_files.write_data_exchange(tmp_path / "other.h5")
    source = read_source(scan, tmp_path, flats=path_spec)
    assert_array_equal([source.flats[0], source.darks[0]], [[FLAT], [DARK]])
    assert len(source.files) == 2


def test_references_are_read_from_nxtomo_in_the_working_directory(tmp_path, monkeypatch):
    scan_files.write_series(tmp_path / "scan")
    scan_files.write_nxtomo(tmp_path / "flat_0.nx")
    monkeypatch.chdir(tmp_path)
    source = read_source("scan", flats="flat_0.nx", darks="flat_0.nx")
    assert_array_equal(source.flats[0], [FLAT, FLAT, FLAT + 1, FLAT + 2])
    assert_array_equal(source.darks[0], [DARK])


@pytest.mark.parametrize(
    "settings",
    [
        {"flats": "../../out/flat_0.tif"},
        {"flats": "../../*/flat_?.tif"},
        {"flats": "linked"},
        {"flats": "l*/flat_0.tif"},
        {"darks": "../../out.h5::/exchange/data_dark"},
        {"angles_deg": "out/angles.txt"},
        {"angles_deg": "linked/angles.txt"},
        {"link": "tomo_0011.tif"},
        {"link": "flat_0.tif"},
        {"link": "angles.txt"},
    ],
)
def test_files_outside_within_are_rejected(tmp_path, monkeypatch, settings):
    scan, outside = (
        scan_files.write_series(tmp_path / "in/scan"),
        scan_files.write_series(tmp_path / "out"),
    )
    scan_files.write_data_exchange(tmp_path / "out.h5")
    (scan / "linked").symlink_to(outside)
    monkeypatch.chdir(tmp_path)
    if name := (settings := dict(settings)).pop("link", None):
        (scan / name).unlink()
        (scan / name).symlink_to(outside / name)
    assert_array_equal(read_source(scan, **settings).projections, VIEWS)
    with pytest.raises(tomo.TomoError, match="outside the directory"):
        read_source(scan, tmp_path / "in", **settings)


def test_sidecars_outside_within_are_ignored(tmp_path):
    series_directory = scan_files.write_frames(
        scan_files.write_frames(tmp_path, "flat{}.tif", [FLAT]) / "tiffs", "{}.tif", VIEWS
    )
    assert (
        len(read_source(series_directory).flats),
        len(read_source(series_directory, series_directory).flats),
    ) == (1, 0)


@pytest.mark.parametrize("name", ["fips.mat", "fips73.mat"])
def test_fips_metadata_is_read(sample_directory, name):
    source = read_source(sample_directory / name / name)
    assert_array_equal(source.angles_deg, ANGLES)
    assert (source.source_distances_mm, source.pixel_size_mm, source.center) == (
        (400, 550),
        0.2,
        9.5,
    )
    assert source.contains_line_integrals


@pytest.mark.parametrize("is_compressed", [False, True])
def test_dataset_selects_a_matlab_variable(tmp_path, is_compressed):
    content = {"c": np.array([1, "a"], object), "p": VIEWS, "z": 1j, "w": FLAT.astype(float)}
    savemat(tmp_path / "a.mat", content, do_compression=is_compressed)
    with pytest.raises(tomo.TomoError, match=r"--dataset.*c, p, z, w"):
        read_source(tmp_path / "a.mat")
    source = read_source(tmp_path / "a.mat", dataset="p", flats="a.mat::w")
    assert_array_equal(source.projections, VIEWS)
    assert_array_equal(source.flats[0], [FLAT])


def test_mrc_prefers_refined_tilts(tmp_path):
    source = read_source(scan_files.write_mrc(tmp_path / "a.st"))
    assert_array_equal(source.angles_deg, ANGLES - 80)
    assert (source.pixel_size_mm, source.is_tilt_series) == (2.5e-6, True)
    np.savetxt(tmp_path / "a.tlt", ANGLES - 81)
    assert_array_equal(read_source(tmp_path / "a.st").angles_deg, ANGLES - 81)


def test_mrc_fei1_header_and_unsigned_bytes_are_read(tmp_path):
    records = np.zeros(12, mrcfile.dtypes.get_ext_header_dtype(b"FEI1"))
    records["Metadata size"], records["Alpha tilt"] = records.itemsize, ANGLES
    records["Pixel size X"] = 2e-9
    with mrcfile.new(tmp_path / "a.mrc", VIEWS.astype(np.int8)) as file:
        file.set_extended_header(records)
        file.header.exttyp, file.header.dmax = b"FEI1", 255
    source = read_source(tmp_path / "a.mrc")
    assert_array_equal(source.projections, VIEWS.astype(np.uint8))
    assert_array_equal(source.angles_deg, ANGLES)
    assert source.pixel_size_mm == 2e-6


@pytest.mark.parametrize("name", ["a.tif", "a.h5", "a.npy", "a.mrc", "a.zarr", "slices/"])
def test_result_is_rejected_as_a_scan(tmp_path, name):
    result = tomo.reconstruct(
        tomo.Scan(LINE_INTEGRALS, tomo.ParallelBeam(ANGLES, 20)), method="fbp"
    )
    result.save(f"{tmp_path}/{name}")
    with pytest.raises(tomo.TomoError, match="a reconstruction, not a scan"):
        read_source(tmp_path / name)


def test_real_files_match_their_known_metadata(real_data, tmp_path):
    source = read_source(shutil.copy(real_data / "etspy_haadf/HAADF.mrc", tmp_path))
    np.testing.assert_allclose(source.angles_deg, np.arange(-76, 77, 2), atol=0.01)
    assert (source.projections.shape, source.pixel_size_mm) == ((77, 256, 256), 3.36e-6)
    source = read_source(real_data / "htc2022/htc2022_ta_sparse_example.mat")
    assert (source.source_distances_mm, source.center, source.angles_deg[-1]) == (
        (410.66, 553.74),
        279.5,
        60,
    )
    record = loadmat(source.files[0], simplify_cells=True)["CtDataLimited"]
    assert_array_equal(source.projections[:, 0], record["sinogram"])
    assert read_source(real_data / "sarepy_neutron").projections.shape == (459, 1, 503)
    for name, message_pattern in [
        ("htc2022/htc2022_ta_full_recon_fbp.mat", "a reconstruction"),
        ("nikon/settings.xtekct", r"projections are missing: sno20160707_r02_01_cu025_0001\.tif"),
    ]:
        with pytest.raises(tomo.TomoError, match=message_pattern):
            read_source(real_data / name)


@pytest.mark.parametrize("scan_format", registry.SCAN_FORMATS, ids=lambda entry: entry.module)
def test_registered_reader_implements_its_protocol(scan_format):
    protocol = registry.SeriesReader if scan_format.is_series else registry.FrameFileReader
    protocol = registry.SettingsReader if scan_format.is_settings else protocol
    assert isinstance(scan_format.load_reader(protocol), protocol)
    assert all(
        registry.get_format(Path("a" + suffix)) is scan_format for suffix in scan_format.suffixes
    )
