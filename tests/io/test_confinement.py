"""With `within`, as in the app, no file outside the allowed directory is read."""

from uuid import uuid4

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, write_exchange_file

SHAPE = (72, 3, 64)


@pytest.fixture
def allowed_directory(tmp_path, monkeypatch):
    """The allowed directory. Its parent is the working directory and contains outside.h5."""
    (tmp_path / "data").mkdir()
    write_exchange_file(tmp_path / "outside.h5")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def add_external_link(file, target):
    file["exchange/data"] = h5py.ExternalLink(target, "exchange/data")


def add_soft_link_via_external_group(file, target):
    file["other"] = h5py.ExternalLink(target, "exchange")
    file["exchange/data"] = h5py.SoftLink("/other/data")


def add_virtual_dataset(file, target):
    layout = h5py.VirtualLayout(SHAPE, np.uint16)
    layout[:] = h5py.VirtualSource(target, "exchange/data", SHAPE)
    file.create_virtual_dataset("exchange/data", layout)


def write_linked_scan(path, link, target):
    write_exchange_file(path, data=None)
    with h5py.File(path, "a") as file:
        link(file, str(target))
    return path


@pytest.mark.parametrize(
    "link", [add_external_link, add_soft_link_via_external_group, add_virtual_dataset]
)
@pytest.mark.parametrize("route", ["absolute", "parent", "working directory", "symlink", "chain"])
def test_hdf5_links_outside_within_are_rejected(allowed_directory, link, route):
    (allowed_directory / "alias.h5").symlink_to(allowed_directory.parent / "outside.h5")
    write_linked_scan(allowed_directory / "middle.h5", link, "../outside.h5")
    targets = {
        "absolute": allowed_directory.parent / "outside.h5",
        "parent": "../outside.h5",
        "working directory": "outside.h5",
        "symlink": "alias.h5",
        "chain": "middle.h5",
    }
    with pytest.raises(tomo.TomoError, match="outside the directory"):
        tomo.load(
            write_linked_scan(allowed_directory / "scan.h5", link, targets[route]),
            within=allowed_directory,
        )


@pytest.mark.parametrize(
    "link", [add_external_link, add_soft_link_via_external_group, add_virtual_dataset]
)
def test_hdf5_links_inside_within_are_followed(allowed_directory, link):
    data, _ = write_exchange_file(allowed_directory / "frames.h5")
    with h5py.File(allowed_directory / "frames.h5", "a") as file:
        file["back"] = h5py.ExternalLink("scan.h5", "/")
    scan = tomo.load(
        write_linked_scan(allowed_directory / "scan.h5", link, "frames.h5"),
        within=allowed_directory,
    )
    np.testing.assert_allclose(scan.data, data, atol=2e-4)


def test_external_storage_is_rejected(allowed_directory):
    def add_external_storage(file, target):
        file.create_dataset(
            "exchange/data", SHAPE, np.uint16, external=[(target, 0, 2 * np.prod(SHAPE))]
        )

    with pytest.raises(tomo.TomoError, match="raw file"):
        tomo.load(
            write_linked_scan(allowed_directory / "scan.h5", add_external_storage, "outside.h5"),
            within=allowed_directory,
        )


def test_paths_outside_within_are_rejected(allowed_directory):
    (allowed_directory / "alias.h5").symlink_to(allowed_directory.parent / "outside.h5")
    for name in "alias.h5", "../outside.h5", "../missing.h5":
        with pytest.raises(tomo.TomoError, match="outside the directory"):
            tomo.load(allowed_directory / name, within=allowed_directory)


@pytest.mark.parametrize("name", ["data_white", "data_dark", "theta"])
def test_huge_declared_dataset_is_rejected(allowed_directory, name):
    transforms = dict.fromkeys(["data", "data_white", "data_dark"], lambda x: x.repeat(900, axis=1))
    write_exchange_file(allowed_directory / "scan.h5", rows=1, views=8, **transforms | {name: None})
    with h5py.File(allowed_directory / "scan.h5", "a") as file:
        file.create_dataset(f"exchange/{name}", (10**6, 900, 64), float, chunks=(1, 1, 64))
    with pytest.raises(tomo.TomoError, match=r"B of memory|limit|must be a list"):
        tomo.load(allowed_directory / "scan.h5", within=allowed_directory)


def test_images_are_size_limited_and_open_no_other_file(allowed_directory):
    geometry = tomo.ParallelBeam(make_angles(9), 16)
    Image.new("1", (9000, 2)).save(allowed_directory / "wide.png")
    with pytest.raises(tomo.TomoError, match="Scale it down"):
        tomo.simulate(allowed_directory / "wide.png", geometry)
    # tifffile follows a reference out of the directory only if it has the target's UUID.
    target_uuid, source_uuid = uuid4().urn, uuid4().urn
    tifffile.imwrite(
        allowed_directory.parent / "secret.tif",
        np.full((16, 16), 7, np.uint8),
        ome=True,
        compression="zlib",
        metadata={"UUID": target_uuid},
    )
    with tifffile.TiffFile(allowed_directory.parent / "secret.tif") as secret:
        header = secret.ome_metadata.replace(target_uuid, source_uuid).replace(
            'PlaneCount="1"/>',
            f'PlaneCount="1"><UUID FileName="../secret.tif">{target_uuid}</UUID></TiffData>',
        )
    tifffile.imwrite(
        allowed_directory / "a.tif", np.ones((16, 16), np.uint8), description=header, metadata=None
    )
    assert tifffile.imread(allowed_directory / "a.tif").max() == 7
    assert tomo.simulate(allowed_directory / "a.tif", geometry).truth.max() == 1
