"""Reading HDF5 files that another process, or this one, has open."""

import contextlib
import subprocess
import sys

import h5py
import pytest
from numpy.testing import assert_array_equal

import tomo_scmd as tomo
from tests.support.scan_files import ANGLES, FLAT, VIEWS, read_all_rows, read_source, write_hdf5
from tomo_scmd.io.readers import open_source

WRITER_SCRIPT = """
import sys, h5py
mode, *paths = sys.argv[1:]
files = [h5py.File(path, "r+", libver="latest" if mode == "swmr" else None) for path in paths]
if mode == "swmr":
    files[0].swmr_mode = True
print("open", flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def hold_open_for_writing(*paths, mode="plain"):
    command = [sys.executable, "-c", WRITER_SCRIPT, mode, *paths]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"open"
        yield


@pytest.fixture
def paths(tmp_path):
    """A scan, the source of its virtual projections, and the target of its external link."""
    paths = [tmp_path / name for name in ("scan.h5", "frames.h5", "flats.h5")]
    write_hdf5(paths[1], {"frames": VIEWS})
    write_hdf5(paths[2], {"flats": FLAT})
    layout = h5py.VirtualLayout(VIEWS.shape, VIEWS.dtype)
    layout[:] = h5py.VirtualSource("frames.h5", "frames", VIEWS.shape)
    with h5py.File(paths[0], "w") as file:
        file["exchange/theta"] = ANGLES
        file["exchange/data_white"] = h5py.ExternalLink("flats.h5", "flats")
        file["exchange"].create_virtual_dataset("data", layout)
    return paths


def test_writer_can_open_files_that_are_being_read(paths):
    with open_source(paths[0], tomo.Recipe()) as source:
        assert_array_equal(read_all_rows(source.projections), VIEWS)
        assert set(source.files) == set(paths)
        with hold_open_for_writing(*paths):
            assert_array_equal(read_all_rows(source.flats[0].frames), [FLAT])


def test_files_can_be_read_while_a_writer_has_them_open(paths, tmp_path):
    result = tomo.reconstruct(paths[0], method="fbp")
    result.save(tmp_path / "result.h5")
    with hold_open_for_writing(*paths, tmp_path / "result.h5"):
        assert_array_equal(read_source(paths[0]).projections, VIEWS)
        assert_array_equal(tomo.load_result(tmp_path / "result.h5").image, result.image)


def test_file_of_an_swmr_writer_is_rejected_with_the_cause(tmp_path):
    with h5py.File(path := tmp_path / "scan.h5", "w", libver="latest") as file:
        file["exchange/data"] = VIEWS
    with (
        hold_open_for_writing(path, mode="swmr"),
        pytest.raises(tomo.TomoError, match=r"scan\.h5: .*marked as open for writing"),
    ):
        read_source(path)
    assert_array_equal(read_source(path).projections, VIEWS)


@pytest.mark.parametrize(
    ("index", "options"),
    [(0, {}), (0, {"locking": False}), (1, {"locking": False}), (2, {}), (2, {"mode": "r+"})],
)
def test_scan_can_be_read_while_this_process_has_it_open(paths, index, options):
    with h5py.File(paths[index], **options) as file:
        assert_array_equal(read_source(paths[0]).projections, VIEWS)
        assert len(file) == 1


def test_virtual_source_that_this_process_has_locked_is_named(paths):
    with h5py.File(paths[1]), pytest.raises(tomo.TomoError, match=r"frames\.h5.*locking=False"):
        read_source(paths[0])
