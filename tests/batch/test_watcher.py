import functools
import itertools
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, write_exchange_file
from tests.support.scan_files import write_frames, write_nikon
from tomo_scmd.batch.executors.local import LocalExecutor
from tomo_scmd.batch.runner import BatchRunner
from tomo_scmd.batch.scan_job import RecipeDefaults
from tomo_scmd.batch.search_cache import SearchCache
from tomo_scmd.batch.watcher import Watcher
from tomo_scmd.io.recipes import serialize_recipe

IDLE_SECONDS, TIMEOUT_SECONDS = 10, 120
SETTINGS = {
    "method": "fbp",
    "align": False,
    "beam_hardening": None,
    "metal": False,
    "center": 36.3,
    "tilt_deg": 0,
    "rings": False,
}


class WatchSession:
    """A watcher of the directory "in", with a simulated clock."""

    def __init__(self, output="out", overwrite=False, **settings):
        self.now, self.reasons = 1.0, []
        runner = BatchRunner(
            RecipeDefaults(), SETTINGS | settings, LocalExecutor(), overwrite, True
        )
        self.watcher = Watcher(
            Path("in"),
            Path(output),
            runner,
            IDLE_SECONDS,
            TIMEOUT_SECONDS,
            lambda _, reason: self.reasons.append(reason),
            lambda: self.now,
        )

    def advance_clock(self, seconds):
        """Poll three times within `seconds`, and return the (output name, status) of each run."""
        outcomes = []
        for fraction in 0.2, 0.1, 0.7:
            self.now += fraction * seconds
            for scan in self.watcher.iter_ready_scans():
                outcomes.append(self.watcher.process_scan(scan, lambda _: None))
        return [(outcome.output.name, outcome.status) for outcome in outcomes if outcome]


def read_statuses(directory="out"):
    entries = json.loads(Path(directory, "summary.json").read_text())["scans"]
    return {Path(entry["output"]).name: entry["status"] for entry in entries}


