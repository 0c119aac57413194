"""The report's content, and how the command writes it."""

import re
from pathlib import Path

import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import write_exchange_file
from tomo_scmd.reporting.corrections import CORRECTIONS, describe_corrections


def test_report_is_self_contained_and_keeps_user_text_as_text(run_cli):
    write_exchange_file(name := "<img src=x>.h5", rows=20)
    arguments = ["-o", "a.tif", "--slab", "8", "--beam-hardening", "0.02", "--report"]
    status, output = run_cli(["reconstruct", name, *arguments])
    assert status == 0, output
    page = Path("a.report.html").read_text("utf-8")
    assert "&lt;img src=x&gt;.h5" in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 4
    for text in "times the noise", "FBP", "Detection limits", "p +0.02 p^2", "Significant residual":
        assert text in page


def test_named_report_replaces_only_a_report(run_cli):
    Path("mine.html").write_text("<p>Notes</p>")
    status, output = run_cli("reconstruct scan.h5 -o a.tif --report mine.html --overwrite")
    assert (status, Path("a.tif").exists()) == (1, False)
    assert "never replaced" in output
    assert run_cli("reconstruct scan.h5 -o a.tif --report page.html")[0] == 0
    assert "exists already" in run_cli("reconstruct scan.h5 -o b.tif --report page.html")[1]
    assert run_cli("reconstruct scan.h5 -o a.tif --report page.html --overwrite")[0] == 0


def test_batch_adds_reports_to_finished_results(run_cli):
    assert run_cli("reconstruct scan.h5 -o out")[0] == 0
    assert "scan.report.html" in run_cli("reconstruct scan.h5 -o out --report")[1]
    assert "scan.report.html" not in run_cli("reconstruct scan.h5 -o out --report")[1]


@pytest.mark.parametrize("correction", CORRECTIONS, ids=lambda correction: correction.name)
def test_disabling_settings_remove_their_correction(correction):
    values = {
        "excluded_flats": "1", "gap_values": -1, "saturation": 4095, "logarithm": True,
        "blank_views": "3", "drift": (0, 0.1), "air_offset": 0.1, "delta_beta": 50,
        "tilt_deg": 1, "shifts": (0, 1), "beam_hardening": 0.1, "metal": (1,) * 10,
    }  # fmt: skip
    before, after = (
        describe_corrections(tomo.Recipe.from_values(**values | changes), ())
        for changes in ({}, correction.disabling_settings)
    )
    assert len(before) == 11
    assert after == {name: size for name, size in before.items() if name != correction.name}
