import numpy as np
import psutil
import pytest
import tifffile
from numpy.testing import assert_array_equal

from tests.support.scan_files import (
    ANGLES,
    DARK,
    FLAT,
    VIEWS,
    read_source,
    write_frames,
    write_series,
)
from tomo_scmd import TomoError
from tomo_scmd.io.discovery.scans import find_scans, get_scan_name
from tomo_scmd.io.readers import open_source
from tomo_scmd.recipe import Recipe


@pytest.mark.parametrize(
    ("views", "flats", "darks"),
    [
        ("tomo_{}.tif", "flat_{}.tif", "dark_{}.tif"),
        ("im_{:06}.TIFF", "OB_{}.tiff", "dc{}.Tif"),
        ("radios/image_{:05}.tif", "flats/image_{:05}.tif", "darks/image_{:05}.tif"),
        ("SAMPLE_T_{:04}.tif", "BG__BEFORE_{:02}.tif", "DF__BEFORE_{:02}.tif"),
        ("oak_0000_{:04}.tif", "oakbak_{:04}_0000.tif", "oakdrk_{:04}_0000.tif"),
        ("white_oak_{}.tif", "white_oak_flat_{}.tif", "dark_white_oak_{}.tif"),
        ("oak 2/v1.5_{}.tif", "Open beam/a{}.tif", "DarkField{}.tif"),
        ("scan2.{:04}.tif", "ref.{:04}.tif", "dark.{:04}.tif"),
    ],
)
def test_layouts_are_detected_from_file_names(tmp_path, views, flats, darks):
    write_frames(tmp_path, views, VIEWS, range(1, 13))
    write_frames(tmp_path, flats, [FLAT + index for index in range(6)])
    write_frames(tmp_path, darks, [DARK] * 2)
    assert [str(path) for path in find_scans(tmp_path)] == ["."]
    for path in tmp_path, (tmp_path / views).parent, tmp_path / views.format(3):
        source = read_source(path, tmp_path)
        assert_array_equal(source.projections, VIEWS)
        assert_array_equal(source.flats[0], [FLAT + index for index in range(6)])
        assert_array_equal(source.darks[0], [DARK] * 2)
        assert (source.angles_deg, len(source.files)) == (None, 20)
        assert len(source.diagnostics) == path.is_file()


def test_imat_log_is_read_and_extra_frames_are_excluded(tmp_path):
    write_frames(tmp_path, "Tomo/IMAT01_oak_Tomo_{:03}.tif", VIEWS)
    write_frames(tmp_path, "Tomo/IMAT01_oak_Tomo_{}deg.tif", VIEWS[:2], [180, 360])
    for name, frame in {"Flat_Before": FLAT, "Flat_After": FLAT + 1, "Dark_After": DARK}.items():
        write_frames(tmp_path, name + "/IMAT02_oak_{:03}.tif", [frame])
    lines = (
        f"Sun,Projection,{index},angle:{angle},before: 1\n" for index, angle in enumerate(ANGLES)
    )
    (tmp_path / "TomoIMAT01_oak_log.csv").write_text("".join(lines))
    source = read_source(tmp_path)
    assert_array_equal(source.projections, VIEWS)
    assert_array_equal(source.angles_deg, ANGLES)
    assert_array_equal(source.flats[12], source.flats[0] + 1)
    assert list(source.darks) == [12]
    assert "Tomo_180deg.tif" in source.diagnostics[0].message


@pytest.mark.parametrize(
    "name", ["GRtomo_{angle:08.4f}_{index:03}", "tilt_{angle:.1f}", "p_{angle:.0f}deg"]
)
def test_angles_are_parsed_from_file_names(tmp_path, name):
    angles = ANGLES[np.arange(12) * 5 % 12] if "{index" in name else ANGLES - 60
    write_frames(
        tmp_path,
        "{}.tif",
        VIEWS,
        [name.format(angle=a, index=index) for index, a in enumerate(angles)],
    )
    source = read_source(tmp_path)
    assert_array_equal(source.projections, VIEWS)
    assert_array_equal(source.angles_deg, angles)