@pytest.fixture
def frames(tmp_path, monkeypatch):
    """Return the 72 frames of a half turn, which are also in scan.h5. Creates "in"."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    write_exchange_file("scan.h5")
    with h5py.File("scan.h5") as file:
        return file["exchange/data"][...]


def write_views(frames, views, pattern="oak/p_{:04}.tif"):
    write_frames(Path("in"), pattern, frames[views], range(len(frames))[views])
    if not Path("in/oak/flat_0.tif").exists():
        with h5py.File("scan.h5") as file:
            write_frames(Path("in/oak"), "flat_{}.tif", file["exchange/data_white"][:1])


def test_each_scan_is_done_once_despite_a_bad_scan_and_a_restart(frames):
    session = WatchSession("in/out")
    Path("in/a_bad.h5").write_bytes(Path("scan.h5").read_bytes()[:5000])
    for name in "b.h5", "c.h5":
        shutil.copy("scan.h5", f"in/{name}")
    assert session.advance_clock(IDLE_SECONDS - 1) == []
    assert session.advance_clock(20) == [
        ("a_bad.tif", "failed"),
        ("b.tif", "done"),
        ("c.tif", "done"),
    ]
    os.utime("in/b.h5", (1, 1))
    assert session.advance_clock(1000) == []
    expected = {"a_bad.tif": "failed", "b.tif": "done", "c.tif": "done"}
    assert read_statuses("in/out") == expected
    shutil.copy("scan.h5", "in/a_bad.h5")
    assert WatchSession("in/out").advance_clock(200) == [("a_bad.tif", "done")]
    assert set(read_statuses("in/out").values()) == {"done"}
    assert WatchSession("in/out", smoothing=2).advance_clock(200) == []


@pytest.mark.parametrize("angles", ["none", "range", "file", "log"])
def test_a_paused_series_is_not_taken_for_a_finished_one(frames, angles):
    session = WatchSession(**{"angles_deg": "0:177.5"} if angles == "range" else {})
    for first, last in itertools.pairwise([0, 3, 50, 72]):
        assert ("oak.tif", "done") not in session.advance_clock(100)
        write_views(frames, slice(first, last))
        if angles in ("file", "log"):
            np.savetxt("in/oak/angles.txt", make_angles(72)[: last if angles == "log" else None])
    assert session.advance_clock(50) == [("oak.tif", "done")]
    assert bool(session.reasons) == (angles != "file")
    assert tomo.load_result("out/oak.tif").geometry.views == 72


def test_allocated_frames_and_open_files_are_awaited(frames):
    session = WatchSession()
    write_exchange_file("in/a.h5", data=lambda data: data * (np.arange(72) < 70)[:, None, None])
    assert session.advance_clock(100) == []
    with h5py.File("in/a.h5", "r+") as file:
        file["exchange/data"][70:] = frames[70:]
    with Path("in/a.h5").open("ab"):
        assert session.advance_clock(1000) == []
    assert session.advance_clock(1) == [("a.tif", "done")]
    assert ["unwritten" in session.reasons[0], "writing" in session.reasons[1]] == [True, True]


def test_a_scanner_series_needs_all_its_files(frames):
    session, last_path = WatchSession(center=9.5), write_nikon(Path("in/n")) / "Oak 2_0012.tif"
    content = last_path.read_bytes()
    for length in None, len(content) - 50:
        last_path.unlink() if length is None else last_path.write_bytes(content[:length])
        assert session.advance_clock(2000) == [("n_scan.tif", "failed")]
    last_path.write_bytes(content)
    assert session.advance_clock(2000) == [("n_scan.tif", "done")]


def test_unchanged_directories_are_searched_only_as_they_age(frames):
    now, search_times = 0, []
    cache = SearchCache(lambda: now)
    for now in 0, 1000, 1001, 1002, 1003, 1004, 2000, 2001:
        if now == 1003:
            os.utime("in", (5, 5))  # As when a file is added.
        cache(Path("in"), functools.partial(search_times.append, now))
    assert search_times == [0, 1000, 1003, 1004, 2000]


def test_slow_exposures_extend_the_idle_time(frames):
    write_views(frames, slice(None))
    for index, path in enumerate(sorted(Path("in/oak").iterdir())):
        os.utime(path, (60 * index,) * 2)
    session = WatchSession()
    assert (session.advance_clock(170), session.advance_clock(100)) == ([], [("oak.tif", "done")])


def test_only_a_continued_acquisition_replaces_its_result(frames):
    write_exchange_file("in/a.h5", data=frames[:40], theta=make_angles(72)[:40])
    session = WatchSession()
    assert (session.advance_clock(100), session.advance_clock(100)) == ([], [("a.tif", "done")])
    shutil.copy("scan.h5", "in/a.h5")
    assert WatchSession().advance_clock(20) == [("a.tif", "done")]
    write_exchange_file("in/a.h5", center=36)
    content = Path("out/a.tif").read_bytes()
    assert WatchSession().advance_clock(20) == [("a.tif", "failed")]
    assert Path("out/a.tif").read_bytes() == content
    assert WatchSession(overwrite=True).advance_clock(20) == [("a.tif", "done")]


def test_a_series_keeps_its_result_when_a_second_one_arrives(frames):
    session = WatchSession(angles_deg=tuple(make_angles(72)))
    write_views(frames, slice(None))
    assert session.advance_clock(20) == [("oak.tif", "done")]
    write_views(frames, slice(None), "oak/q_{:04}.tif")
    assert session.advance_clock(20) == [("oak_q_0000.tif", "done")]


def test_a_batch_keeps_the_name_of_a_series_when_a_second_one_arrives(run_cli):
    with h5py.File("scan.h5") as file:
        frames = file["exchange/data"][...]
    Path("r.toml").write_text(
        serialize_recipe(tomo.Recipe.from_values(**SETTINGS, angles_deg="0:177.5"))
    )
    for name, expected in ("p", ["done"]), ("q", ["skipped", "done"]):
        write_views(frames, slice(None), f"oak/{name}_{{:04}}.tif")
        assert run_cli("reconstruct in -o out --recipe r.toml")[0] == 0
        assert read_statuses() == dict(zip(["oak.tif", "oak_q_0000.tif"], expected, strict=False))
    for path in Path("in/oak").glob("p_*"):
        path.unlink()
    assert run_cli("reconstruct in -o out --recipe r.toml")[0] == 0
    assert read_statuses()["oak_q_0000.tif"] == "skipped"


def test_the_command_uses_the_recipe_and_rejects_invalid_directories(run_cli):
    Path("r.toml").write_text('method = "fbp"\nformat = "nifti"')
    assert run_cli("watch . -o out --recipe r.toml --once --idle-seconds 0")[0] == 0
    assert tomo.load_recipe("out/scan.nii").method == "fbp"
    assert "scan.h5" in Path("out/summary.html").read_text()
    for arguments, fragment in (
        ("x -o out", "readable"),
        (". -o .", "differ"),
        (". -o a.h5", "must"),
    ):
        status, text = run_cli(f"watch {arguments}")
        assert (status, fragment in text) == (1, True)
