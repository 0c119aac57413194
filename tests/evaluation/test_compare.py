"""`compare` and the paper's experiment."""

import csv
import json

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, make_ellipse_scan
from tomo_scmd.evaluation.paper import GEOMETRY, simulate_paper_scan


@pytest.fixture(scope="module")
def scan():
    return tomo.simulate("ellipses", tomo.ParallelBeam(make_angles(30), 48))


def test_table_has_mean_and_std_over_seeds(scan):
    comparison = tomo.compare(scan, ["fbp", "scmd", "scmd:strength=20"], noise=[0.01, 0.1], seeds=3)
    rows = {(row["method"], row["noise"]): row for row in comparison.table}
    assert len(rows) == 6
    assert rows["scmd", 0.01]["psnr"] > rows["scmd", 0.1]["psnr"] > rows["fbp", 0.1]["psnr"]
    assert rows["scmd", 0.1]["objective"] < rows["scmd:strength=20", 0.1]["objective"]
    assert rows["scmd", 0.1]["sparsity"] > rows["fbp", 0.1]["sparsity"]
    values = [tomo.psnr(trial.image, scan.truth) for trial in comparison.group_trials()["fbp", 0.1]]
    assert rows["fbp", 0.1]["psnr"] == pytest.approx(np.mean(values))
    assert rows["fbp", 0.1]["psnr_std"] == pytest.approx(np.std(values, ddof=1)) != 0


def test_trial_equals_reconstruct_and_reports_the_documented_objective():
    scan, _ = make_ellipse_scan(32, 30)
    (trial,) = tomo.compare(scan, "scmd", regularizer="tv").trials
    result = tomo.reconstruct(scan, regularizer="tv")
    weight = result.recipe.strength * result.recipe.strength_scale
    np.testing.assert_array_equal(trial.image, result.image)
    data_term = np.sum((tomo.projector(scan.geometry).forward(result.image) - scan.data) ** 2) / 2
    expected = data_term + weight * tomo.TotalVariation().value(result.image)
    assert trial.curve[-1].objective == pytest.approx(expected, rel=1e-4)
    assert trial.curve[-1].psnr is None


def test_trial_time_excludes_metrics(scan, monkeypatch):
    clock = [0.0]

    def compute_slow_metric(*_):
        clock[0] += 1000
        return 1.0

    monkeypatch.setattr("tomo_scmd.simulation.metrics.ssim", compute_slow_metric)
    monkeypatch.setattr("tomo_scmd.reconstruction.run.time.perf_counter", lambda: clock[0])
    assert tomo.compare(scan, "sirt", passes=3).table[0]["seconds"] == 0
    assert clock[0] == 3000


@pytest.mark.parametrize("has_truth", [True, False])
def test_saved_files_escape_labels(scan, tmp_path, has_truth):
    label = r"=SUM(A1) $\bad{$"
    input_scan = scan if has_truth else tomo.Scan(scan.data, scan.geometry)
    comparison = tomo.compare(
        input_scan, {label: {"passes": 2}, "_fbp": {"method": "fbp"}}, noise=0.02
    )
    csv_path, json_path, figure_path = comparison.save(tmp_path / "out")
    assert next(csv.DictReader(csv_path.read_text().splitlines()))["method"] == "'" + label
    assert json.loads(json_path.read_text())["table"] == comparison.table
    assert figure_path.read_bytes().startswith(b"\x89PNG")
    assert comparison.save(tmp_path / "figure.pdf")[0].read_bytes().startswith(b"%PDF")
    with pytest.raises(tomo.TomoError, match="exists"):
        comparison.save(tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": []}, "at least one"),
        ({"methods": "scmd,art"}, "sirt"),
        ({"methods": "scmd:2"}, "scmd:strength=2"),
        ({"methods": "fbp,fbp:size=20"}, "one size"),
        ({"noise": [0.1, -1]}, "0.02 for 2%"),
        ({"noise": 0.1, "photons": 100}, "mutually exclusive"),
        ({"methods": {"A": "fbp"}}, "mapping of settings"),
        ({"seeds": 0}, "seeds"),
    ],
)
def test_invalid_arguments_are_rejected(scan, options, message):
    with pytest.raises(tomo.TomoError, match=message):
        tomo.compare(scan, **options)


def test_selected_output_beats_uniform_average_in_paper_experiment():
    matrix, scan = tomo.projector(GEOMETRY).matrix(), simulate_paper_scan()
    assert matrix.shape == (11_520, 1_024)
    assert tomo.relative_error(scan.data.ravel(), matrix @ scan.truth.ravel()) == pytest.approx(
        0.05
    )
    rows = {row["method"]: row for row in tomo.paper_experiment(seeds=3).table}
    assert len(rows) == 7
    assert rows["selected"]["error"] < 0.8 * rows["uniform"]["error"]
    assert 1 - rows["selected"]["sparsity"] < 0.7 * (1 - rows["uniform"]["sparsity"])


def test_figure_of_several_levels_plots_the_quality_against_the_noise():
    scan = tomo.simulate("foam", tomo.ParallelBeam([0, 45, 90, 135], 16))
    comparison = tomo.compare(scan, "fbp", noise=[0.1, 0.02])
    axes = next(axes for axes in comparison.figure().axes if axes.get_ylabel() == "PSNR (dB)")
    expected = [[100 * row["noise"], row["psnr"]] for row in reversed(comparison.table)]
    assert axes.lines[0].get_xydata().tolist() == expected