@pytest.mark.parametrize(
    ("log", "text", "flats"),
    [
        (
            "oak.log",
            "Number of projections  : 12\nNumber of darks : 1\nNumber of flats : 2\n"
            "Rot Y min position  [deg] : 0.0\nRot Y max position  [deg] : 165.0\n",
            [0, 12],
        ),
        (
            "oakTomoStillScan.dat",
            "Tomography scan image sequence starts at 4\nNumber of scan images: 12\n"
            "White field image sequence starts at 16\nNumber of white field images: 2\n"
            "Dark field image sequence starts at 1\nNumber of dark field images: 1\n",
            [12],
        ),
    ],
)
def test_log_splits_a_series_into_projections_and_references(tmp_path, log, text, flats):
    write_frames(tmp_path, "oak{:04}.tif", [DARK, FLAT, FLAT, *VIEWS, FLAT, FLAT], range(1, 18))
    (tmp_path / log).write_text(text)
    source = read_source(tmp_path)
    assert_array_equal(source.projections, VIEWS)
    assert_array_equal(source.darks[0], [DARK])
    assert_array_equal([source.flats[index] for index in flats], [[FLAT] * 2] * len(flats))
    assert_array_equal(source.angles_deg, ANGLES if log == "oak.log" else None)


def test_als_interleaved_flats_have_positions(tmp_path):
    write_frames(tmp_path, "oak_0000_{:04}.tif", VIEWS)
    write_frames(tmp_path, "oakbak_0000_{:04}.tif", [FLAT] * 3, [0, 6, 11])
    (tmp_path / "oak.sct").write_text("-nangles 12\n-i0cycle 6\n")
    assert list(read_source(tmp_path).flats) == [0, 6, 12]
    (tmp_path / "oak_0000_0011.tif").unlink()
    with pytest.raises(TomoError, match=r"lacks oak_0000_0011\.tif"):
        read_source(tmp_path)


def test_missing_file_is_reported_and_accepted_with_angles(tmp_path):
    (write_series(tmp_path) / "tomo_0007.tif").unlink()
    with pytest.raises(TomoError, match=r"lacks tomo_0007\.tif.*--angles-deg=0:165"):
        read_source(tmp_path)
    for angles in "0:165", "angles.txt", np.delete(ANGLES, 7):
        source = read_source(tmp_path, angles_deg=angles)
        assert_array_equal(source.angles_deg, np.delete(ANGLES, 7))
        assert_array_equal(source.projections, np.delete(VIEWS, 7, 0))
        assert "tomo_0007.tif" in source.diagnostics[0].message
    (tmp_path / "angles.txt").unlink()
    with pytest.raises(TomoError, match=r"lacks tomo_0007\.tif.*--angles-deg"):
        read_source(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message_pattern"),
    [
        ("tomo_0003.tif", VIEWS[0, :4], r"tomo_0003\.tif, is 4 × 20.*same crop"),
        ("tomo_0003.tif", 300, r"tomo_0003\.tif.*truncated"),
        ("tomo_3.tif", VIEWS[0], "same number"),
        ("tomo_0000.tif", np.zeros((5, 20, 3), np.uint8), "color image"),
        ("flat_0.tif", FLAT[:, :9], r"flat_0\.tif.*--flats"),
        ("angles.txt", "0\n" * 12, "all 12 angles.*--angles-deg"),
        ("angles.txt", "nan\n" + "9\n" * 11, "angle 0 in angles.txt is nan"),
        ("angles.txt", "0\n10\n20\n30\n40", r"5 angles for 12 views.*\(5, 12, 20\)"),
        ("a.xtekct", "[XTekCT]", r"Projections in a\.xtekct is missing"),
        ("tomo_.log", "Object to Source (mm)=48.2", r"Camera to Source \(mm\) in tomo_\.log"),
    ],
)
def test_invalid_series_is_rejected(tmp_path, name, content, message_pattern):
    path = write_series(tmp_path) / name
    if isinstance(content, str):
        path.write_text(content)
    elif isinstance(content, int):
        path.write_bytes(path.read_bytes()[:content])
    else:
        tifffile.imwrite(path, content)
    with pytest.raises(TomoError, match=message_pattern):
        read_source(tmp_path)


def test_overridden_sidecars_are_not_read(tmp_path):
    write_series(tmp_path)
    for name in "angles.txt", "flat_0.tif", "dark_0.tif":
        (tmp_path / name).write_text("?")
    source = read_source(tmp_path, angles_deg="0:165", flats=9000, darks=None)
    assert_array_equal(source.flats[0], np.full((1, 5, 20), 9000))
    assert (source.darks, source.diagnostics, len(source.files)) == ({}, [], 12)


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True, "truncate": True}, {"compression": "lzw"}]
)
def test_truncated_stack_is_rejected(tmp_path, options):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, VIEWS, **options)
    content = path.read_bytes()
    for size in np.linspace(4, len(content) - 40, 25).astype(int):
        path.write_bytes(content[:size])
        with pytest.raises(TomoError, match=r"stack\.tif"):
            read_source(path)


def test_stacks_use_only_their_own_sidecars(tmp_path):
    for index, name in enumerate(["oak_1", "oak_2"]):
        tifffile.imwrite(tmp_path / f"{name}.tif", VIEWS)
        tifffile.imwrite(tmp_path / f"{name}_flat.tif", [FLAT + index] * 2)
        np.savetxt(tmp_path / f"{name}_angles.txt", ANGLES + index)
    tifffile.imwrite(tmp_path / "elm.tif", VIEWS)
    source = read_source(tmp_path / "oak_2.tif")
    assert_array_equal(source.flats[0], [FLAT + 1] * 2)
    assert_array_equal(source.angles_deg, ANGLES + 1)
    source = read_source(tmp_path / "elm.tif")
    assert (source.flats, source.angles_deg) == ({}, None)
    with pytest.raises(TomoError, match="3 scans"):
        read_source(tmp_path)


def test_sinogram_files_are_read_as_rows(tmp_path):
    write_frames(tmp_path, "sino_{}.tif", VIEWS.swapaxes(0, 1))
    assert_array_equal(read_source(tmp_path / "sino_2.tif").projections, VIEWS[:, 2:3])
    assert_array_equal(read_source(tmp_path).projections, VIEWS)


def test_series_keeps_no_file_open(tmp_path):
    with open_source(write_series(tmp_path), Recipe()) as source:
        source.projections.read(np.array([1]))
        assert not [file for file in psutil.Process().open_files() if ".tif" in file.path]


def test_scan_discovery_order_and_names(tmp_path, monkeypatch):
    directory = tmp_path / "data"
    write_series(tmp_path / "outside")
    for name in "a/Tomo/p{}.tif", "a/Flat_After/p{}.tif", "b/x{}.tif", "b/y{}.tif", "c/p{}.tif":
        write_frames(directory, name, VIEWS[:5])
    for name in "s10.H5", "s9.nxs", "notes.txt", "._s9.nxs", "flat.tif":
        (directory / name).touch()
    (directory / "link").symlink_to(tmp_path / "outside")
    (directory / "link.tif").symlink_to(tmp_path / "outside/tomo_0000.tif")
    listed = [path.as_posix() for path in find_scans(directory)]
    assert listed == ["s9.nxs", "s10.H5", "a", "b/x0.tif", "b/y0.tif", "c"]
    monkeypatch.chdir(directory / "a/Tomo")
    assert [get_scan_name(path) for path in (".", "..", "../../c/", "x/s9.nxs")] == [
        "a",
        "a",
        "c",
        "s9",
    ]
    assert list(read_source(".").flats) == [5]


@pytest.mark.parametrize("subdirectory", ["", "tiffs"])
def test_diamond_series_equals_its_nxtomo_copy(real_data, subdirectory):
    directory = real_data / "dls_i13_tiff" / subdirectory
    with pytest.raises(TomoError, match=r"angles\.txt has 111 .* 91 .*--angles-deg=-88\.2:91\.8"):
        read_source(directory)
    series, nxtomo = (
        read_source(directory, angles_deg="-88.2:91.8"),
        read_source(real_data / "dls_nxtomo/scan.nxs"),
    )
    assert_array_equal(series.projections, nxtomo.projections)
    assert_array_equal([series.flats[0], series.darks[0]], [nxtomo.flats[0], nxtomo.darks[0]])
    np.testing.assert_allclose(series.angles_deg, nxtomo.angles_deg, atol=1e-3)
